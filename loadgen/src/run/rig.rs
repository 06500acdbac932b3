//! What a run needs of its publishers and consumers.

use anyhow::Result;

use super::schedule::{Phase, Schedule};
use crate::check::{Counts, Faults, Latencies};
use crate::clock::{Clock, Nanos};
use crate::memory::Usage;
use crate::track::ClassFigures;

/// Publishers and consumers that are ready to go.
pub(crate) trait Rig: Sync {
    fn clock(&self) -> Clock;

    /// Sets the subscribers' behaviors going, just before a phase's clock starts.
    fn ready(&self, phase: &Phase);

    /// Does the upkeep of a router in this process, and moves the latest times `into` a histogram.
    /// `spare` is empty, and is left so.
    fn tick(&self, into: &mut Latencies, spare: &mut Latencies) -> Progress;

    /// Publishes on schedule, and waits for the copies.
    fn drive(&self, schedule: &Schedule) -> Result<()>;

    /// Judges the phase, and starts the counts afresh.
    fn close(&self, schedule: &Schedule) -> Driven;

    /// The classes that have got nothing in any phase, though they are not meant to be idle.
    fn silent_classes(&self) -> Vec<(&str, Silence)>;
}

/// A phase so far.
pub(crate) struct Progress {
    pub(crate) counts: Counts,
    pub(crate) dropped: u64,
    pub(crate) outstanding: u64,
}

pub(crate) enum Silence {
    /// There are messages for it, and the run never came to one.
    ByChance,
    NoCopies,
    NoResponses,
}

/// A phase that is over.
#[derive(Default)]
pub(crate) struct Driven {
    /// The plan's messages that were published. `counts` has responses and wills too.
    pub(crate) sent: u64,
    pub(crate) unsent: Unsent,
    /// What the plan came to, where stages or chance make that differ from the requested rate.
    pub(crate) planned_rate: Option<f64>,
    /// Of the schedule's sequence numbers.
    pub(crate) numbers_used: u64,
    pub(crate) distinct_topics: DistinctTopics,
    /// When publishing stopped.
    pub(crate) stopped: Nanos,
    pub(crate) last_receipt: Nanos,
    pub(crate) counts: Counts,
    pub(crate) faults: Faults,
    /// One example of what was mismatched.
    pub(crate) complaint: Option<String>,
    /// What went wrong apart from the copies.
    pub(crate) troubles: Vec<String>,
    pub(crate) drops: Vec<(&'static str, u64)>,
    /// Whether too much load shows as lost copies, since a broker's own drops cannot be seen.
    pub(crate) has_unseen_drops: bool,
    pub(crate) classes: Vec<ClassFigures>,
    pub(crate) foreign_messages: u64,
    /// Where the load generator held the run back, or saw less than it was asked to.
    pub(crate) cautions: Vec<String>,
    pub(crate) broker_usage: Option<Usage>,
}

/// Messages that were due and never published. They were about evenly spaced.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unsent {
    pub(crate) count: u64,
    pub(crate) first_due: Nanos,
    pub(crate) last_due: Nanos,
}

impl Unsent {
    pub(crate) fn add(&mut self, count: u64, first_due: Nanos, last_due: Nanos) {
        self.first_due = if self.count == 0 { first_due } else { self.first_due.min(first_due) };
        (self.count, self.last_due) = (self.count + count, self.last_due.max(last_due));
    }
}

pub(crate) enum DistinctTopics {
    Counted(usize),
    /// To be counted from how many messages each thread published. They took the topics in turn.
    ByThread(Vec<u64>),
}

impl Default for DistinctTopics {
    fn default() -> Self {
        Self::Counted(0)
    }
}
