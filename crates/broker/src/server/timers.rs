//! The router's maintenance, wills and `$SYS`. They have a thread to themselves, so that the system
//! shares the processors between them and the connections however much falls due at once.

use std::time::{Duration, Instant};

use crate::broker::Broker;
use crate::status;
use crate::wills::Step;

const TICK: Duration = Duration::from_millis(200);
const REPORT: Duration = Duration::from_secs(1);

/// The pause before another look at a will that could not be published.
const RETRY: Duration = Duration::from_millis(5);

/// Sending a copy costs several times as much as queueing it. So after this much work on wills the
/// thread rests for some multiple of that, or the connections would fall ever further behind.
const WORK: Duration = Duration::from_micros(500);
const RESTS: u32 = 7;

pub(super) fn run(broker: &Broker, should_stop: impl Fn() -> bool) {
    let (mut next_tick, mut next_report) = (Instant::now(), Instant::now() + REPORT);
    let mut worked = Duration::ZERO;
    while !should_stop() {
        let now = Instant::now();
        if next_tick <= now {
            broker.tick(now);
            // A long tick still leaves the wills their share of the time.
            next_tick = (now + TICK).max(Instant::now() + TICK / 5);
        }
        if next_report <= now {
            status::report(broker, now);
            next_report = (next_report + REPORT).max(now);
        }
        let began = Instant::now();
        match broker.publish_next_will(now) {
            Step::Published if worked < WORK => worked += began.elapsed(),
            Step::Published => std::thread::sleep((std::mem::take(&mut worked) * RESTS).min(TICK)),
            Step::NoneDue => broker.wills.wait(next_tick),
            Step::Blocked => std::thread::sleep(RETRY),
        }
    }
}
