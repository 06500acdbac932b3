//! The threads that run the consumers.

use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Result;
use tokio::runtime::{Builder, Handle};
use topicroute::Session;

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

        let (mut subscriptions, mut replays) =
            (workload.subscriptions().peekable(), Replays::new(workload));
        for (number, session) in sessions.into_iter().enumerate() {
            let habit = workload.habit(number);
            let worker = number % threads + if habit == Habit::Steady { 0 } else { threads };
            let consumer = Consumer::new(session, number, Arc::clone(&desks[worker]));
            if habit == Habit::Steady {
                runtimes[worker].spawn(consumer.read_steadily());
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

impl Marker {
    /// Tasks run in the order in which they were woken, and a steady one reads all that it has. So
    /// after this, those have every copy that was published before the mark.
    pub(super) fn wait(self) {
        _ = self.0.recv();
    }
}
