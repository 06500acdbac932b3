//! The replays of retained messages that an inbox has yet to finish, each at its place in the queue.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ahash::AHashMap;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};
use topicroute_trie::Cursor;

use super::Inbox;
use crate::effects::Effects;
use crate::route::Route;

/// Subscribing again with this many unfinished replays of the filter ends the oldest of them.
const MOST_FOR_A_FILTER: usize = 16;

#[derive(Clone)]
pub(crate) struct Replay {
    pub(crate) filter: Arc<SubscriptionFilterBuf>,
    pub(crate) route: Route,
    pub(crate) cursor: Cursor,
    /// Later versions arrive live.
    pub(crate) newest: u64,
    /// Earlier versions that did too, since their publish overlapped the subscribe.
    pub(crate) arrived_live: Vec<u64>,
}

/// A replay that is next in line, for the receiver to read a page of outside the inbox's lock.
pub(crate) struct ReplayTurn {
    pub(super) serial: u64,
    pub(crate) replay: Replay,
    /// The most copies that the page may have.
    pub(crate) limit: usize,
    /// The page ends with the copy that reaches this many bytes.
    pub(crate) bytes: usize,
}

#[derive(Default)]
pub(super) struct Replays {
    /// By serial number, each with the place of the first copy that it goes ahead of.
    pub(super) pending: BTreeMap<u64, (u64, Replay)>,
    serials: AHashMap<SubscriptionFilterBuf, VecDeque<u64>>,
}

impl Replays {
    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    fn push(&mut self, place: u64, replay: Replay) {
        let serial = self.pending.last_key_value().map_or(0, |(last, _)| last + 1);
        let serials = self.serials.entry((*replay.filter).clone()).or_default();
        serials.push_back(serial);
        if serials.len() > MOST_FOR_A_FILTER {
            serials.pop_front().map(|oldest| self.pending.remove(&oldest));
        }
        self.pending.insert(serial, (place, replay));
    }

    /// Keeps the progress of the first replay, or forgets it if it has finished.
    pub(super) fn advance(&mut self, ReplayTurn { serial, replay, .. }: ReplayTurn) {
        if !replay.cursor.is_finished() {
            self.pending.entry(serial).and_modify(|pending| pending.1 = replay);
            return;
        }
        self.pending.remove(&serial);
        if let Some(serials) = self.serials.get_mut(&*replay.filter) {
            serials.pop_front();
            if serials.is_empty() {
                self.serials.remove(&*replay.filter);
            }
        }
    }

    /// Stays ahead of the copies to come, when those from `end` on have been taken off the queue.
    pub(super) fn pull_back(&mut self, end: u64) {
        let places = self.pending.values_mut().rev().map(|(place, _)| place);
        places.take_while(|place| **place > end).for_each(|place| *place = end);
    }
}

impl<P> Inbox<P> {
    /// Puts `replay` where the queue ended before its subscription could match anything.
    pub(crate) fn start_replay(
        &mut self,
        place: u64,
        mut replay: Replay,
        effects: &mut Effects<'_, P>,
    ) {
        let plain = self.queue.since(place).into_iter().filter(|entry| entry.group().is_none());
        let versions = plain.map(|entry| entry.envelope.version);
        replay
            .arrived_live
            .extend(versions.filter(|version| (1..=replay.newest).contains(version)));
        let place = place.min(self.end());
        self.extras().replays.push(place, replay);
        self.touch(effects);
        effects.wake(self.waker.take_if(|_| self.wants_copies));
    }

    pub(crate) fn cancel_replays(&mut self, filter: &SubscriptionFilter) {
        let Some(extras) = &mut self.extras else { return };
        let Replays { pending, serials } = &mut extras.replays;
        serials.remove(filter).iter().flatten().for_each(|serial| _ = pending.remove(serial));
    }
}
