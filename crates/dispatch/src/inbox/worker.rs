//! An inbox's side of belonging to a worker.

use std::sync::Arc;

use super::ready_list::ReadyList;
use super::replay_list::Replays;
use super::state::{Inbox, WorkerLink};
use crate::effects::buffer::Effects;

impl<P> Inbox<P> {
    /// Leaves any other worker. What waits already is announced to the new one.
    pub(crate) fn join_worker(
        &mut self,
        list: &Arc<ReadyList>,
        token: usize,
        effects: &mut Effects<'_, P>,
    ) {
        let old = self.worker.replace(WorkerLink { list: Arc::clone(list), token });
        self.is_listed &= old.is_some_and(|old| Arc::ptr_eq(&old.list, list));
        self.rearm_worker(true, true, effects);
    }

    /// Says whether it was this worker's.
    pub(crate) fn leave_worker(
        &mut self,
        is_the_one: impl FnOnce(&Arc<ReadyList>) -> bool,
    ) -> bool {
        self.worker.take_if(|link| is_the_one(&link.list)).is_some()
    }

    /// The token to yield, if it is still waiting for its turn on this list.
    #[inline]
    pub(crate) fn take_turn(&mut self, list: &Arc<ReadyList>) -> Option<usize> {
        let link = self.worker.as_ref().filter(|link| Arc::ptr_eq(&link.list, list))?;
        std::mem::take(&mut self.is_listed).then_some(link.token)
    }

    /// After a receive: has any worker told of the next copy, or at once of those that are left.
    #[inline]
    pub(crate) fn rearm_worker(
        &mut self,
        wants_copies: bool,
        may_have_more: bool,
        effects: &mut Effects<'_, P>,
    ) {
        if let Some(link) = &self.worker {
            self.wants_copies = wants_copies;
            if may_have_more && self.has_more() {
                link.list.note_backlog();
                self.wake_receiver(effects);
            }
        }
    }

    pub(crate) fn has_live_worker(&self) -> bool {
        self.worker.as_ref().is_some_and(|link| !link.list.is_closed())
    }

    fn has_more(&self) -> bool {
        let held = self.extras.as_ref().map_or(0, |extras| extras.held.len());
        self.len() > held
            || self.owes_redeliveries()
            || self.replays().is_some_and(Replays::is_any_pending)
    }
}
