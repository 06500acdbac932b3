//! The threads that run the consumers.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::task::ready;
use std::thread;

use anyhow::Result;
use tokio::runtime::{Builder, Handle};
use topicroute::trie::prefetch_to_write;
use topicroute::{Session, Worker};

use super::consumers::{Consumer, Desk};
use super::habits::{Replays, Restless};
use super::{Parcel, Shared};
use crate::Workload;
use crate::scenario::Habit;

/// They run until the process ends, which need not wait for a million sessions to end first.
pub(super) struct Workers(Vec<Handle>);

/// A place in each worker's queue of tasks.
pub(super) struct Marker(mpsc::Receiver<()>);

impl Workers {
    /// Subscribers with habits have threads of their own, so that only the router can pass their
    /// delays on to the steady ones.
    pub(super) fn start(
        shared: &Arc<Shared>,
        sessions: Vec<Session<Parcel>>,
        workload: &Workload,
    ) -> Result<Self> {
        let threads = shared.settings.threads;
        let kinds =
            if workload.habits.iter().all(|&(_, habit)| habit == Habit::Steady) { 1 } else { 2 };
        let runtimes =
            (0..kinds * threads).map(|_| Builder::new_current_thread().enable_time().build());
        let runtimes = runtimes.collect::<Result<Vec<_>, _>>()?;
        let desk = |worker| Arc::new(Desk { shared: Arc::clone(shared), ledger: threads + worker });
        let desks = Vec::from_iter((0..runtimes.len()).map(desk));

        let mut steady = Vec::from_iter((0..threads).map(|_| Vec::new()));
        let (mut subscriptions, mut replays) =
            (workload.subscriptions().peekable(), Replays::new(workload));
        for (number, session) in sessions.into_iter().enumerate() {
            let habit = workload.habit(number);
            let worker = number % threads + if habit == Habit::Steady { 0 } else { threads };
            let consumer = Consumer::new(session, number, Arc::clone(&desks[worker]));
            if habit == Habit::Steady {
                steady[worker].push(consumer);
                continue;
            }
            // Only scenarios have habits, and they list their subscribers in order.
            while subscriptions.next_if(|&(subscriber, _)| subscriber < number).is_some() {}
            let own = std::iter::from_fn(|| {
                subscriptions.next_if(|&(subscriber, _)| subscriber == number)
            });
            let filters = Vec::from_iter(own.map(|(_, filter)| filter.to_owned()));
            let restless = Restless {
                habit,
                stagger: workload.stagger(number),
                replay: replays.of(&filters),
                filters,
            };
            runtimes[worker].spawn(restless.run(consumer));
        }

        for (runtime, consumers) in runtimes.iter().zip(steady) {
            runtime.spawn(serve(shared.router.worker(), consumers)?);
        }

        let workers = Self(runtimes.iter().map(|runtime| runtime.handle().clone()).collect());
        for runtime in runtimes {
            let run = move || runtime.block_on(std::future::pending::<()>());
            thread::Builder::new().name("consumers".to_owned()).spawn(run)?;
        }
        workers.mark().wait();
        Ok(workers)
    }

    pub(super) fn mark(&self) -> Marker {
        let (waiting, marker) = mpsc::channel();
        for (worker, waiting) in self.0.iter().zip(std::iter::repeat(waiting)) {
            worker.spawn(async move { drop(waiting) });
        }
        Marker(marker)
    }
}

/// One task for all of a thread's steady subscribers. It goes on until none has a copy.
fn serve(
    mut worker: Worker<Parcel>,
    mut consumers: Vec<Consumer>,
) -> Result<impl Future<Output = ()>> {
    for (token, consumer) in consumers.iter_mut().enumerate() {
        worker.add(&mut consumer.session, token)?;
    }
    Ok(poll_fn(move |context| {
        loop {
            let token = match worker.try_ready() {
                Some(token) => token,
                None => ready!(worker.poll_ready(context)),
            };
            if let Some(upcoming) = worker.upcoming() {
                let Range { start, end } = consumers[upcoming..=upcoming].as_ptr_range();
                [start.addr(), end.addr() - 1].into_iter().for_each(prefetch_to_write);
            }
            consumers[token].read_steadily();
        }
    }))
}

impl Marker {
    /// Tasks run in the order in which they were woken, so after this the steady subscribers
    /// have every copy that was published before the mark.
    pub(super) fn wait(self) {
        _ = self.0.recv();
    }
}
