//! Starting replays, so that each retained value arrives once: replayed or live.

use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use super::replay_list::{Replay, ReplayStep, Replays};
use super::state::Inbox;
use crate::effects::buffer::Effects;
use crate::types::subscription::SubscriptionOptions;

impl<P> Inbox<P> {
    /// Puts `replay` where the queue ended before its subscription could match anything.
    pub(crate) fn start_replay(
        &mut self,
        place: u64,
        mut replay: Replay,
        effects: &mut Effects<'_, P>,
    ) {
        let plain = self.waiting_since(place).into_iter().filter(|entry| entry.group().is_none());
        let replays = self.replays_mut();
        let live = plain.map(|entry| entry.envelope.version).chain(replays.expected_live.clone());
        replay.arrived_live.extend(live.filter(|version| (1..=replay.newest).contains(version)));
        replay.arrived_live.sort_unstable();
        replays.push(place, replay);
        self.mark_active(effects);
        self.wake_receiver(effects);
    }

    /// What its unfinished replays take. Whoever changes them counts the difference as state.
    pub(crate) fn replay_memory(&self) -> usize {
        self.replays().map_or(0, |replays| replays.memory)
    }

    /// The subscriptions that its unfinished replays are for.
    pub(crate) fn replayed(
        &self,
    ) -> impl Iterator<Item = (SubscriptionFilterBuf, SubscriptionOptions)> {
        let pending = self.replays().into_iter().flat_map(|replays| replays.pending.values());
        pending.map(|(_, replay)| ((*replay.filter).clone(), replay.route.options()))
    }

    pub(crate) fn cancel_replays(&mut self, filter: &SubscriptionFilter) {
        if self.replays().is_some() {
            self.replays_mut().cancel(filter);
        }
    }

    /// Has the replays that start from now on skip this version, whose live copy comes later.
    pub(crate) fn expect_live(&mut self, version: u64, effects: &Effects<'_, P>) {
        self.replays_mut().expected_live.push(version);
        self.mark_active(effects);
    }

    pub(crate) fn stop_expecting(&mut self, version: u64) {
        self.replays_mut().expected_live.retain(|&expected| expected != version);
    }

    /// The replay that stopped a drain, unless held copies take half the inbox. The other half is
    /// for the live copies that wait behind it.
    #[inline]
    pub(crate) fn next_replay_step(&self, credit: usize) -> Option<ReplayStep> {
        let extras = self.extras.as_ref()?;
        let (&serial, (_, replay)) = extras.replays.as_ref()?.pending.first_key_value()?;
        let room = |limit: usize, held: usize| match self.options.holds {
            true => (limit / 2).max(1).saturating_sub(held),
            false => usize::MAX,
        };
        let limit = credit.min(room(self.options.messages as usize, extras.held.len()));
        let bytes = room(self.options.bytes, extras.held.bytes());
        (limit > 0 && bytes > 0).then(|| ReplayStep {
            serial,
            replay: replay.clone(),
            limit,
            bytes,
        })
    }

    pub(super) fn replays_mut(&mut self) -> &mut Replays {
        self.extras().replays.get_or_insert_default()
    }
}
