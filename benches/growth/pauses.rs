//! The longest call while one thread subscribes a whole workload and another matches.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use topicroute::trie::Trie;
use topicroute::{Message, Router, SessionOptions, SubscriptionFilter, SubscriptionOptions};
use topicroute_benches::engine::{filter, name};
use topicroute_loadgen::Workload;

/// The reader goes round the commands of this many devices, which subscribe first.
const WATCHED: usize = 10_000;

fn longest<T>(items: impl Iterator<Item = T>, mut call: impl FnMut(T)) -> Duration {
    let (mut before, mut longest) = (Instant::now(), Duration::ZERO);
    for item in items {
        call(item);
        let now = Instant::now();
        (longest, before) = (longest.max(now - before), now);
    }
    longest
}

/// The writer's longest call, and the reader's. `count` gives a topic's matches.
fn load(
    workload: &Workload,
    mut subscribe: impl FnMut((usize, &str)),
    count: impl Fn(&str) -> usize + Sync,
) -> [Duration; 2] {
    let (watched, done) = (workload.subscriptions().take(WATCHED), AtomicBool::new(false));
    watched.clone().for_each(&mut subscribe);
    let topics = Vec::from_iter(watched.map(|(_, filter)| filter.replace('#', "ping")));
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let topics = topics.iter().cycle().take_while(|_| !done.load(Relaxed));
            longest(topics, |topic| {
                assert_eq!(count(topic), 1, "a standing subscription was missed")
            })
        });
        let writer = longest(workload.subscriptions().skip(WATCHED), subscribe);
        done.store(true, Relaxed);
        [writer, reader.join().expect("every match was right")]
    })
}

fn load_a_trie(workload: &Workload) -> [Duration; 2] {
    let trie = Trie::new();
    let count = |topic: &str| {
        let mut count = 0;
        trie.for_each_match(name(topic), |_| count += 1);
        count
    };
    load(workload, |(subscriber, text)| _ = trie.insert(filter(text), subscriber), count)
}

fn load_a_router(workload: &Workload) -> [Duration; 2] {
    let (router, mut sessions) =
        (Router::new(), Vec::with_capacity(workload.subscriptions().len()));
    let subscribe = |(subscriber, text): (usize, &str)| {
        let session =
            router.open(&subscriber.to_string(), SessionOptions::new()).expect("there is room");
        let filter = SubscriptionFilter::new(text).expect("a workload's filters are valid");
        session.subscribe(filter, SubscriptionOptions::new()).expect("there is room");
        sessions.push(session);
    };
    let route = |topic: &str| {
        router.route(Message::new(name(topic), ""), |_, _| ()).map_or(0, |it| it.reached)
    };
    load(workload, subscribe, route)
}

pub(crate) fn measure(workloads: &[Workload], loads: u16) {
    println!(
        "| Subscriptions | Loading | A writer, ms | A reader, ms | An idle loop, ms |\n|---:|---|---:|---:|---:|"
    );
    for workload in workloads {
        for (what, load) in
            [("the trie", load_a_trie as fn(&Workload) -> _), ("the router", load_a_router)]
        {
            let rounds = Vec::from_iter((0..loads).map(|_| {
                let ([writer, reader], started) = (load(workload), Instant::now());
                let idle = longest(
                    std::iter::repeat(()).take_while(|()| started.elapsed().as_secs() < 1),
                    |()| (),
                );
                [writer, reader, idle].map(|pause| pause.as_secs_f64() * 1e3)
            }));
            let [writer, reader, idle] = [0, 1, 2].map(|side| {
                let pauses = rounds.iter().map(|round| round[side]);
                format!(
                    "{:.1} to {:.1}",
                    pauses.clone().fold(f64::MAX, f64::min),
                    pauses.fold(0.0, f64::max)
                )
            });
            println!(
                "| {} | {what} | {writer} | {reader} | {idle} |",
                workload.subscriptions().len()
            );
        }
    }
}
