//! The publishing threads: their pace, and how far they may run ahead of the consumers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use topicroute::{Message, Router, TopicName};

use super::consumers::Consumers;
use super::ledger::Probe;
use super::plan::Plan;

/// Publishers wait while more copies than this are in inboxes, so that none has to be dropped.
pub(super) const WINDOW: u64 = 4096;

/// Copies that no consumer has taken for this long are taken to be lost.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// Sleeping is too coarse for a shorter wait than this, and too deaf to Ctrl-C for a longer one.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// What the publishing threads share.
pub(super) struct Traffic<'a> {
    pub(super) router: &'a Router<Probe>,
    pub(super) consumers: &'a Consumers,
    pub(super) plan: &'a Plan,
    pub(super) started: Instant,
    /// Copies that inboxes have taken.
    pub(super) queued: AtomicU64,
}

impl Traffic<'_> {
    /// Publishes one thread's topics as planned. Gives how many, and when it finished.
    pub(super) fn publish(&self, thread: usize, topics: &[&str]) -> (u64, Instant) {
        let mut publisher = self.router.publisher();
        let total = if self.plan.duration.is_some() { u64::MAX } else { topics.len() as u64 };
        let mut topics = topics.iter().cycle();
        let (mut sent, mut may_queue) = (0, WINDOW);
        while sent < total {
            let now = Instant::now();
            let elapsed = now - self.started;
            if self.plan.is_over(elapsed) {
                break;
            }
            let planned = |sequence: u64| self.planned(thread, sequence).unwrap_or(elapsed);
            let due =
                (sent + 1..=total).take(self.plan.batch).take_while(|&n| planned(n) <= elapsed);
            let messages = due.zip(&mut topics).map(|(sequence, text)| {
                let probe =
                    Probe { publisher: thread, sequence, sent: self.started + planned(sequence) };
                let topic = TopicName::new(text).expect("a workload's topics are valid");
                // A capture may hold `$SYS` topics, which only the broker can publish.
                Message::new(topic, probe).by_broker()
            });
            let (mut count, mut reached) = (0, 0);
            publisher.publish_batch(messages, |_, outcome| {
                count += 1;
                reached += outcome.map_or(0, |published| published.reached as u64);
            });
            if count == 0 {
                let until = planned(sent + 1).min(self.plan.duration.unwrap_or(Duration::MAX));
                pause(until - elapsed);
                continue;
            }
            sent += count;
            if self.queued.fetch_add(reached, Relaxed) + reached > may_queue {
                let Some(received) = self.await_consumers(WINDOW / 2) else { break };
                may_queue = received + WINDOW;
            }
        }
        (sent, Instant::now())
    }

    /// When a message is due at the planned rate. Threads take the even slots in turn.
    fn planned(&self, thread: usize, sequence: u64) -> Option<Duration> {
        self.plan.due((sequence - 1) * self.plan.threads as u64 + thread as u64)
    }

    /// Waits until at most `backlog` copies are in inboxes, and gives the count of receipts.
    /// Gives `None` if the consumers have stalled.
    pub(super) fn await_consumers(&self, backlog: u64) -> Option<u64> {
        let mut last_progress = (self.consumers.received(), Instant::now());
        loop {
            let received = self.consumers.received();
            if self.queued.load(Relaxed) <= received + backlog {
                return Some(received);
            }
            if received > last_progress.0 {
                last_progress = (received, Instant::now());
            } else if last_progress.1.elapsed() > PATIENCE {
                return None;
            }
            thread::sleep(SHORTEST_SLEEP / 4);
        }
    }
}

fn pause(wait: Duration) {
    match wait.checked_sub(SHORTEST_SLEEP) {
        Some(sleep) => thread::sleep(sleep.min(LONGEST_SLEEP)),
        None => thread::yield_now(),
    }
}
