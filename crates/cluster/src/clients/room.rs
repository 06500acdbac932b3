//! Room in this node's router for the sessions that are on their way here.

use std::cell::Cell;

use topicroute::{Portable, Reservation, Router};

/// About what a session takes, and each of its filters besides its text.
const SESSION_BYTES: usize = 1 << 10;
const FILTER_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct Promised {
    sessions: Cell<usize>,
    queued_bytes: Cell<usize>,
}

/// One session's, until it is dropped.
pub(crate) struct Room<'a> {
    promised: &'a Promised,
    queued_bytes: usize,
    /// It is given up just before the session needs it.
    pub(crate) state: Option<Reservation>,
}

impl Promised {
    pub(crate) fn reserve<P: Portable>(
        &self,
        router: &Router<P>,
        filters: &[String],
        queued_bytes: u64,
    ) -> Option<Room<'_>> {
        let state = SESSION_BYTES + filters.iter().map(|it| FILTER_BYTES + it.len()).sum::<usize>();
        let (state, queued_bytes) =
            (router.reserve_state(state).ok()?, usize::try_from(queued_bytes).ok()?);
        let (stats, needed) = (router.stats(), self.queued_bytes.get().checked_add(queued_bytes)?);
        let free = (router.memory_budget() / 16 * 15).saturating_sub(stats.memory_used);
        if stats.sessions + self.sessions.get() >= router.max_sessions()
            || queued_bytes > 0 && needed > free
        {
            return None;
        }
        self.sessions.update(|count| count + 1);
        self.queued_bytes.set(needed);
        Some(Room { promised: self, queued_bytes, state: Some(state) })
    }
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.promised.sessions.update(|count| count - 1);
        self.promised.queued_bytes.update(|bytes| bytes - self.queued_bytes);
    }
}
