//! What a worker measures of its engine.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use topicroute_benches::engine::{Digest, Engine, time_passes};
use topicroute_benches::resident_bytes;

/// A trial of matching is bounded by time, since some engines take milliseconds for one topic.
const TRIAL_TIME: Duration = Duration::from_millis(200);
const TRIAL_SUBSCRIPTIONS: usize = 100_000;

/// Updates are repeated until subscribing and unsubscribing have each taken this long.
const SHORTEST_UPDATES: Duration = Duration::from_millis(100);
const CHECKED_AFTER_AN_UPDATE: usize = 1000;

/// Resident memory grows by pages, so a small workload is loaded into enough engines to hold this
/// many subscriptions in all.
const FEWEST_FOR_BYTES: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Task {
    Match,
    MatchInBatches,
    /// Unsubscribe, and subscribe again.
    Update,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Extent {
    /// The first part of the workload, to find the engines that are worth timing on all of it.
    Trial,
    Full,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Operation {
    Match,
    MatchInBatches,
    Subscribe,
    Unsubscribe,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Timing {
    pub(crate) operation: Operation,
    pub(crate) nanoseconds: f64,
    /// What the timed topics matched, or after an update, what the first few of them do. There is
    /// one for each stretch of topics, so that engines that stop at different points can be compared.
    pub(crate) digests: Vec<Digest>,
}

pub(crate) struct Bench<'a> {
    /// The filters are in the engine's own spelling.
    pub(crate) subscriptions: &'a [(String, u64)],
    pub(crate) topics: &'a [&'a str],
}

impl Bench<'_> {
    pub(crate) fn refusal<E: Engine>(&self) -> Option<String> {
        let mut filters = self.subscriptions.iter().map(|(filter, _)| filter.as_str());
        let refusal = |text: &str, result: Result<(), String>| {
            result.err().map(|cause| format!("it refuses `{text}`: {cause}"))
        };
        let of_a_filter = filters.find_map(|filter| refusal(filter, E::check_filter(filter)));
        of_a_filter
            .or_else(|| self.topics.iter().find_map(|topic| refusal(topic, E::check_topic(topic))))
    }

    pub(crate) fn load<E: Engine>(&self) -> E {
        let mut engine = E::default();
        apply(&mut engine, self.subscriptions, E::subscribe);
        engine
    }

    /// Gives a loaded engine, and the growth of resident memory for each subscription.
    pub(crate) fn load_and_measure_bytes<E: Engine>(&self) -> Result<(E, f64)> {
        let copies = FEWEST_FOR_BYTES.div_ceil(self.subscriptions.len().max(1));
        let before = resident_bytes()?;
        (1..copies).for_each(|_| std::mem::forget(self.load::<E>()));
        let engine = self.load();
        Ok((engine, (resident_bytes()? - before) / (copies * self.subscriptions.len()) as f64))
    }

    pub(crate) fn time<E: Engine>(
        &self,
        engine: &mut E,
        task: Task,
        extent: Extent,
    ) -> Vec<Timing> {
        let topics = self.topics;
        let whole = |operation, (nanoseconds, digest)| {
            vec![Timing { operation, nanoseconds, digests: vec![digest] }]
        };
        match (task, extent) {
            (Task::Match, Extent::Trial) => vec![match_briefly(engine, topics)],
            (Task::Match, Extent::Full) => whole(
                Operation::Match,
                time_passes(topics.len(), |digest| {
                    engine.matches_each(topics, |topic, found| digest.add(topic, found));
                }),
            ),
            (Task::MatchInBatches, _) => whole(
                Operation::MatchInBatches,
                time_passes(topics.len(), |digest| {
                    engine.matches_in_batches(topics, |topic, found| digest.add(topic, found));
                }),
            ),
            (Task::Update, Extent::Trial) => self.update(engine, TRIAL_SUBSCRIPTIONS),
            (Task::Update, Extent::Full) => self.update(engine, usize::MAX),
        }
    }

    /// Removes up to `most` subscriptions, and makes them again.
    fn update<E: Engine>(&self, engine: &mut E, most: usize) -> Vec<Timing> {
        let subscriptions = &self.subscriptions[..self.subscriptions.len().min(most)];
        let checked = &self.topics[..self.topics.len().min(CHECKED_AFTER_AN_UPDATE)];

        let mut removing = apply(engine, subscriptions, E::unsubscribe);
        let without = match_briefly(engine, checked).digests;
        let mut adding = apply(engine, subscriptions, E::subscribe);
        let mut repeats = 1;
        while removing.min(adding) < SHORTEST_UPDATES {
            removing += apply(engine, subscriptions, E::unsubscribe);
            adding += apply(engine, subscriptions, E::subscribe);
            repeats += 1;
        }
        let with = match_briefly(engine, checked).digests;

        let timing = |operation, time: Duration, digests| {
            let nanoseconds = time.as_nanos() as f64 / (repeats * subscriptions.len()) as f64;
            Timing { operation, nanoseconds, digests }
        };
        vec![
            timing(Operation::Subscribe, adding, with),
            timing(Operation::Unsubscribe, removing, without),
        ]
    }
}

fn apply<E>(
    engine: &mut E,
    subscriptions: &[(String, u64)],
    change: impl Fn(&mut E, &str, u64),
) -> Duration {
    let started = Instant::now();
    subscriptions.iter().for_each(|(filter, subscriber)| change(engine, filter, *subscriber));
    started.elapsed()
}

/// Matches stretches of topics that double in length, until the topics or a trial's time run out.
fn match_briefly(engine: &mut impl Engine, topics: &[&str]) -> Timing {
    const FIRST_STRETCH: usize = 32;

    let (started, mut digests, mut done) = (Instant::now(), Vec::new(), 0);
    while done < topics.len() && started.elapsed() < TRIAL_TIME {
        let (end, mut digest) =
            ((2 * done).max(FIRST_STRETCH).min(topics.len()), Digest::default());
        engine.matches_each(&topics[done..end], |topic, found| digest.add(topic, found));
        digests.push(digest);
        done = end;
    }
    let nanoseconds = started.elapsed().as_nanos() as f64 / done as f64;
    Timing { operation: Operation::Match, nanoseconds, digests }
}
