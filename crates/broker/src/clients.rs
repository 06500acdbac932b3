//! What the broker keeps for each session beside the router's: its handshakes, its will, and the
//! timer that runs while it has no connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use parking_lot::Mutex;
use topicroute::{Detached, Message, OpenError, QoS, Session, SessionOptions, TopicNameBuf};

use crate::broker::Broker;
use crate::content::Content;
use crate::handshakes::Handshakes;

/// The Session Expiry Interval that means never.
const FOREVER: u32 = u32::MAX;

/// The most timers that one tick runs.
const TIMERS_A_TICK: usize = 10_000;

pub(crate) struct Will {
    pub(crate) topic: TopicNameBuf,
    pub(crate) content: Content,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    pub(crate) lifetime: Option<Duration>,
    /// In seconds.
    pub(crate) delay: u32,
}

impl Will {
    fn publish(self, client_id: &str, broker: &Broker) {
        let message = Message::new(&self.topic, self.content).sender(client_id).qos(self.qos);
        broker.publish_will(message.retain(self.retain).expires_in(self.lifetime));
    }
}

/// What a CONNECT packet asks of the session.
pub(crate) struct Request<'a> {
    pub(crate) client_id: &'a str,
    pub(crate) clean_start: bool,
    /// In seconds.
    pub(crate) expiry: u32,
    pub(crate) will: Option<Will>,
}

/// A connection's hold on its session.
pub(crate) struct Tenancy {
    pub(crate) session: Session<Content>,
    /// A connection works under this lock and a takeover takes it, so none is caught halfway.
    pub(crate) handshakes: Arc<Mutex<Handshakes>>,
    pub(crate) expiry: u32,
}

struct Client {
    handshakes: Arc<Mutex<Handshakes>>,
    will: Option<Will>,
    presence: Presence,
}

enum Presence {
    Connected { expiry: u32 },
    Away { detached: Detached, ends: Option<Instant>, timer: Option<Timer> },
}

/// When it is due, and a number to tell it from others that are due then.
type Timer = (Instant, u64);

/// Wills are published while this is locked, so that a client's will never follows what it
/// publishes on its next connection.
#[derive(Default)]
pub(crate) struct Clients {
    clients: AHashMap<Arc<str>, Client>,
    timers: BTreeMap<Timer, Arc<str>>,
    timers_set: u64,
}

impl Clients {
    pub(crate) fn is_connected(&self, client_id: &str) -> bool {
        self.clients
            .get(client_id)
            .is_some_and(|client| matches!(client.presence, Presence::Connected { .. }))
    }

    pub(crate) fn connect(
        &mut self,
        Request { client_id, clean_start, expiry, will }: Request<'_>,
        options: SessionOptions,
        broker: &Broker,
        now: Instant,
    ) -> Result<Tenancy, OpenError> {
        let older = self.clients.remove(client_id);
        let (mut resumes, mut due_will, mut handshakes) = (false, None, Arc::default());
        if let Some(older) = older {
            let (has_ended, is_will_due) = match older.presence {
                Presence::Connected { expiry } => {
                    (expiry == 0, older.will.as_ref().is_some_and(|will| will.delay == 0))
                }
                Presence::Away { ends, timer, .. } => {
                    timer.map(|timer| self.timers.remove(&timer));
                    (ends.is_some_and(|ends| ends <= now), timer.is_some_and(|(due, _)| due <= now))
                }
            };
            resumes = !clean_start && !has_ended;
            due_will = older.will.filter(|_| is_will_due || !resumes);
            handshakes = older.handshakes;
        }
        let session = {
            let _not_halfway = handshakes.lock();
            if resumes {
                broker.router.resume(client_id, options)
            } else {
                broker.router.open(client_id, options)
            }?
        };
        due_will.into_iter().for_each(|will| will.publish(client_id, broker));

        let handshakes = if session.is_resumed() { handshakes } else { Arc::default() };
        let client = Client {
            handshakes: Arc::clone(&handshakes),
            will,
            presence: Presence::Connected { expiry },
        };
        self.clients.insert(client_id.into(), client);
        Ok(Tenancy { session, handshakes, expiry })
    }

    pub(crate) fn disconnect(
        &mut self,
        tenancy: Tenancy,
        keeps_will: bool,
        broker: &Broker,
        now: Instant,
    ) {
        let Tenancy { session, expiry, .. } = tenancy;
        let client_id: Arc<str> = session.client_id().into();
        // If that fails the session has been taken over, and the newer connection has seen to it.
        let (Ok(detached), Some(client)) = (session.detach(), self.clients.get_mut(&client_id))
        else {
            return;
        };
        let after = |seconds: u32| now + Duration::from_secs(seconds.into());
        let ends = (expiry != FOREVER).then(|| after(expiry));
        client.will.take_if(|_| !keeps_will);
        client.presence = Presence::Away { detached, ends, timer: None };
        let due = client.will.iter().map(|will| after(will.delay)).chain(ends).min();
        self.schedule(client_id, due, broker, now);
    }

    /// Publishes the wills and ends the sessions whose time has come.
    pub(crate) fn tick(&mut self, broker: &Broker, now: Instant) {
        for _ in 0..TIMERS_A_TICK {
            let Some(first) = self.timers.first_entry().filter(|first| first.key().0 <= now) else {
                return;
            };
            let ((due, _), client_id) = first.remove_entry();
            self.schedule(client_id, Some(due), broker, now);
        }
    }

    /// Sets an absent client's timer, or if that is due, does what it is for.
    fn schedule(
        &mut self,
        client_id: Arc<str>,
        mut due: Option<Instant>,
        broker: &Broker,
        now: Instant,
    ) {
        let Some(Client { will, presence: Presence::Away { detached, ends, timer }, .. }) =
            self.clients.get_mut(&client_id)
        else {
            return;
        };
        if due.is_some_and(|due| due <= now) {
            let (will, has_ended) = (will.take(), ends.is_some_and(|ends| ends <= now));
            if has_ended {
                broker.router.end_detached(*detached);
            }
            will.into_iter().for_each(|will| will.publish(&client_id, broker));
            if has_ended {
                self.clients.remove(&client_id);
                return;
            }
            due = *ends;
        }
        self.timers_set += 1;
        *timer = due.map(|due| (due, self.timers_set));
        self.timers.extend(timer.map(|timer| (timer, client_id)));
    }
}
