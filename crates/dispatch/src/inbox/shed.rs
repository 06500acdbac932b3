//! Giving memory back when the budget has run out.

use super::pace::Load;
use super::state::{AttachState, Inbox};
use crate::effects::buffer::Effects;
use crate::journal::key::Stage;
use crate::types::stats::DropReason;

/// The kinds of copy that the budget sheds, in order. Each goes from all inboxes before the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ShedTier {
    Qos0,
    /// The copies of absent and stalled sessions.
    Absent,
    /// The copies of attached sessions that prefer loss to slowing publishers, and retained values
    /// that were kept outside an inbox's limits.
    Unprotected,
}

impl ShedTier {
    pub(crate) const ALL: [Self; 3] = [Self::Qos0, Self::Absent, Self::Unprotected];
}

impl<P> Inbox<P> {
    /// With the budget spent, any subscriber that has copies to take is behind, and may stall.
    pub(crate) fn review_for_shedding(&mut self, effects: &mut Effects<'_, P>) {
        if self.protects(true) && self.reliable_len > 0 {
            self.watch_pace(effects);
        }
    }

    /// The weight of its copies in this tier.
    pub(crate) fn sheddable(&self, tier: ShedTier) -> usize {
        let is_absent = self.state != AttachState::Attached || self.is_stalled();
        let (copies, bytes) = match tier {
            _ if self.protects(false) => (0, 0),
            ShedTier::Qos0 => {
                ((self.len - self.reliable_len) as usize, self.bytes - self.reliable_bytes)
            }
            ShedTier::Absent if !is_absent => (0, 0),
            ShedTier::Unprotected if self.protects(true) => (self.len() - self.len as usize, 0),
            ShedTier::Absent | ShedTier::Unprotected => (self.len(), self.bytes),
        };
        Load { copies, bytes }.weight()
    }

    /// Drops the copy that its policy values least, for an inbox that has some in this tier. Held
    /// ones go after those that wait, and kept retained values last.
    pub(crate) fn shed_one(&mut self, tier: ShedTier, effects: &mut Effects<'_, P>) {
        let only_kept = tier == ShedTier::Unprotected && self.protects(true);
        let waiting = match tier {
            ShedTier::Qos0 if self.reliable_len > 0 => self.queue.pop_oldest_qos_0(effects),
            _ if only_kept => None,
            _ => self.pop_least_valued(effects).map(|(entry, _)| entry),
        };
        if let Some(entry) = waiting {
            self.evict(entry, DropReason::MemoryBudget, effects);
        } else {
            let held = if only_kept { None } else { self.extras().held.remove_oldest(effects) };
            let held = held.map(|entry| (Stage::Held, entry));
            if let Some(copy) = held.or_else(|| Some((Stage::Waiting, self.pop_kept(effects)?))) {
                self.discard(copy, DropReason::MemoryBudget, effects);
            }
        }
        self.disconnect_if_asked(effects);
        self.queue.trim();
        self.announce_room(effects);
    }
}
