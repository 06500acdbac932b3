//! How many messages may be in flight when publishing flat out.
//!
//! Too many would overflow a broker's queues, and too few would measure the network's round trip.
//! So the window is what a broker can queue, plus half as much again as the path holds at the present rate.

use std::time::Duration;

use crate::clock::Nanos;
use crate::track::Tally;

/// That is over all subscribers, so a broker may still have to queue more for one that lags.
const QUEUED: f64 = 512.0;
const GAIN: f64 = 1.5;

/// The most bytes in copies that are under way.
const MOST_BYTES: f64 = (256 << 20) as f64;

/// The least latency has to be seen before there is a queue. So the window opens from one message,
/// by one for each that finishes, and by one more in this time.
const OPENING: Nanos = 1_000_000;

const SHORTEST_SAMPLE: Nanos = 10_000_000;

/// With a median latency under this many times the least, the broker had hardly any queue.
const IDLE_BROKER: f64 = 1.2;

pub(super) struct Window {
    payload_size: f64,

    started: Nanos,
    /// When the rate was last taken, and how many had finished then.
    sample: (Nanos, u64),
    on_the_path: f64,
}

impl Window {
    pub(super) fn new(payload_size: usize, tally: &Tally, now: Nanos) -> Self {
        Self {
            payload_size: payload_size as f64,
            started: now,
            sample: (now, tally.finished),
            on_the_path: 0.0,
        }
    }

    pub(super) fn size(&mut self, tally: &Tally, now: Nanos) -> u64 {
        let (path, elapsed) = (tally.fastest.unwrap_or(0), now - self.sample.0);
        if elapsed >= path.max(SHORTEST_SAMPLE) {
            self.on_the_path =
                (tally.finished - self.sample.1) as f64 * path as f64 / elapsed as f64;
            self.sample = (now, tally.finished);
        }
        // Until something has been published, any message might be for every client.
        let counts = &tally.counts;
        let copies = match counts.publishes {
            0 => tally.classes.iter().map(|class| class.figures.clients).sum::<usize>() as f64,
            publishes => 1.0 + counts.matches as f64 / publishes as f64,
        };
        let size = (QUEUED + GAIN * self.on_the_path).min(MOST_BYTES / self.payload_size / copies);
        (size as u64).clamp(1, 1 + tally.finished + (now - self.started) / OPENING)
    }

    /// How many more messages fit in a window of `size`. A broker keeps a copy queued until it has read
    /// its acknowledgement, so those count too, beyond what the path holds.
    pub(super) fn room(&self, size: u64, tally: &Tally) -> u64 {
        let unread = tally.most_unread_acks().saturating_sub((GAIN * self.on_the_path) as u64);
        size.saturating_sub(tally.all_in_flight + unread)
    }
}

/// Whether a flat-out phase with these latencies was held back by its window, and not by the broker.
pub(super) fn was_the_limit(median: Nanos, fastest: Nanos) -> bool {
    Duration::from_nanos(fastest) > Duration::from_millis(1)
        && (median as f64) < IDLE_BROKER * fastest as f64
}
