//! The trie alone: topic text in, every matching subscriber out.

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use hdrhistogram::Histogram;
use topicroute::trie::{Matcher, Trie};
use topicroute::{TopicError, TopicFilter, TopicName};
use topicroute_loadgen::Workload;

use super::plan::Plan;
use super::report::{self, Report, Totals};
use super::{memory, progress};

/// Reading the clock costs more than a cached match, so one call in this many is timed.
const TIMED_EVERY: usize = 251;

#[derive(Clone, Copy, Default)]
struct Count {
    matches: u64,
    matched_topics: u64,
    /// Of the subscribers, so that each has to be read.
    sum: u64,
}

pub(super) fn run(workload: &Workload, plan: &Plan) -> Result<Report> {
    let trie = &Trie::new();
    let (loaded, resident_growth) = memory::growth(|| {
        let bar = progress::bar("Subscribing", workload.subscriptions().len());
        bar.wrap_iter(workload.subscriptions()).try_for_each(|(subscriber, filter)| {
            TopicFilter::new(filter).map(|filter| _ = trie.insert(filter, subscriber as u64))
        })
    });
    loaded?;

    let topics: Vec<&str> = workload.topics().collect();
    let started = Instant::now();
    let counts: Result<Vec<_>> = thread::scope(|scope| {
        let spawn = |share| scope.spawn(move || match_all(trie, share, plan.batch));
        // This thread takes a share, since waking an idle core would tell on a short run.
        let mut shares = plan.shares(&topics);
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(spawn).collect();
        let joined = others.into_iter().map(|other| other.join().expect("matching does not panic"));
        std::iter::once(match_all(trie, own, plan.batch)).chain(joined).collect()
    });
    let elapsed = started.elapsed();

    let mut latency = report::latency_histogram();
    let mut totals = Totals {
        match_only: true,
        subscriptions: trie.stats().subscriptions,
        publishes: topics.len() as u64,
        unmatched: topics.len() as u64,
        distinct_topics: report::count_distinct(topics.iter()),
        ..Totals::default()
    };
    for (count, its_latency) in counts? {
        totals.matches += count.matches;
        totals.unmatched -= count.matched_topics;
        latency += its_latency;
    }
    Ok(Report::new(plan, totals, elapsed, Some(resident_growth), &latency))
}

fn match_all(trie: &Trie<u64>, topics: &[&str], batch: usize) -> Result<(Count, Histogram<u64>)> {
    let (mut matcher, mut names) = (trie.matcher(), Vec::with_capacity(batch));
    let (mut count, mut latency) = (Count::default(), report::latency_histogram());
    for stretch in topics.chunks(batch * TIMED_EVERY) {
        let mut match_part = |texts, count| match batch {
            1 => match_singly(&mut matcher, texts, count),
            _ => match_in_batches(&mut matcher, texts, batch, &mut names, count),
        };
        let (timed, rest) = stretch.split_at(batch.min(stretch.len()));
        let started = Instant::now();
        count = match_part(timed, count)?;
        latency.saturating_record(started.elapsed().as_nanos() as u64 / timed.len() as u64);
        count = match_part(rest, count)?;
    }
    Ok((black_box(count), latency))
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
