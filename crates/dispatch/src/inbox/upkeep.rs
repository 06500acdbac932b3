//! An inbox's side of `maintain`: expiry, and freeing an idle one's memory.

use super::replay_list::Replays;
use super::state::{Inbox, Listing};
use crate::effects::buffer::Effects;
use crate::journal::key::Stage;
use crate::types::clock::Second;
use crate::types::stats::DropReason;

impl<P> Inbox<P> {
    /// Drops the waiting copies that have expired, and says how many it had to look at.
    pub(crate) fn drop_expired(&mut self, effects: &mut Effects<'_, P>) -> usize {
        if self.first_expiry == Second::NEVER
            || self.first_expiry > effects.time.second(effects.now())
        {
            return 0;
        }
        let (now, seen) = (effects.now(), self.len());
        for entry in self.queue.remove_where(|message| message.has_waited_too_long(|| now), effects)
        {
            self.discard((Stage::Waiting, entry), DropReason::Expired, effects);
        }
        let deadlines = self.queue.messages().filter_map(|message| message.deadline);
        self.first_expiry =
            deadlines.map(|deadline| deadline.second).min().unwrap_or(Second::NEVER);
        self.queue.trim();
        self.announce_room(effects);
        seen
    }

    /// An inbox that is empty, and has had no copy since a call in an earlier second, frees all that
    /// it can and leaves the list of active ones. With no `second`, any earlier call will do.
    pub(crate) fn stays_active(&mut self, second: Option<Second>) -> bool {
        let quiet = Listing::Quiet(second.map_or(0, Second::low_bits));
        let is_recent = self.listing == Listing::Busy || second.is_some() && self.listing == quiet;
        let has_news = self.strain().is_some_and(|strain| strain.unreported > 0);
        let is_in_use = self.len() > 0 || self.replays().is_some_and(Replays::is_in_use);
        if is_recent || is_in_use || has_news {
            self.listing = quiet;
            return true;
        }
        let missed = self.take_missed();
        self.listing = Listing::Unlisted;
        if let Some(old) = self.extras.take().filter(|old| old.dropped > 0) {
            let new = self.extras();
            (new.dropped, new.last_drop) = (old.dropped, old.last_drop);
        }
        self.queue.free();
        if missed > 0 {
            self.strained().missed = missed;
        }
        false
    }
}
