//! The threads that run the consumers.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::TryRecvError;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{mem, thread};

use anyhow::Result;
use tokio::runtime::{Builder, Handle};
use topicroute::trie::prefetch_to_write;
use topicroute::{Session, Worker};

use super::consumers::{Consumer, WorkerChecks};
use super::scripted::{Replays, ScriptedSubscriber};
use super::shared::{Parcel, Shared};
use crate::behavior::Behavior;
use crate::workload::Workload;

/// How soon a worker that has no copies notices a mark.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Steady subscribers share a worker for each thread. Those with behaviors have a task each, on threads
/// of their own, so that only the router can pass their delays on to the steady ones.
pub(super) struct Workers {
    steady: Vec<mpsc::Sender<Mark>>,
    /// They run until the process ends.
    scripted: Vec<Handle>,
    /// For each class, each thread's.
    checks: Vec<Vec<Arc<WorkerChecks>>>,
}

/// A thread drops it once it has read what was published before it.
type Mark = mpsc::Sender<()>;

/// A place in each thread's work.
pub(super) struct Marker(mpsc::Receiver<()>);

impl Workers {
    pub(super) fn start(
        shared: &Arc<Shared>,
        sessions: Vec<Session<Parcel>>,
        workload: &Workload,
    ) -> Result<Self> {
        let threads = shared.settings.threads;
        let has_behaviors = workload.classes.iter().any(|class| class.behavior != Behavior::Steady);
        let runtimes = (0..if has_behaviors { threads } else { 0 })
            .map(|_| Builder::new_current_thread().enable_time().build());
        let runtimes = runtimes.collect::<Result<Vec<_>, _>>()?;
        let checks = |worker| {
            Arc::new(WorkerChecks {
                shared: Arc::clone(shared),
                ledger: threads + worker,
                has_received: false.into(),
            })
        };
        let checks = Vec::from_iter(
            workload
                .classes
                .iter()
                .map(|_| Vec::from_iter((0..threads + runtimes.len()).map(checks))),
        );

        let mut steady = Vec::from_iter((0..threads).map(|_| Vec::new()));
        let (mut subscriptions, mut replays) =
            (workload.subscriptions().peekable(), Replays::new(workload));
        for (number, session) in sessions.into_iter().enumerate() {
            let behavior = workload.behavior(number);
            let worker = number % threads + if behavior == Behavior::Steady { 0 } else { threads };
            let consumer = Consumer::new(
                session,
                number,
                Arc::clone(&checks[workload.class_of(number)][worker]),
            );
            if behavior == Behavior::Steady {
                steady[worker].push(consumer);
                continue;
            }
            // Only scenarios have behaviors, and they list their subscribers in order.
            while subscriptions.next_if(|&(subscriber, _)| subscriber < number).is_some() {}
            let own = std::iter::from_fn(|| {
                subscriptions.next_if(|&(subscriber, _)| subscriber == number)
            });
            let filters = Vec::from_iter(own.map(|(_, filter)| filter.to_owned()));
            let scripted = ScriptedSubscriber {
                behavior,
                stagger: workload.stagger(number),
                replay: replays.of(&filters),
                filters,
            };
            runtimes[worker - threads].spawn(scripted.run(consumer));
        }

        let scripted = runtimes.iter().map(|runtime| runtime.handle().clone()).collect();
        let (mut workers, thread) = (Self { steady: Vec::new(), scripted, checks }, || {
            thread::Builder::new().name("consumers".to_owned())
        });
        for mut consumers in steady {
            let (worker, (sender, marks)) = (shared.router.worker(), mpsc::channel());
            for (token, consumer) in consumers.iter_mut().enumerate() {
                worker.add(&mut consumer.session, token)?;
            }
            workers.steady.push(sender);
            thread().spawn(move || serve(worker, consumers, &marks))?;
        }
        for runtime in runtimes {
            thread().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        }
        workers.mark().wait();
        Ok(workers)
    }

    pub(super) fn has_received(&self, class: usize) -> bool {
        self.checks[class].iter().any(|checks| checks.has_received.load(Relaxed))
    }

    pub(super) fn mark(&self) -> Marker {
        let (mark, marker) = mpsc::channel();
        self.steady.iter().for_each(|marks| _ = marks.send(mark.clone()));
        // Tasks run in the order in which they were woken.
        for (runtime, mark) in self.scripted.iter().zip(std::iter::repeat(mark)) {
            runtime.spawn(async move { drop(mark) });
        }
        Marker(marker)
    }
}

fn serve(mut worker: Worker<Parcel>, mut consumers: Vec<Consumer>, marks: &mpsc::Receiver<Mark>) {
    let mut read = |token: usize, upcoming: Option<usize>| {
        if let Some(upcoming) = upcoming {
            let Range { start, end } = consumers[upcoming..=upcoming].as_ptr_range();
            [start.addr(), end.addr() - 1].into_iter().for_each(prefetch_to_write);
        }
        consumers[token].read_steadily();
    };
    loop {
        match marks.try_recv() {
            Ok(_mark) => {
                while let Some(token) = worker.try_ready() {
                    read(token, worker.upcoming());
                }
            }
            Err(TryRecvError::Empty) => {
                if let Some(token) = worker.blocking_ready(LONGEST_SLEEP) {
                    read(token, worker.upcoming());
                }
            }
            // The process need not wait for a million sessions to end.
            Err(TryRecvError::Disconnected) => return mem::forget(consumers),
        }
    }
}

impl Marker {
    /// After this, the steady subscribers have every copy that was published before the mark.
    pub(super) fn wait(self) {
        _ = self.0.recv();
    }
}
