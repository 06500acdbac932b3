//! An inbox's part of the journal: its QoS 1 and 2 copies and its replays, once its session lasts.

use super::state::Inbox;
use crate::effects::buffer::Effects;
use crate::journal::change::{Change, MessageAddress, ReplayState};
use crate::journal::key::Stage;
use crate::types::entry::Entry;
use crate::types::keys::SessionKey;

/// For a copy of a lasting session's that has left this stage.
pub(super) fn note_gone<P>(
    session: SessionKey,
    stage: Stage,
    entry: &Entry<P>,
    effects: &mut Effects<'_, P>,
) {
    if entry.is_reliable() {
        effects.note(Change::Gone(
            session,
            stage,
            entry.place,
            MessageAddress::of(&entry.envelope),
        ));
    }
}

impl<P> Inbox<P> {
    pub(crate) fn is_lasting(&self) -> bool {
        self.is_lasting
    }

    /// Notes all that it has, and each change from now on.
    pub(crate) fn make_lasting(&mut self, effects: &mut Effects<'_, P>) {
        self.is_lasting = true;
        for entry in self.extras.iter().flat_map(|extras| extras.held.iter()) {
            self.note_copy(Stage::Held, entry.place, entry, effects);
        }
        for entry in self.waiting_since(0) {
            self.note_copy(Stage::Waiting, entry.place, &entry, effects);
        }
        self.note_all_replays(effects);
    }

    /// For one that has just been read back, so that the journal has its copies already.
    pub(crate) fn mark_lasting(&mut self) {
        self.is_lasting = true;
    }

    #[inline(always)]
    pub(super) fn note_copy(
        &self,
        stage: Stage,
        place: u64,
        entry: &Entry<P>,
        effects: &mut Effects<'_, P>,
    ) {
        if self.is_lasting && entry.is_reliable() {
            effects.note(Change::Copy(self.key, stage, Entry { place, ..entry.clone() }));
        }
    }

    #[inline(always)]
    pub(super) fn note_gone(&self, stage: Stage, entry: &Entry<P>, effects: &mut Effects<'_, P>) {
        if self.is_lasting {
            note_gone(self.key, stage, entry, effects);
        }
    }

    pub(crate) fn note_all_replays(&self, effects: &mut Effects<'_, P>) {
        let serials = self.replays().into_iter().flat_map(|replays| replays.pending.keys());
        serials.for_each(|&serial| self.note_replay(serial, effects));
    }

    /// To be called after each change to its replays.
    pub(crate) fn note_changed_replays(&mut self, effects: &mut Effects<'_, P>) {
        let replays = self.extras.as_mut().and_then(|extras| extras.replays.as_mut());
        let changed = replays.map(|replays| std::mem::take(&mut replays.changed));
        for serial in changed.into_iter().flatten().filter(|_| self.is_lasting) {
            self.note_replay(serial, effects);
        }
    }

    /// Takes the replays out of the journal, and gives the key that its copies are there under.
    pub(super) fn stop_lasting(&mut self, effects: &mut Effects<'_, P>) -> Option<SessionKey> {
        std::mem::take(&mut self.is_lasting).then(|| {
            let serials = self.replays().into_iter().flat_map(|replays| replays.pending.keys());
            serials.for_each(|&serial| effects.note(Change::Replay(self.key, serial, None)));
            self.key
        })
    }

    fn note_replay(&self, serial: u64, effects: &mut Effects<'_, P>) {
        let pending = self.replays().and_then(|replays| replays.pending.get(&serial));
        let state = pending.map(|(place, replay)| ReplayState {
            place: *place,
            filter: (*replay.filter).clone(),
            options: replay.route.options(),
            after: replay.cursor.last.clone(),
        });
        effects.note(Change::Replay(self.key, serial, state.map(Box::new)));
    }
}
