//! An even sample of a capture's messages, in bounded memory.

use std::path::Path;
use std::time::Duration;

use ahash::AHashMap;
use anyhow::{Result, ensure};
use fastrand::Rng;
use topicroute::{Limits, TopicName};
use topicroute_cli::capture::{self, Details, FormatArgs, Observer};
use topicroute_cli::note;

/// Past either, half of the sample is let go, and from then on half as many messages are kept.
const MOST_ROWS: usize = 500_000;
const MOST_BYTES: usize = 64 << 20;

/// Topics follow Zipf's law if their counts fall at least this steeply over the first ranks.
const LEAST_EXPONENT: f64 = 0.5;
const RANKS: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];

pub(super) struct Row {
    pub(super) topic: Box<str>,
    pub(super) payload_size: Option<u64>,
}

pub(super) struct Sample {
    pub(super) rows: Vec<Row>,
    /// This and the rest are of the whole capture.
    pub(super) messages: u64,
    /// Retained replays, and topics with `$`.
    pub(super) left_out: u64,
    pub(super) by_qos: [u64; 3],
    times: Option<(Duration, Duration)>,
    bytes: usize,
    kept_one_in: u64,
    rng: Rng,
}

impl Sample {
    pub(super) fn read(path: &Path, format: FormatArgs) -> Result<Self> {
        let mut sample = Self {
            rows: Vec::new(),
            messages: 0,
            left_out: 0,
            by_qos: [0; 3],
            times: None,
            bytes: 0,
            kept_one_in: 1,
            rng: Rng::with_seed(1),
        };
        let oddities = capture::read(path, "Reading", format, &mut sample)?;
        oddities.warnings.iter().for_each(|warning| note!("warning: {warning}"));
        ensure!(
            !sample.rows.is_empty(),
            "the capture has only retained replays and '$' topics, and so no traffic to imitate"
        );
        Ok(sample)
    }

    /// From the first message to the last.
    pub(super) fn length(&self) -> Option<Duration> {
        self.times.map(|(first, last)| last - first).filter(|length| !length.is_zero())
    }

    /// If the topics follow Zipf's law, leaves one row for each, and gives the exponent and about
    /// how many topics there are.
    pub(super) fn rank(&mut self) -> Option<(f64, u64)> {
        let mut counts = AHashMap::<&str, u64>::new();
        self.rows.iter().for_each(|row| *counts.entry(&row.topic).or_default() += 1);
        let mut ranked = Vec::from_iter(counts.values().copied());
        ranked.sort_unstable_by(|one, other| other.cmp(one));
        ranked.get(2 * RANKS[RANKS.len() - 1]).filter(|&&count| count >= 3)?;
        let mut slopes =
            RANKS.map(|rank| (ranked[rank - 1] as f64 / ranked[2 * rank - 1] as f64).log2());
        slopes.sort_by(f64::total_cmp);
        let exponent = Some(slopes[RANKS.len() / 2]).filter(|&slope| slope >= LEAST_EXPONENT)?;
        let is_first =
            Vec::from_iter(self.rows.iter().map(|row| counts.remove(&*row.topic).is_some()));
        let mut is_first = is_first.into_iter();
        self.rows.retain(|_| is_first.next() == Some(true));
        Some((exponent, population(ranked.into_iter())))
    }
}

/// How many different values this many even draws from `size` of them give.
pub(super) fn expected_distinct(size: f64, draws: f64) -> f64 {
    -size * (-draws / size).exp_m1()
}

/// How many values there are, seen or not, given how often each was seen. Chao's estimator is right
/// for values that take turns, and too high beside a stream of strangers. So this stops at the
/// number from which even draws would give as many different ones.
pub(super) fn population(counts: impl Iterator<Item = u64> + Clone) -> u64 {
    let [once, twice] =
        [1, 2].map(|times| counts.clone().filter(|&count| count == times).count() as u64);
    let (distinct, draws) = (counts.clone().count() as u64, counts.sum::<u64>() as f64);
    let (mut least, mut most) =
        (distinct, distinct + once * once.saturating_sub(1) / (2 * (twice + 1)));
    while least < most {
        let middle = least.midpoint(most);
        if expected_distinct(middle as f64, draws) < distinct as f64 - 0.5 {
            least = middle + 1
        } else {
            most = middle
        }
    }
    least
}

impl Observer for Sample {
    const LIMITS: Limits = Limits::new();
    const IS_STRICT: bool = false;

    fn is_expected(&mut self, _: &TopicName) -> bool {
        false
    }

    fn observe(
        &mut self,
        topic: &TopicName,
        details: impl FnOnce() -> Details,
    ) -> Result<(), &'static str> {
        let Details { time, payload_size, qos, is_retained } = details();
        if is_retained || topic.starts_with_dollar() {
            self.left_out += 1;
            return Ok(());
        }
        self.messages += 1;
        qos.into_iter().for_each(|qos| self.by_qos[usize::from(qos)] += 1);
        if let Some(time) = time {
            let (first, last) = self.times.unwrap_or((time, time));
            self.times = Some((first.min(time), last.max(time)));
        }
        if self.rng.u64(..self.kept_one_in) == 0 {
            self.bytes += topic.as_str().len();
            self.rows.push(Row { topic: topic.as_str().into(), payload_size });
        }
        if self.rows.len() > MOST_ROWS || self.bytes > MOST_BYTES {
            self.rows.retain(|_| self.rng.bool());
            self.bytes = self.rows.iter().map(|row| row.topic.len()).sum();
            self.kept_one_in *= 2;
        }
        Ok(())
    }
}
