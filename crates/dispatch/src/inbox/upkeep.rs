//! An inbox's side of the [backlog](crate::backlog)'s upkeep.

use super::{Inbox, Listing};
use crate::DropReason;
use crate::clock::{Second, Time};
use crate::effects::{COPY_OVERHEAD, Effects};

impl<P> Inbox<P> {
    /// The memory that it keeps alive, shared or not.
    pub(crate) fn weight(&self) -> usize {
        self.bytes + self.len() * COPY_OVERHEAD
    }

    /// Drops the copy that its policy values least. Held ones go last.
    pub(crate) fn shed_one(&mut self, effects: &mut Effects<'_, P>) {
        let waiting = self.queue.evict(self.options.overflow).map(|(entry, _)| entry);
        let Some(entry) = waiting.or_else(|| self.extras.as_mut()?.held.remove_at(0)) else {
            return;
        };
        self.discard(entry, DropReason::MemoryBudget, effects);
        self.extras.iter_mut().for_each(|extras| extras.replays.pull_back(self.queue.end()));
        self.disconnect_if_asked(effects);
        self.queue.trim();
        self.announce_room(effects);
    }

    /// Drops the waiting copies that have expired, and says how many it had to look at.
    pub(crate) fn drop_expired(&mut self, time: &Time, effects: &mut Effects<'_, P>) -> usize {
        if self.first_expiry == Second::NEVER || self.first_expiry > time.second(effects.now()) {
            return 0;
        }
        let (now, seen) = (effects.now(), self.len());
        for entry in
            self.queue.remove_where(self.options.overflow, |message| message.has_expired(|| now))
        {
            self.discard(entry, DropReason::Expired, effects);
        }
        let deadlines = self.queue.messages().filter_map(|message| message.deadline);
        self.first_expiry =
            deadlines.map(|deadline| deadline.second).min().unwrap_or(Second::NEVER);
        self.queue.trim();
        self.announce_room(effects);
        seen
    }

    /// An inbox that is empty, and has had no copy since the last call, frees all that it can and
    /// leaves the list.
    pub(crate) fn stays_listed(&mut self) -> bool {
        let is_replaying = self.extras.as_ref().is_some_and(|extras| !extras.replays.is_empty());
        if self.listing == Listing::Busy || self.len > 0 || is_replaying {
            self.listing = Listing::Quiet;
            return true;
        }
        (self.listing, self.extras) = (Listing::Unlisted, None);
        self.queue.free();
        false
    }
}
