//! The broker's part of a session that moves between nodes: its unfinished handshakes.

use std::sync::Weak;

use topicroute::{SessionKey, SessionOptions};
use topicroute_cluster::SessionHost;

use crate::broker::Broker;
use crate::clients::Unfinished;
use crate::handshakes::Handshakes;

pub(crate) struct Host(pub(crate) Weak<Broker>);

impl SessionHost for Host {
    fn options(&self) -> SessionOptions {
        self.0.upgrade().map_or_else(SessionOptions::new, |broker| broker.session_options())
    }

    fn take_state(&self, client_id: &str, session: SessionKey) -> Vec<u8> {
        let broker = self.0.upgrade();
        let Some(taken) = broker.and_then(|it| it.clients.take(client_id, session)) else {
            return Vec::new();
        };
        let state = taken.handshakes.pack();
        taken.handshakes.erase();
        state
    }

    fn put_state(&self, client_id: &str, session: SessionKey, state: &[u8]) {
        let Some(broker) = self.0.upgrade().filter(|_| !state.is_empty()) else { return };
        let Some(mut handshakes) = Handshakes::unpack(state) else {
            return broker.log.warn(format_args!("{client_id:?} came with unreadable packet ids"));
        };
        handshakes.store(|| broker.owner());
        handshakes.save(client_id);
        let mut _memory = broker.router.reserve_state(0).ok();
        _memory.iter_mut().for_each(|it| it.force_resize(Unfinished::cost(client_id, &handshakes)));
        broker.clients.restore(client_id, Unfinished { session, handshakes, _memory });
    }
}
