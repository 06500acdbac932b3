//! The replays of retained messages that an inbox has yet to finish, each at its place in the queue.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ahash::AHashMap;
use smallvec::SmallVec;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use crate::types::cursor::Cursor;
use crate::types::heap;
use crate::types::route::Route;

/// Subscribing again with this many unfinished replays of the filter ends the oldest of them.
const MOST_FOR_A_FILTER: usize = 16;

#[derive(Clone)]
pub(crate) struct Replay {
    pub(crate) filter: Arc<SubscriptionFilterBuf>,
    pub(crate) route: Route,
    pub(crate) cursor: Cursor,
    /// Later versions arrive live.
    pub(crate) newest: u64,
    /// Earlier versions that do too, since their publish overlapped the subscribe, in order.
    pub(crate) arrived_live: Vec<u64>,
}

impl Replay {
    /// Its memory while it is pending, with three copies of its filter.
    fn cost(&self) -> usize {
        heap::element::<(u64, u64, Self)>() + 128 + 3 * heap::text(self.filter.as_str())
    }
}

/// A replay that is next in line, for the receiver to read a page of outside the inbox's lock.
pub(crate) struct ReplayStep {
    pub(super) serial: u64,
    pub(crate) replay: Replay,
    /// The most copies that the page may have.
    pub(crate) limit: usize,
    /// The page ends with the copy that reaches this many bytes.
    pub(crate) bytes: usize,
}

#[derive(Default)]
pub(super) struct Replays {
    /// By serial number, each with the number of the first copy that it goes ahead of.
    pub(super) pending: BTreeMap<u64, (u64, Replay)>,
    serials: AHashMap<SubscriptionFilterBuf, VecDeque<u64>>,
    /// Where the queue ended when a replay last read a page.
    last_read_at: u64,
    /// The versions of retained messages whose live copies wait for the delivery hook.
    pub(super) expected_live: Vec<u64>,
    /// The memory of those that are pending.
    pub(super) memory: usize,
    /// The serials of those that the latest change began, advanced or ended.
    pub(super) changed: SmallVec<[u64; 2]>,
}

impl Replays {
    pub(super) fn is_any_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.is_any_pending() || !self.expected_live.is_empty()
    }

    pub(super) fn first_place(&self) -> Option<u64> {
        self.pending.values().next().map(|&(place, _)| place)
    }

    /// Whether a replay may pass over, or have passed over, the value of the live copy at `place`.
    pub(super) fn may_have_skipped(&self, place: u64) -> bool {
        self.is_any_pending() || place < self.last_read_at
    }

    pub(super) fn push(&mut self, place: u64, replay: Replay) {
        let serial = self.pending.last_key_value().map_or(0, |(last, _)| last + 1);
        let serials = self.serials.entry((*replay.filter).clone()).or_default();
        serials.push_back(serial);
        if serials.len() > MOST_FOR_A_FILTER {
            serials.pop_front().into_iter().for_each(|oldest| self.remove(oldest));
        }
        self.memory += replay.cost();
        self.pending.insert(serial, (place, replay));
        self.changed.push(serial);
    }

    /// Keeps the progress of the first replay, or forgets it if it has finished.
    pub(super) fn advance(&mut self, ReplayStep { serial, replay, .. }: ReplayStep, end: u64) {
        self.last_read_at = end;
        if !replay.cursor.is_finished() {
            self.pending.entry(serial).and_modify(|pending| pending.1 = replay);
            self.changed.push(serial);
            return;
        }
        self.remove(serial);
        if let Some(serials) = self.serials.get_mut(&*replay.filter) {
            serials.pop_front();
            if serials.is_empty() {
                self.serials.remove(&*replay.filter);
            }
        }
    }

    pub(super) fn cancel(&mut self, filter: &SubscriptionFilter) {
        self.serials.remove(filter).into_iter().flatten().for_each(|serial| self.remove(serial));
    }

    fn remove(&mut self, serial: u64) {
        self.changed.push(serial);
        self.memory -= self.pending.remove(&serial).map_or(0, |(_, replay)| replay.cost());
    }
}
