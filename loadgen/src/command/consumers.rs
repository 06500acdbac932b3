//! A task for each session, as a broker would have, that checks and counts what arrives.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::Result;
use crossbeam_utils::CachePadded;
use hdrhistogram::Histogram;
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::task::LocalSet;
use topicroute::{Payload, Session};

use super::report;

/// A payload that lets its consumers account for it.
pub(super) struct Probe {
    pub(super) publisher: usize,
    /// Counts the publisher's messages, from 1.
    pub(super) sequence: u64,
    pub(super) sent: Instant,
}

impl Payload for Probe {
    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn is_empty(&self) -> bool {
        false
    }
}

/// What some consumers have seen.
pub(super) struct Ledger {
    pub(super) received: u64,
    pub(super) duplicated: u64,
    pub(super) reordered: u64,
    pub(super) latency: Histogram<u64>,
    pub(super) last_receipt: Option<Instant>,
}

/// The highest sequence that one consumer has had from each publisher.
type Highest = SmallVec<[u64; 2]>;

impl Ledger {
    fn new() -> Self {
        let latency = report::latency_histogram();
        Self { received: 0, duplicated: 0, reordered: 0, latency, last_receipt: None }
    }

    fn record(&mut self, probe: &Probe, highest: &mut Highest, now: Instant) {
        if highest.len() <= probe.publisher {
            highest.resize(probe.publisher + 1, 0);
        }
        let highest = &mut highest[probe.publisher];
        self.received += 1;
        self.duplicated += u64::from(probe.sequence == *highest);
        self.reordered += u64::from(probe.sequence < *highest);
        *highest = probe.sequence.max(*highest);
        self.latency.saturating_record(now.saturating_duration_since(probe.sent).as_nanos() as u64);
        self.last_receipt = Some(now);
    }

    fn merged(mut self, other: Self) -> Self {
        self.received += other.received;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.latency += other.latency;
        self.last_receipt = self.last_receipt.max(other.last_receipt);
        self
    }

    /// How many of the copies that inboxes took never came out.
    pub(super) fn lost(&self, queued: u64) -> u64 {
        queued.saturating_sub(self.received - self.duplicated)
    }
}

pub(super) struct Consumers(Vec<Worker>);

/// One thread of consumer tasks.
struct Worker {
    received: Arc<CachePadded<AtomicU64>>,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Ledger>,
}

impl Consumers {
    /// Returns once every session has a task that waits on its inbox.
    pub(super) fn start(sessions: Vec<Session<Probe>>, threads: usize) -> Result<Self> {
        let mut shares: Vec<Vec<_>> = (0..threads).map(|_| Vec::new()).collect();
        sessions
            .into_iter()
            .enumerate()
            .for_each(|(at, session)| shares[at % threads].push(session));
        let (ready, all_ready) = mpsc::channel();
        let start = |share| Worker::start(share, ready.clone());
        let workers = shares.into_iter().map(start).collect::<Result<_>>()?;
        drop(ready);
        all_ready.iter().take(threads).count();
        Ok(Self(workers))
    }

    pub(super) fn received(&self) -> u64 {
        self.0.iter().map(|worker| worker.received.load(Relaxed)).sum()
    }

    pub(super) fn finish(self) -> Ledger {
        let finish = |worker: Worker| {
            drop(worker.stop);
            worker.thread.join().expect("consumers do not panic")
        };
        self.0.into_iter().map(finish).fold(Ledger::new(), Ledger::merged)
    }
}

impl Worker {
    fn start(sessions: Vec<Session<Probe>>, ready: mpsc::Sender<()>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let (received, (stop, stopped)) =
            (Arc::<CachePadded<AtomicU64>>::default(), oneshot::channel());
        let shown = Arc::clone(&received);
        let thread = thread::Builder::new().name("consumers".to_owned()).spawn(move || {
            let (tasks, books) = (LocalSet::new(), Rc::new((RefCell::new(Ledger::new()), shown)));
            for session in sessions {
                tasks.spawn_local(consume(session, Rc::clone(&books)));
            }
            // Tasks first run in the order of spawning, so this one runs when the rest are waiting.
            tasks.spawn_local(async move { ready.send(()) });
            _ = tasks.block_on(&runtime, stopped);
            // The process is about to exit, and need not wait for a million sessions to end.
            std::mem::forget(tasks);
            books.0.replace(Ledger::new())
        })?;
        Ok(Self { received, stop, thread })
    }
}

/// A thread's ledger, and where it shows its count of receipts to the publishers.
type Books = (RefCell<Ledger>, Arc<CachePadded<AtomicU64>>);

async fn consume(mut session: Session<Probe>, books: Rc<Books>) {
    let mut highest = Highest::new();
    while let Ok(delivery) = session.recv().await {
        let mut ledger = books.0.borrow_mut();
        ledger.record(delivery.payload(), &mut highest, Instant::now());
        books.1.store(ledger.received, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lost, duplicated and reordered, when four copies were queued and these came out.
    fn faults(arrivals: &[(usize, u64)]) -> [u64; 3] {
        let (mut ledger, mut highest, sent) = (Ledger::new(), Highest::new(), Instant::now());
        for &(publisher, sequence) in arrivals {
            ledger.record(&Probe { publisher, sequence, sent }, &mut highest, sent);
        }
        [ledger.lost(4), ledger.duplicated, ledger.reordered]
    }

    #[test]
    fn each_kind_of_fault_is_found() {
        assert_eq!(faults(&[(0, 5), (3, 1), (0, 9), (3, 5)]), [0, 0, 0]);
        assert_eq!(faults(&[(0, 1), (0, 2), (0, 4)]), [1, 0, 0]);
        assert_eq!(faults(&[(0, 1), (0, 2), (0, 2), (0, 3), (0, 4)]), [0, 1, 0]);
        assert_eq!(faults(&[(0, 1), (0, 2), (0, 2), (0, 4)]), [1, 1, 0]);
        assert_eq!(faults(&[(0, 1), (0, 3), (0, 2), (0, 4)]), [0, 0, 1]);
    }
}
