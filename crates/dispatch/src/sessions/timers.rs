//! When each detached session expires.

use std::collections::BTreeMap;

use crate::types::clock::Nanos;
use crate::types::keys::Connection;
use crate::types::sync::Mutex;

/// By deadline and slot, the number of the connection that detached.
#[derive(Default)]
pub(crate) struct Timers(Mutex<BTreeMap<(Nanos, u32), u32>>);

impl Timers {
    pub(crate) fn start(&self, deadline: Nanos, connection: Connection) {
        if deadline != Nanos::NEVER {
            self.0.lock().insert((deadline, connection.slot), connection.number);
        }
    }

    pub(crate) fn cancel(&self, deadline: Nanos, slot: u32) {
        if deadline != Nanos::NEVER {
            self.0.lock().remove(&(deadline, slot));
        }
    }

    pub(crate) fn pop_due(&self, now: Nanos) -> Option<Connection> {
        let mut timers = self.0.lock();
        let ((_, slot), number) =
            timers.first_entry().filter(|it| it.key().0 <= now)?.remove_entry();
        Some(Connection { slot, number })
    }
}
