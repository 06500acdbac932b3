//! Some of the topics, and who the naive matcher says should get each.

use ahash::AHashSet;
use fastrand::Rng;
use topicroute_cli::text::quoted;

use super::naive::{self, Sorted};
use crate::behavior::Behavior;
use crate::mix::{mix, mix_text};
use crate::workload::Workload;

const MOST_SAMPLES: usize = 1024;
const FEWEST_SAMPLES: usize = 4;

/// There are fewer samples if the naive matcher would need more tries than this.
const MOST_TRIES: usize = 20_000_000;

/// A match is kept in memory for a while, and so counts as this many tries.
const TRIES_A_MATCH: usize = 20;

/// How many subscriptions those tries are estimated from.
const POLLED: usize = 4096;

/// Who a copy is for: a subscriber, or whichever member a group chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Whom(pub(crate) u64);

impl Whom {
    pub(crate) fn new(subscriber: usize, group: Option<&str>) -> Self {
        Self(group.map_or(subscriber as u64, |group| mix_text(group) | 1 << 63))
    }

    pub(crate) fn of(subscriber: usize, subscription: &str) -> Self {
        Self::new(subscriber, naive::is_shared(subscription).then_some(subscription))
    }

    /// Zero for a subscriber's plain copies, which keep an order apart from any group's.
    pub(crate) fn group(self) -> u64 {
        if self.0 >> 63 == 1 { self.0 } else { 0 }
    }
}

/// Stands for some numbers, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Digest {
    pub(crate) count: u64,
    sum: u64,
}

impl Digest {
    #[inline]
    pub(crate) fn add(&mut self, number: u64) {
        self.merge(Self { count: 1, sum: mix(!number) });
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: Self) {
        *self = Self { count: self.count + other.count, sum: self.sum.wrapping_add(other.sum) };
    }

    fn times(self, times: u64) -> Self {
        Self { count: self.count * times, sum: self.sum.wrapping_mul(times) }
    }
}

impl FromIterator<u64> for Digest {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut digest = Self::default();
        numbers.into_iter().for_each(|number| digest.add(number));
        digest
    }
}

/// How often a sampled topic was published, and whom its copies were for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Seen {
    pub(crate) publishes: u64,
    pub(crate) copies: Digest,
}

/// A topic to publish, and which sample it is, if any.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    pub(crate) topic: &'a str,
    pub(crate) sample: Option<u16>,
    pub(crate) payload_size: u32,
}

pub(crate) struct Sample {
    position: usize,
    pub(crate) topic: String,
    /// Whom each matching subscription is for.
    pub(crate) matches: Digest,
    /// The same once merged, less those who may rightly miss a message.
    copies: Digest,
}

pub(crate) struct Samples {
    pub(crate) all: Vec<Sample>,
    /// Groups with a member who may rightly miss a message.
    unsure_groups: AHashSet<Whom>,
}

impl Samples {
    /// `is_sure` says whether a subscriber with that behavior has to get every message.
    pub(crate) fn new(workload: &Workload, seed: u64, is_sure: impl Fn(Behavior) -> bool) -> Self {
        let sorted = |positions: &[usize]| {
            Sorted::new(
                positions.iter().map(|&position| workload.topics.get(position)).zip(0_usize..),
            )
        };
        let positions = |count| positions(workload.topics.len(), count, &mut Rng::with_seed(seed));
        let most = positions(MOST_SAMPLES);
        let (all, stride) = (sorted(&most), workload.subscriptions().len().div_ceil(POLLED).max(1));
        let polled = workload.subscriptions().step_by(stride);
        let tries = stride
            * polled
                .map(|(_, filter)| {
                    all.candidates(filter).len() + TRIES_A_MATCH * all.matching(filter).count()
                })
                .sum::<usize>();
        let positions =
            positions((most.len() / tries.div_ceil(MOST_TRIES).max(1)).max(FEWEST_SAMPLES));

        let (sorted, mut unsure_groups) = (sorted(&positions), AHashSet::new());
        let mut found = vec![Vec::new(); positions.len()];
        for (subscriber, filter) in workload.subscriptions() {
            let (whom, is_sure) =
                (Whom::of(subscriber, filter), is_sure(workload.behavior(subscriber)));
            if !is_sure && naive::is_shared(filter) {
                unsure_groups.insert(whom);
            }
            sorted
                .matching(filter)
                .for_each(|&(_, at)| found[at].push((whom, mix_text(filter), is_sure)));
        }
        let sample = |(position, mut found): (usize, Vec<(Whom, u64, bool)>)| {
            found.sort_unstable();
            found.dedup_by_key(|&mut (whom, filter, _)| (whom, filter));
            let matches = found.iter().map(|(whom, ..)| whom.0).collect();
            // An unsure member sorts first, and so stands for its group.
            found.dedup_by_key(|&mut (whom, ..)| whom);
            let copies =
                found.iter().filter(|&&(.., is_sure)| is_sure).map(|(whom, ..)| whom.0).collect();
            Sample { position, topic: workload.topics.get(position).to_owned(), matches, copies }
        };
        Self { all: positions.into_iter().zip(found).map(sample).collect(), unsure_groups }
    }

    /// `payload_size` is for the topics that have none of their own.
    pub(crate) fn lines<'a>(&self, workload: &'a Workload, payload_size: usize) -> Vec<Line<'a>> {
        let line = |(position, topic)| Line {
            topic,
            sample: None,
            payload_size: workload.payload_size(position).unwrap_or(payload_size) as u32,
        };
        let mut lines = Vec::from_iter(workload.topics().enumerate().map(line));
        (0..).zip(&self.all).for_each(|(number, it)| lines[it.position].sample = Some(number));
        lines
    }

    #[inline]
    pub(crate) fn has_unsure_member(&self, whom: Whom) -> bool {
        whom.group() != 0 && self.unsure_groups.contains(&whom)
    }

    /// A complaint for each sample whose copies were not for just the right subscribers. Up to
    /// `excused` copies may be missing in all.
    pub(crate) fn complaints(&self, seen: &[Seen], mut excused: u64) -> Vec<String> {
        let complaint = |(sample, seen): (&Sample, &Seen)| {
            let (wanted, found) = (sample.copies.times(seen.publishes), seen.copies);
            let missing = wanted.count.saturating_sub(found.count);
            if (1..=excused).contains(&missing) {
                excused -= missing;
                return None;
            }
            (found != wanted).then(|| complaint(&sample.topic, found, wanted))
        };
        self.all.iter().zip(seen).filter_map(complaint).collect()
    }
}

pub(crate) fn complaint(topic: &str, found: Digest, wanted: Digest) -> String {
    let others = if found.count == wanted.count { " others" } else { "" };
    let (topic, found, wanted) = (quoted(topic), found.count, wanted.count);
    format!("{topic} gave {found} copies, and the naive matcher gives {wanted}{others}")
}

/// Up to `count` places in a list. They crowd its start, so that a short run meets some too.
fn positions(length: usize, count: usize, rng: &mut Rng) -> Vec<usize> {
    if length <= count {
        return (0..length).collect();
    }
    let mut positions =
        Vec::from_iter((1..count).map(|_| (length as f64).powf(rng.f64()) as usize % length));
    positions.push(0);
    positions.sort_unstable();
    positions.dedup();
    positions
}
