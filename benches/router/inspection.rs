//! Routing among a million sessions, alone and while an operator watches.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use topicroute::{Message, Router, Session, SessionOrder, SessionQuery, TopicNameBuf};
use topicroute_benches::Inputs;

use crate::Results;
use crate::metrics_cost::recorder;
use crate::shape::Probe;
use crate::systems::{open, subscribe};

const SESSIONS: usize = 1_000_000;

/// A round has this many slices for each side, which take turns.
const SLICES: usize = 5;
const SLICE: Duration = Duration::from_millis(200);

struct Fleet {
    router: Router<Probe>,
    devices: Vec<(TopicNameBuf, Session<Probe>)>,
    next: usize,
}

pub(crate) fn measure(inputs: &Inputs, results: &mut Results) -> Result<()> {
    let recorder = recorder()?;
    let _installed = metrics::set_default_local_recorder(&recorder);
    eprintln!("A million sessions");
    let [mut watched, mut plain] = [Router::new(), Router::builder().sample_one_in(0).build()]
        .map(|router| Fleet { router, devices: Vec::with_capacity(SESSIONS), next: 0 });
    // Where a side's memory lands matters, so they grow together.
    for _ in 0..SESSIONS / 1000 {
        [&mut watched, &mut plain]
            .into_iter()
            .for_each(|it| (0..1000).for_each(|_| it.add_device()));
    }
    let (mut with_metrics, mut with_listing) = (Vec::new(), Vec::new());
    for _ in 0..inputs.rounds {
        let mut times = [0.0; 4];
        for _ in 0..SLICES {
            times[0] += watched.route(|router| {
                router.maintain();
                assert!(recorder.handle().render().contains("topicroute_deepest_queue_messages"));
            });
            times[1] += metrics::with_local_recorder(&metrics::NoopRecorder, || {
                plain.route(Router::maintain)
            });
            times[2] += watched.route_while_listing()?;
            times[3] += watched.route(|_| ());
        }
        let [on, off, listed, alone] = times.map(|time| time / SLICES as f64);
        with_metrics.push([on, off]);
        with_listing.push([listed, alone]);
    }
    results.add("A million sessions, time with metrics", "ns", "none", &with_metrics);
    results.add(
        "A million sessions, time while listed without pause",
        "ns",
        "alone",
        &with_listing,
    );
    Ok(())
}

impl Fleet {
    fn add_device(&mut self) {
        let number = self.devices.len();
        let (topic, session) = (format!("device/{number}/command"), open(&self.router, number));
        subscribe(&session, &topic);
        self.devices.push((topic.parse().expect("the name is valid"), session));
    }

    /// The nanoseconds for each delivery in one slice, which ends with `upkeep`.
    fn route(&mut self, upkeep: impl FnOnce(&Router<Probe>)) -> f64 {
        let (started, mut publisher, mut count) = (Instant::now(), self.router.publisher(), 0);
        while count % 256 != 0 || started.elapsed() < SLICE {
            self.next = (self.next + 618_031) % SESSIONS;
            let (topic, session) = &mut self.devices[self.next];
            assert!(publisher.publish(Message::new(topic, Probe { lap: count, due: 0 })).is_ok());
            assert!(
                session.try_recv().is_ok_and(|it| it.is_some_and(|it| it.payload().lap == count))
            );
            count += 1;
        }
        upkeep(&self.router);
        started.elapsed().as_nanos() as f64 / count as f64
    }

    fn route_while_listing(&mut self) -> Result<f64> {
        let (router, is_over) = (self.router.clone(), AtomicBool::new(false));
        let list = || router.sessions(SessionQuery::by(SessionOrder::Queued), None, 100);
        thread::scope(|scope| {
            let listing = scope.spawn(|| {
                (0..).take_while(|_| !is_over.load(Relaxed)).all(|_| list().items.len() == 100)
            });
            let time = self.route(|_| is_over.store(true, Relaxed));
            ensure!(listing.join().is_ok_and(|is_whole| is_whole), "a page was short");
            Ok(time)
        })
    }
}
