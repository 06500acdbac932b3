//! The trie alone: topic text in, every matching subscriber out.

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use hdrhistogram::Histogram;
use topicroute::trie::Trie;
use topicroute::{TopicFilter, TopicName};
use topicroute_loadgen::Workload;

use super::plan::Plan;
use super::report::{self, Report, Totals};
use super::{memory, progress};

/// Reading the clock costs more than a cached match, so one call in this many is timed.
const TIMED_EVERY: usize = 251;

struct Count {
    matches: u64,
    matched_topics: u64,
    latency: Histogram<u64>,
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
    let counts: Result<Vec<Count>> = thread::scope(|scope| {
        let spawn = |share| scope.spawn(move || match_all(trie, share, plan.batch));
        let workers: Vec<_> = plan.shares(&topics).map(spawn).collect();
        workers.into_iter().map(|worker| worker.join().expect("matching does not panic")).collect()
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
    for count in counts? {
        totals.matches += count.matches;
        totals.unmatched -= count.matched_topics;
        latency += count.latency;
    }
    Ok(Report::new(plan, totals, elapsed, resident_growth, &latency))
}

fn match_all<'t>(trie: &Trie<u64>, topics: &[&'t str], batch: usize) -> Result<Count> {
    let (mut matcher, mut names) = (trie.matcher(), Vec::with_capacity(batch));
    let (mut matches, mut matched_topics, mut sum) = (0, 0, 0_u64);
    let mut latency = report::latency_histogram();
    let mut match_batch = |texts: &[&'t str]| -> Result<()> {
        let mut previous = usize::MAX;
        let mut read = |index: usize, subscriber: u64| {
            matches += 1;
            matched_topics += u64::from(index != previous);
            (previous, sum) = (index, sum.wrapping_add(subscriber));
        };
        if let [text] = texts {
            matcher.for_each_match(TopicName::new(text)?, |subscriber| read(0, subscriber));
        } else {
            names.clear();
            for text in texts {
                names.push(TopicName::new(text)?);
            }
            matcher.for_each_match_in_batch(&names, read);
        }
        Ok(())
    };
    for stretch in topics.chunks(batch * TIMED_EVERY) {
        let mut started = Some(Instant::now());
        for texts in stretch.chunks(batch) {
            match_batch(texts)?;
            if let Some(started) = started.take() {
                latency.saturating_record(started.elapsed().as_nanos() as u64 / texts.len() as u64);
            }
        }
    }
    black_box(sum);
    Ok(Count { matches, matched_topics, latency })
}
