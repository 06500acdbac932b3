//! Which member is to publish what, and when. It depends on the plan alone, never on how the broker is doing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use anyhow::Result;

use crate::clock::{Nanos, nanos};
use crate::run::Phase;
use crate::scenario::{Content, Draft, Drafter, Fleet};
use crate::workload::Workload;

#[derive(Clone, Copy)]
pub(super) struct Turn {
    source: usize,
    pub(super) member: usize,
    /// From the start of the phase.
    pub(super) due: Nanos,
}

struct Stream {
    /// In seconds: between two messages, and of the next one.
    gap: f64,
    time: f64,
    turns: usize,
    /// How many of those have been published.
    drafted: usize,
}

/// The sources' messages, merged by time.
pub(super) struct Turns<'a> {
    fleet: &'a Fleet,
    workload: &'a Workload,
    drafter: Drafter,
    has_stages: bool,
    first_topic: usize,
    streams: Vec<Stream>,
    next: BinaryHeap<Reverse<(Nanos, usize)>>,
}

impl<'a> Turns<'a> {
    /// Flat out, the times only say which source is next.
    pub(super) fn new(fleet: &'a Fleet, workload: &'a Workload, phase: &Phase) -> Self {
        let own_rate: f64 = fleet.sources.iter().map(|source| source.rate).sum();
        let share = phase.rate.unwrap_or(1e6) / own_rate;
        let stream =
            |rate: f64| Stream { gap: (rate * share).recip(), time: 0.0, turns: 0, drafted: 0 };
        let mut turns = Self {
            fleet,
            workload,
            drafter: fleet.drafter(u64::MAX - 1 - u64::from(phase.is_warm_up)),
            has_stages: phase.rate.is_some() && !phase.is_warm_up,
            first_topic: phase.first_topic(workload.topics.len()),
            streams: fleet.sources.iter().map(|source| stream(source.rate)).collect(),
            next: BinaryHeap::new(),
        };
        (0..fleet.sources.len()).for_each(|source| turns.plan(source));
        turns
    }

    fn plan(&mut self, number: usize) {
        let (source, stream) = (&self.fleet.sources[number], &mut self.streams[number]);
        let gap =
            stream.gap * if source.is_poisson { -(1.0 - self.drafter.rng.f64()).ln() } else { 1.0 };
        let stages = &self.fleet.classes[source.class].conduct.stages;
        stream.time =
            if self.has_stages { stages.advance(stream.time, gap) } else { stream.time + gap };
        self.next.push(Reverse((
            Duration::try_from_secs_f64(stream.time).map_or(Nanos::MAX, nanos),
            number,
        )));
    }

    pub(super) fn next_due(&self) -> Nanos {
        self.next.peek().map_or(Nanos::MAX, |&Reverse((due, _))| due)
    }

    /// A class's members take steady turns in order, which gives each its own even pace. At random,
    /// they are each a Poisson process.
    pub(super) fn take(&mut self) -> Turn {
        let Reverse((due, number)) = self.next.pop().expect("a fleet has a source");
        let (source, stream) = (&self.fleet.sources[number], &mut self.streams[number]);
        let members = &self.fleet.classes[source.class].members;
        let index = if source.is_poisson {
            self.drafter.rng.usize(..members.len())
        } else {
            stream.turns % members.len()
        };
        stream.turns += 1;
        self.plan(number);
        Turn { source: number, member: members.start + index, due }
    }

    pub(super) fn draft(&mut self, turn: Turn) -> Result<Draft> {
        let (source, stream) = (&self.fleet.sources[turn.source], &mut self.streams[turn.source]);
        let (members, topics) =
            (&self.fleet.classes[source.class].members, self.workload.topics.len());
        let position = match source.content {
            // Where there is a publisher for each topic, each keeps to its own.
            Content::Topics if members.len() == topics => turn.member - members.start,
            Content::Topics => (self.first_topic + stream.drafted) % topics,
            Content::Template(..) => 0,
        };
        stream.drafted += 1;
        self.drafter.publish(self.fleet, source, turn.member, (self.workload, position))
    }
}
