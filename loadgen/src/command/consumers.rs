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
use tokio::sync::oneshot;
use tokio::task::LocalSet;
use topicroute::Session;

use super::ledger::{Highest, Ledger, Probe};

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
