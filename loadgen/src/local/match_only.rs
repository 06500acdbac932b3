//! The trie alone: topic text in, every matching subscriber out.

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use topicroute::trie::{Matcher, Trie};
use topicroute::{SubscriptionFilter, TopicError, TopicName};
use topicroute_cli::progress;

use crate::check::{Counts, Digest, Faults, Latencies, Samples, Whom, complaint};
use crate::clock::nanos;
use crate::memory;
use crate::run::{self, DistinctTopics, Driven, Outcome, Phase, Settings};
use crate::workload::Workload;

/// Reading the clock costs more than a cached match, so one call in this many is timed.
const TIMED_EVERY: usize = 251;

#[derive(Clone, Copy, Default)]
struct Count {
    topics: u64,
    matches: u64,
    matched_topics: u64,
    /// Of the subscribers, so that each has to be read.
    sum: u64,
}

/// A trie with a workload's subscriptions. A whole group is one.
pub(crate) struct Loaded {
    trie: Trie<u64>,
    /// Of resident memory, while subscribing.
    pub(crate) growth: u64,
}

impl Loaded {
    pub(crate) fn new(workload: &Workload) -> Result<Self> {
        let trie = Trie::new();
        let (loaded, growth) = memory::growth(|| {
            let bar = progress::bar("Subscribing", workload.subscriptions().len());
            bar.wrap_iter(workload.subscriptions()).try_for_each(|(subscriber, text)| {
                SubscriptionFilter::new(text)
                    .map(|it| _ = trie.insert(it.filter(), Whom::of(subscriber, text).0))
            })
        });
        Ok(loaded.map(|()| Self { trie, growth })?)
    }

    pub(crate) fn subscriptions(&self) -> usize {
        self.trie.stats().subscriptions
    }

    /// Matches each topic once. Each thread takes a stretch of them.
    pub(crate) fn run(
        &self,
        workload: &Workload,
        phase: Phase,
        settings: &Settings,
    ) -> Result<Outcome> {
        let (topics, batch) = (Vec::from_iter(workload.topics()), settings.batch);
        let started = Instant::now();
        let counted: Result<Vec<_>> = thread::scope(|scope| {
            let spawn = |share| scope.spawn(move || match_all(&self.trie, share, batch));
            // This thread takes a share, since waking an idle core would tell on a short run.
            let mut shares = topics.chunks(topics.len().div_ceil(settings.threads));
            let own = shares.next().unwrap_or_default();
            let others: Vec<_> = shares.map(spawn).collect();
            let joined =
                others.into_iter().map(|other| other.join().expect("matching does not panic"));
            std::iter::once(match_all(&self.trie, own, batch)).chain(joined).collect()
        });
        let elapsed = started.elapsed();

        let (mut counts, mut latencies) = (Counts::default(), Latencies::new());
        for (count, its_latencies) in counted? {
            counts.publishes += count.topics;
            counts.matches += count.matches;
            counts.unmatched += count.topics - count.matched_topics;
            latencies.add(&its_latencies);
        }
        let samples = Samples::new(workload, 1, |_| true);
        let complaints = self.complaints(&samples, batch)?;
        counts.checked = samples.all.len() as u64;
        let faults = Faults { mismatched: complaints.len() as u64, ..Faults::default() };
        let (sent, complaint) = (counts.publishes, complaints.into_iter().next());
        let distinct_topics = DistinctTopics::ByThread(vec![sent]);
        let driven =
            Driven { sent, distinct_topics, counts, faults, complaint, ..Driven::default() };
        Ok(Outcome { phase, driven, publishing: elapsed, elapsed, latencies, timeline: Vec::new() })
    }

    /// Matches the samples again, off the clock, and compares them with the naive matcher's.
    pub(super) fn complaints(&self, samples: &Samples, batch: usize) -> Result<Vec<String>> {
        let names = samples.all.iter().map(|sample| TopicName::new(&sample.topic));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        let (mut matcher, mut found) = (self.trie.matcher(), vec![Digest::default(); names.len()]);
        for (names, found) in names.chunks(batch).zip(found.chunks_mut(batch)) {
            match batch {
                1 => matcher.for_each_match(names[0], |whom| found[0].add(whom)),
                _ => matcher.for_each_match_in_batch(names, |index, whom| found[index].add(whom)),
            }
        }
        let wrong =
            samples.all.iter().zip(found).filter(|(sample, found)| sample.matches != *found);
        Ok(wrong.map(|(sample, found)| complaint(&sample.topic, found, sample.matches)).collect())
    }
}

fn match_all(trie: &Trie<u64>, topics: &[&str], batch: usize) -> Result<(Count, Latencies)> {
    let (mut matcher, mut names) = (trie.matcher(), Vec::with_capacity(batch));
    let (mut count, mut latencies) = (Count::default(), Latencies::new());
    for stretch in topics.chunks(batch * TIMED_EVERY).take_while(|_| !run::is_interrupted()) {
        let mut match_part = |texts, count| match batch {
            1 => match_singly(&mut matcher, texts, count),
            _ => match_in_batches(&mut matcher, texts, batch, &mut names, count),
        };
        let (timed, rest) = stretch.split_at(batch.min(stretch.len()));
        let started = Instant::now();
        count = match_part(timed, count)?;
        latencies.delivery.record(nanos(started.elapsed()) / timed.len() as u64)?;
        count = match_part(rest, count)?;
        count.topics += stretch.len() as u64;
    }
    Ok((black_box(count), latencies))
}

impl Count {
    #[inline]
    fn read(&mut self, subscriber: u64) {
        self.matches += 1;
        self.sum = self.sum.wrapping_add(subscriber);
    }
}

fn match_singly(
    matcher: &mut Matcher<u64>,
    texts: &[&str],
    mut count: Count,
) -> Result<Count, TopicError> {
    for text in texts {
        let before = count.matches;
        matcher.for_each_match(TopicName::new(text)?, |subscriber| count.read(subscriber));
        count.matched_topics += u64::from(count.matches > before);
    }
    Ok(count)
}

fn match_in_batches<'t>(
    matcher: &mut Matcher<u64>,
    texts: &[&'t str],
    batch: usize,
    names: &mut Vec<&'t TopicName>,
    mut count: Count,
) -> Result<Count, TopicError> {
    for texts in texts.chunks(batch) {
        names.clear();
        for text in texts {
            names.push(TopicName::new(text)?);
        }
        let mut previous = usize::MAX;
        matcher.for_each_match_in_batch(names, |index, subscriber| {
            count.read(subscriber);
            count.matched_topics += u64::from(index != previous);
            previous = index;
        });
    }
    Ok(count)
}
