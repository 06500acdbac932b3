//! Watches a phase: the router's upkeep, the status line, the metrics and the timeline.

use std::time::Duration;

use indicatif::{HumanCount, ProgressBar};
use topicroute::{DropReason, RouterStats};
use topicroute_cli::progress;

use super::timeline::Timeline;
use super::{Driven, Outcome, Phase, Rig, Schedule, describe, exposition};
use crate::check::{Counts, Latencies, Nanos};
use crate::memory;

/// A phase has about this many ticks, within the limits below.
const TICKS: u32 = 50;
const SHORTEST_PERIOD: Duration = Duration::from_millis(20);
const LONGEST_PERIOD: Duration = Duration::from_millis(250);

/// What the status line's rates and the exposed percentiles are over.
const RECENT: Nanos = 1_000_000_000;

pub(super) struct Monitor<'a, R> {
    pub(super) period: Duration,
    rig: &'a R,
    status: ProgressBar,
    started: Nanos,
    stats_before: Option<RouterStats>,
    timeline: Timeline,
    exposed: Counts,
    /// When the recent spell began, and the counts then.
    recent_from: (Nanos, Counts),
    all: Latencies,
    recent: Latencies,
    latest: Latencies,
    spare: Latencies,
}

impl<'a, R: Rig> Monitor<'a, R> {
    pub(super) fn new(rig: &'a R, label: &'static str, phase: &Phase) -> Self {
        exposition::begin(phase.rate);
        let usual = if phase.publishes == u64::MAX { LONGEST_PERIOD } else { SHORTEST_PERIOD * 5 };
        Self {
            period: (phase.duration / TICKS).clamp(SHORTEST_PERIOD, usual),
            rig,
            status: progress::spinner(label),
            started: 0,
            stats_before: rig.upkeep(),
            timeline: Timeline::new(),
            exposed: Counts::default(),
            recent_from: (0, Counts::default()),
            all: Latencies::new(),
            recent: Latencies::new(),
            latest: Latencies::new(),
            spare: Latencies::new(),
        }
    }

    pub(super) fn start(&mut self) -> Nanos {
        self.started = self.rig.ledgers().now();
        self.recent_from.0 = self.started;
        self.started
    }

    pub(super) fn tick(&mut self) -> Option<RouterStats> {
        let (ledgers, stats) = (self.rig.ledgers(), self.rig.upkeep());
        let (now, counts) = (ledgers.now(), ledgers.counts());
        self.latest.clear();
        ledgers.take_latencies(&mut self.latest, &mut self.spare);
        self.all.add(&self.latest);
        self.recent.add(&self.latest);

        let (dropped, resident) =
            (self.growth(stats.as_ref(), RouterStats::dropped), memory::resident());
        self.timeline.push(now - self.started, counts, &self.latest.delivery, resident);
        exposition::count(&self.exposed, &counts, counts.outstanding(dropped), resident);
        self.exposed = counts;
        if now - self.recent_from.0 >= RECENT {
            self.show_recent(now, counts, dropped);
        }
        stats
    }

    fn show_recent(&mut self, now: Nanos, counts: Counts, dropped: u64) {
        let (then, before) = std::mem::replace(&mut self.recent_from, (now, counts));
        let rate =
            |growth: u64| HumanCount((growth as f64 * 1e9 / (now - then) as f64).round() as u64);
        self.status.set_message(format!(
            "{} publishes/s, {} deliveries/s, p99 {:.1?}, {} dropped",
            rate(counts.publishes - before.publishes),
            rate(counts.deliveries() - before.deliveries()),
            Duration::from_nanos(self.recent.delivery.value_at_quantile(0.99)),
            HumanCount(dropped),
        ));
        exposition::percentiles(&self.recent);
        self.recent.clear();
    }

    /// How much one of the router's counts has grown in this phase.
    fn growth(&self, now: Option<&RouterStats>, read: impl Fn(&RouterStats) -> u64) -> u64 {
        now.zip(self.stats_before.as_ref()).map_or(0, |(now, before)| read(now) - read(before))
    }

    /// Counts the messages that were due when publishing stopped, and never sent. Each has waited
    /// until then at least, so leaving them out would hide a stall.
    fn time_unsent(&mut self, schedule: &Schedule, counts: &Counts, stopped: Nanos) -> u64 {
        const SLICES: u64 = 256;
        let (first, end) = (counts.publishes, schedule.due_by(stopped));
        let (unsent, copies) =
            (end.saturating_sub(first), counts.received.div_ceil(first.max(1)).max(1));
        let slice = unsent.div_ceil(SLICES).max(1);
        for number in (first..end).step_by(slice as usize) {
            let wait = stopped.saturating_sub(schedule.due(number, stopped));
            // The cap keeps a histogram's total within a word.
            let messages = slice.min(end - number).min(u32::MAX.into());
            self.all.lag.record_n(wait, messages).expect("it grows to fit");
            self.all.delivery.record_n(wait, messages * copies).expect("it grows to fit");
        }
        unsent
    }

    pub(super) fn finish(mut self, phase: Phase, schedule: &Schedule, driven: Driven) -> Outcome {
        let (stats, ledgers) = (self.tick(), self.rig.ledgers());
        let (books, stats) = (ledgers.close(), stats.as_ref());
        let dropped_for = |reason| self.growth(stats, |stats| stats.dropped_for(reason));
        let drops = DropReason::ALL.iter().map(|&reason| (reason, dropped_for(reason)));
        let drops = Vec::from_iter(drops.filter(|&(_, count)| count > 0));

        // Those who have to get every message have no limit but the budget.
        let complaints =
            ledgers.samples.complaints(&books.seen, dropped_for(DropReason::MemoryBudget));
        let mut faults = books.counts.faults(self.growth(stats, RouterStats::dropped));
        faults.mismatched += complaints.len() as u64;
        exposition::faults(&self.exposed, &faults);

        let mut discrepancies = describe(&faults, complaints.first().or(books.complaint.as_ref()));
        let Counts { publishes, matches, unmatched, .. } = books.counts;
        let routers = [
            |it: &RouterStats| it.publishes,
            |it: &RouterStats| it.matches,
            |it: &RouterStats| it.unmatched,
        ];
        if stats.is_some()
            && routers.map(|read| self.growth(stats, read)) != [publishes, matches, unmatched]
        {
            discrepancies.push(
                "the router's counters disagree with what its publishers were told".to_owned(),
            );
        }
        // A broker that is overloaded may drop copies unseen.
        let is_overload = stats.is_none()
            && faults.lost > 0
            && discrepancies.len() == 1
            && driven.trouble.is_none();
        discrepancies.extend(driven.trouble);
        let unsent = self.time_unsent(schedule, &books.counts, books.last_publish);

        let since_start = |time: Nanos| time.saturating_sub(self.started);
        let elapsed = since_start(books.last_publish.max(books.last_receipt));
        Outcome {
            phase,
            sent: driven.sent,
            counts: books.counts,
            faults,
            drops,
            discrepancies,
            is_overload,
            unsent,
            publishing: Duration::from_nanos(since_start(books.last_publish)),
            elapsed: Duration::from_nanos(elapsed),
            timeline: self.timeline.finish(elapsed),
            latencies: self.all,
        }
    }
}
