//! Watches a phase: the router's upkeep, the status line, the metrics and the timeline.

use std::time::Duration;

use indicatif::{HumanCount, ProgressBar};
use topicroute_cli::progress;

use super::exposition;
use super::outcome::Outcome;
use super::rig::{Driven, Rig, Unsent};
use super::schedule::Phase;
use super::timeline::Timeline;
use crate::check::{Counts, Latencies};
use crate::clock::Nanos;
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
        self.started = self.rig.clock().now();
        self.recent_from.0 = self.started;
        self.started
    }

    pub(super) fn tick(&mut self) {
        self.latest.clear();
        let progress = self.rig.tick(&mut self.latest, &mut self.spare);
        let (now, counts, resident) = (self.rig.clock().now(), progress.counts, memory::resident());
        self.all.add(&self.latest);
        self.recent.add(&self.latest);
        self.timeline.push(now - self.started, counts, &self.latest.delivery, resident);
        exposition::count(&self.exposed, &counts, progress.outstanding, resident);
        self.exposed = counts;
        if now - self.recent_from.0 >= RECENT {
            self.show_recent(now, counts, progress.dropped);
        }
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

    /// Each message that was never sent has waited until publishing stopped at least, so leaving it
    /// out would hide a stall.
    fn time_unsent(&mut self, Driven { unsent, counts, stopped, .. }: &Driven) {
        const SLICES: u64 = 256;
        let Unsent { count, first_due, last_due } = *unsent;
        let copies = counts.received.div_ceil(counts.publishes.max(1)).max(1);
        let (slice, gap) = (
            count.div_ceil(SLICES).max(1),
            last_due.saturating_sub(first_due) as f64 / count as f64,
        );
        for number in (0..count).step_by(slice as usize) {
            let wait = stopped.saturating_sub(first_due + (number as f64 * gap) as Nanos);
            // The cap keeps a histogram's total within a word.
            let messages = slice.min(count - number).min(u32::MAX.into());
            self.all.lag.record_n(wait, messages).expect("it grows to fit");
            self.all.delivery.record_n(wait, messages * copies).expect("it grows to fit");
        }
    }

    /// Call it after a last tick.
    pub(super) fn finish(mut self, phase: Phase, driven: Driven) -> Outcome {
        exposition::count(&self.exposed, &driven.counts, 0, memory::resident());
        exposition::faults(&driven.counts, &driven.faults);
        self.time_unsent(&driven);
        let since_start = |time: Nanos| time.saturating_sub(self.started);
        let elapsed = since_start(driven.stopped.max(driven.last_receipt));
        Outcome {
            phase,
            publishing: Duration::from_nanos(since_start(driven.stopped)),
            elapsed: Duration::from_nanos(elapsed),
            timeline: self.timeline.finish(elapsed),
            latencies: self.all,
            driven,
        }
    }
}
