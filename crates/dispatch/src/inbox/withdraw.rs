//! Taking back the copies that a session may no longer have.

use super::state::{AttachState, Inbox};
use crate::effects::buffer::Effects;
use crate::journal::key::Stage;
use crate::types::delivery::Receipt;
use crate::types::entry::Entry;

impl<P> Inbox<P> {
    /// Takes the held copies with these receipts, but for those that the present connection has been
    /// given, and the waiting ones at these places. Gives each with whether it had been received.
    /// The caller releases their messages.
    pub(crate) fn withdraw(
        &mut self,
        receipts: &[u64],
        places: &[u64],
        effects: &mut Effects<'_, P>,
    ) -> Vec<(Entry<P>, bool)> {
        let mut withdrawn = Vec::new();
        for receipt in receipts.iter().copied().map(Receipt) {
            if self.state == AttachState::Detached || !self.is_held_by(receipt, self.connection()) {
                let held = self.extras.as_mut().and_then(|it| it.held.remove(receipt, effects));
                withdrawn.extend(held.map(|entry| (entry, true)));
            }
        }
        let mut kept = Vec::new();
        for &place in places {
            match self.strain_mut().and_then(|strain| strain.kept.remove(place, effects)) {
                Some(entry) => kept.push((entry, false)),
                None => withdrawn.extend(self.queue.remove(place, effects).map(|it| (it, false))),
            }
        }
        withdrawn.iter().for_each(|(it, _)| self.remove_load(it.size(), it.is_reliable()));
        withdrawn.append(&mut kept);
        for (entry, was_received) in &withdrawn {
            self.note_gone(
                if *was_received { Stage::Held } else { Stage::Waiting },
                entry,
                effects,
            );
        }
        effects.released += withdrawn.iter().map(|(entry, _)| entry.cost()).sum::<usize>();
        self.announce_room(effects);
        withdrawn
    }

    pub(crate) fn next_receipt(&self) -> u64 {
        self.next_receipt
    }
}
