//! A publishing thread.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use topicroute::{Message, TopicName};

use super::shared::{Parcel, Shared};
use super::workers::Workers;
use crate::check::{Line, Probe};
use crate::run::Schedule;

/// Flat out, publishers keep about this many copies ahead of the consumers, so that none is dropped.
const WINDOW: usize = 4096;

/// This much of a payload counts as one more copy against that window.
const BYTES_LIKE_A_COPY: usize = 8 << 10;

/// How late a sleeping thread may wake.
const SLACK: Duration = Duration::from_micros(200);

/// Publishes one thread's turns, and says how many.
pub(super) fn publish(
    shared: &Shared,
    workers: &Workers,
    lines: &[Line<'_>],
    thread: usize,
    schedule: &Schedule,
) -> Result<u64> {
    let Shared { router, settings, ledgers, .. } = shared;
    let (mut publisher, mut sent) = (router.publisher(), 0);
    let mut numbers = (thread as u64..schedule.messages).step_by(settings.threads).peekable();
    let (mut batch, mut results) = (Vec::<(Line<'_>, Probe)>::new(), Vec::new());
    let (mut marker, mut unmarked) = (workers.mark(), 0);
    while let Some(&next) = numbers.peek() {
        let now = ledgers.clock.now();
        if schedule.is_over(now) {
            break;
        } else if schedule.due(next, now) > now {
            schedule.sleep_before(next, now, SLACK).map_or_else(thread::yield_now, thread::sleep);
            continue;
        }
        let due =
            std::iter::from_fn(|| numbers.next_if(|&number| schedule.due(number, now) <= now));
        batch.extend(due.take(settings.batch).map(|number| {
            let (sequence, sent) = (schedule.sequence(number), schedule.due(number, now));
            let line = lines[schedule.position(number, lines.len())];
            (line, Probe { publisher: thread as u32, sequence, sent })
        }));
        let messages = batch.iter().map(|&(line, probe)| {
            let topic = TopicName::new(line.topic).expect("a workload's topics are valid");
            let parcel = Parcel::new(probe, line.sample, line.payload_size as usize);
            // A capture may hold `$SYS` topics, which only the broker can publish.
            Message::new(topic, parcel).qos(settings.qos).by_broker()
        });
        publisher.publish_batch(messages, |_, result| {
            results.push(
                result.map(|published| (published.matches, published.reached + published.dropped)),
            );
        });

        let mut ledger = ledgers.lock(thread);
        for ((line, probe), result) in batch.drain(..).zip(results.drain(..)) {
            let (matches, copies) = result?;
            ledger.publish(matches, line.sample);
            ledger.owe(&probe, copies as u64);
            if schedule.is_paced() {
                ledger.time_lag(&probe, now);
            }
            (sent, unmarked) =
                (sent + 1, unmarked + copies + line.payload_size as usize / BYTES_LIKE_A_COPY);
        }
        drop(ledger);
        if !schedule.is_paced() && unmarked * settings.threads >= WINDOW / 2 {
            std::mem::replace(&mut marker, workers.mark()).wait();
            unmarked = 0;
        }
    }
    ledgers.lock(thread).last_publish = ledgers.clock.now();
    Ok(sent)
}
