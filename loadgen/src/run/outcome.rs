//! What one phase found.

use std::time::Duration;

use ahash::AHashSet;
use indicatif::HumanCount;
use topicroute::DropReason;

use super::rig::{DistinctTopics, Driven};
use super::schedule::{Phase, SHORTEST_GRACE};
use super::timeline::Point;
use crate::check::{Faults, Latencies};
use crate::track::SUBSCRIBER_LEFT;
use crate::workload::Workload;

/// A paced run that achieves less than this share of its rate has fallen behind.
pub(crate) const KEEPING_UP: f64 = 0.99;

/// One hiccup of the machine can leave a short run behind by its shortest grace, up to this many messages.
const MOST_EXCUSED: f64 = 25_000.0;

pub(crate) struct Outcome {
    pub(crate) phase: Phase,
    pub(crate) driven: Driven,
    /// Until publishing stopped.
    pub(crate) publishing: Duration,
    /// Up to the last receipt.
    pub(crate) elapsed: Duration,
    pub(crate) latencies: Latencies,
    pub(crate) timeline: Vec<Point>,
}

impl Outcome {
    /// What its checks found wrong, in words.
    pub(super) fn discrepancies(&self) -> Vec<String> {
        let Driven { faults, complaint, troubles, .. } = &self.driven;
        let found = faults.by_kind().into_iter().filter(|&(_, count)| count > 0);
        let in_words = |(kind, count)| match complaint {
            Some(example) if kind == "mismatched" => {
                format!("{} mismatched: {example}", HumanCount(count))
            }
            _ => format!("{} {kind}", HumanCount(count)),
        };
        found.map(in_words).chain(troubles.iter().cloned()).collect()
    }

    /// Whether the only thing wrong is that a broker lost copies.
    pub(super) fn is_overload(&self) -> bool {
        let Driven { faults, troubles, has_unseen_drops, .. } = &self.driven;
        let only_lost = Faults { lost: faults.lost.max(1), ..Faults::default() };
        *has_unseen_drops && *faults == only_lost && troubles.is_empty()
    }

    /// `None` if it was flat out.
    pub(super) fn planned_rate(&self) -> Option<f64> {
        self.driven.planned_rate.or(self.phase.rate)
    }

    pub(super) fn keeps_up(&self) -> bool {
        self.planned_rate().is_some_and(|rate| self.achieved_rate() >= rate * KEEPING_UP)
    }

    /// Says so if it fell behind its plan by more than a hiccup explains.
    pub(super) fn shortfall(&self) -> Option<String> {
        let rate = self.planned_rate().filter(|_| !self.keeps_up())?;
        let behind = rate * self.publishing.as_secs_f64() - self.driven.sent as f64;
        let is_excused = behind <= MOST_EXCUSED.min(rate * SHORTEST_GRACE.as_secs_f64());
        let [achieved, rate] =
            [self.achieved_rate(), rate].map(|rate| HumanCount(rate.round() as u64));
        (!is_excused)
            .then(|| format!("the rate was not reached: {achieved} publishes a second, of {rate}"))
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.driven.drops.iter().map(|(_, count)| count).sum()
    }

    pub(super) fn dropped_on_leaving(&self) -> u64 {
        let reasons =
            [DropReason::SessionEnded.as_str(), DropReason::NoMember.as_str(), SUBSCRIBER_LEFT];
        self.driven
            .drops
            .iter()
            .filter(|(reason, _)| reasons.contains(reason))
            .map(|(_, count)| count)
            .sum()
    }

    /// Publishes a second, up to the last receipt.
    pub(crate) fn rate(&self) -> f64 {
        per_second(self.driven.counts.publishes, self.elapsed)
    }

    /// The plan's publishes a second, while they went on.
    pub(crate) fn achieved_rate(&self) -> f64 {
        per_second(self.driven.sent, self.publishing)
    }

    /// `None` if nothing was timed.
    pub(super) fn p99(&self) -> Option<Duration> {
        let latency = &self.latencies.delivery;
        (!latency.is_empty()).then(|| Duration::from_nanos(latency.value_at_quantile(0.99)))
    }

    pub(crate) fn distinct_topics(&self, workload: &Workload) -> usize {
        let (length, by_thread) = match &self.driven.distinct_topics {
            &DistinctTopics::Counted(count) => return count,
            DistinctTopics::ByThread(sent) => (workload.topics.len(), sent),
        };
        let mut is_published = vec![false; length];
        for (thread, &sent) in by_thread.iter().enumerate() {
            let numbers = (self.phase.first_topic(length) + thread..).step_by(by_thread.len());
            numbers
                .take(length.min(sent as usize))
                .for_each(|number| is_published[number % length] = true);
        }
        let published =
            workload.topics().zip(is_published).filter(|&(_, is_published)| is_published);
        published.map(|(topic, _)| topic).collect::<AHashSet<_>>().len()
    }
}

fn per_second(count: u64, time: Duration) -> f64 {
    count as f64 / time.max(Duration::from_nanos(1)).as_secs_f64()
}
