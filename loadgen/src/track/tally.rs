//! The counts and times of a phase, in all and for each class.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::expected::Need;
use super::sent::Sent;
use crate::check::{Counts, Faults, Latencies, Percentiles};
use crate::clock::Nanos;
use crate::scenario::Fleet;

/// The reasons for a copy that never came, and was not required to.
pub(crate) const SUBSCRIBER_LEFT: &str = "subscriber_left";
const SUBSCRIBER_SLOW: &str = "subscriber_slow";

/// A class's part of a report.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ClassFigures {
    pub(crate) name: String,
    pub(crate) clients: usize,
    pub(crate) publishes: u64,
    pub(crate) deliveries: u64,
    pub(crate) dropped: u64,
    #[serde(flatten)]
    pub(crate) faults: Faults,
    pub(crate) latency_ns: Option<Percentiles>,
    pub(crate) connect_ns: Option<Percentiles>,
    pub(crate) requests: u64,
    pub(crate) answered: u64,
    pub(crate) round_trip_ns: Option<Percentiles>,
    pub(crate) wills: u64,
    pub(crate) reconnects: u64,
    pub(crate) failed_connects: u64,
    pub(crate) disconnects: u64,
}

pub(crate) struct ClassTally {
    pub(crate) figures: ClassFigures,
    pub(super) latency: Histogram<u64>,
    pub(super) round_trip: Histogram<u64>,
    /// This and the rest are of the whole run.
    pub(crate) connect: Histogram<u64>,
    pub(crate) was_due_a_copy: bool,
    pub(crate) has_received: bool,
    pub(crate) has_asked: bool,
    pub(crate) has_an_answer: bool,
}

/// How often something went wrong, and the first time in words.
#[derive(Default)]
pub(crate) struct Incidents {
    pub(crate) count: u64,
    pub(crate) first: Option<String>,
}

impl Incidents {
    pub(crate) fn add(&mut self, count: u64, describe: impl FnOnce() -> String) {
        self.count += count;
        self.first.get_or_insert_with(describe);
    }
}

pub(crate) struct Tally {
    pub(crate) counts: Counts,
    pub(crate) latencies: Latencies,
    pub(crate) classes: Vec<ClassTally>,
    pub(crate) last_receipt: Nanos,
    /// The least latency in the whole run.
    pub(crate) fastest: Option<Nanos>,
    pub(crate) foreign_messages: u64,
    pub(crate) complaint: Option<String>,
    pub(crate) refusals: Incidents,
    pub(crate) disconnects: Incidents,
    /// Copies that have yet to come: those that have to, and those that may be dropped.
    pub(crate) required: u64,
    pub(crate) droppable: u64,
    dropped_slow: u64,
    dropped_left: u64,
    /// Messages that are queued, unacknowledged or have a required copy under way: each member's, and all.
    in_flight: Vec<u32>,
    pub(crate) all_in_flight: u64,
    /// Those that no longer are, in the whole run.
    pub(crate) finished: u64,
    /// How many subscribers have each number of acknowledgements that the broker may not have read.
    unread_acks: BTreeMap<u64, u32>,
}

impl Tally {
    pub(super) fn new(fleet: &Fleet) -> Self {
        let times = || Histogram::new(2).expect("two figures are allowed");
        let classes = fleet.classes.iter().map(|class| ClassTally {
            figures: ClassFigures {
                name: class.name.clone(),
                clients: class.members.len(),
                ..Default::default()
            },
            latency: times(),
            round_trip: times(),
            connect: times(),
            was_due_a_copy: false,
            has_received: false,
            has_asked: false,
            has_an_answer: false,
        });
        Self {
            counts: Counts::default(),
            latencies: Latencies::new(),
            classes: classes.collect(),
            last_receipt: 0,
            fastest: None,
            foreign_messages: 0,
            complaint: None,
            refusals: Incidents::default(),
            disconnects: Incidents::default(),
            required: 0,
            droppable: 0,
            dropped_slow: 0,
            dropped_left: 0,
            in_flight: vec![0; fleet.members.len()],
            all_in_flight: 0,
            finished: 0,
            unread_acks: BTreeMap::new(),
        }
    }

    pub(crate) fn in_flight(&self, member: usize) -> u32 {
        self.in_flight[member]
    }

    /// Counts a message from when it is queued for its publisher.
    pub(crate) fn start(&mut self, member: usize) {
        self.in_flight[member] += 1;
        self.all_in_flight += 1;
    }

    pub(crate) fn finish(&mut self, member: usize) {
        self.in_flight[member] -= 1;
        self.all_in_flight -= 1;
        self.finished += 1;
    }

    pub(crate) fn change_unread_acks(&mut self, before: u64, now: u64) {
        if now > 0 {
            *self.unread_acks.entry(now).or_default() += 1;
        }
        self.unread_acks.entry(before).and_modify(|subscribers| *subscribers -= 1);
        self.unread_acks.retain(|_, subscribers| *subscribers > 0);
    }

    pub(crate) fn most_unread_acks(&self) -> u64 {
        self.unread_acks.last_key_value().map_or(0, |(&acks, _)| acks)
    }

    /// Strikes off one of the things that `message` awaits.
    pub(super) fn release(&mut self, message: &Sent) {
        if message.awaited.fetch_sub(1, Relaxed) == 1 {
            self.finish(message.publisher);
        }
    }

    pub(super) fn expect(&mut self, message: &Sent, need: Need) {
        match need {
            Need::Required => {
                self.required += 1;
                message.awaited.fetch_add(1, Relaxed);
            }
            Need::Slow | Need::Left => self.droppable += 1,
            Need::Optional | Need::Arrived => {}
        }
    }

    pub(super) fn stop_expecting(&mut self, message: &Sent, need: Need) {
        match need {
            Need::Required => {
                self.required -= 1;
                self.release(message);
            }
            Need::Slow | Need::Left => self.droppable -= 1,
            Need::Optional | Need::Arrived => {}
        }
    }

    /// Counts a copy that never came.
    pub(super) fn give_up(&mut self, class: usize, message: &Sent, need: Need) {
        self.stop_expecting(message, need);
        let figures = &mut self.classes[class].figures;
        figures.faults.lost += u64::from(need == Need::Required);
        figures.dropped += u64::from(matches!(need, Need::Slow | Need::Left));
        self.dropped_slow += u64::from(need == Need::Slow);
        self.dropped_left += u64::from(need == Need::Left);
    }

    pub(super) fn mismatch(
        &mut self,
        class: usize,
        count: u64,
        complaint: impl FnOnce() -> String,
    ) {
        self.classes[class].figures.faults.mismatched += count;
        self.counts.strays += count;
        self.complaint.get_or_insert_with(complaint);
    }

    pub(crate) fn drops(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let drops = [(SUBSCRIBER_SLOW, self.dropped_slow), (SUBSCRIBER_LEFT, self.dropped_left)];
        drops.into_iter().filter(|&(_, count)| count > 0)
    }

    pub(crate) fn faults(&self) -> Faults {
        let sum = |read: fn(&Faults) -> u64| {
            self.classes.iter().map(|class| read(&class.figures.faults)).sum()
        };
        Faults {
            lost: sum(|it| it.lost),
            duplicated: sum(|it| it.duplicated),
            reordered: sum(|it| it.reordered),
            mismatched: sum(|it| it.mismatched),
        }
    }

    pub(crate) fn class_figures(&self) -> Vec<ClassFigures> {
        let figures = |class: &ClassTally| ClassFigures {
            latency_ns: Percentiles::of_any(&class.latency),
            round_trip_ns: Percentiles::of_any(&class.round_trip),
            connect_ns: Percentiles::of_any(&class.connect),
            ..class.figures.clone()
        };
        self.classes.iter().map(figures).collect()
    }

    /// Starts a phase's counts afresh.
    pub(crate) fn clear(&mut self) {
        for ClassTally { figures, latency, round_trip, .. } in &mut self.classes {
            *figures = ClassFigures {
                name: std::mem::take(&mut figures.name),
                clients: figures.clients,
                ..Default::default()
            };
            latency.reset();
            round_trip.reset();
        }
        self.latencies.clear();
        (self.counts, self.complaint, self.refusals, self.disconnects) = Default::default();
        (self.foreign_messages, self.dropped_slow, self.dropped_left) = (0, 0, 0);
    }
}
