//! Real threads record what they did and when, and the record is held to the promise afterwards.
//!
//! Each subscribe has an identifier of its own, so a copy says just which ones it came through.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use super::*;

const FILTERS: [&str; 7] = ["a/b", "a/c", "a/+", "a/#", "+/b", "+/+", "#"];
const TOPICS: [&str; 4] = ["a/b", "a/c", "a", "d/b"];
const PUBLISHERS: u64 = 3;
const CLIENTS: u64 = 3;
const EACH: u64 = 20_000;

/// From just before a call to just after, by a clock that every thread moves.
type During = Range<u64>;

#[derive(Default)]
struct Ticks(AtomicU64);

impl Ticks {
    fn time<T>(&self, call: impl FnOnce() -> T) -> (During, T) {
        let (start, result) = (self.0.fetch_add(1, SeqCst), call());
        (start..self.0.fetch_add(1, SeqCst), result)
    }
}

/// A subscribe with its identifier, or an unsubscribe.
type Change = (During, Option<u32>);

/// One session, from its opening until it stopped reading.
#[derive(Clone, Default)]
struct Life {
    changes: [Vec<Change>; FILTERS.len()],
    /// Each one's message, QoS and identifiers.
    copies: Vec<(u64, QoS, Vec<u32>)>,
    last_read: u64,
}

#[derive(Clone)]
struct History {
    /// By the message's number, which also gives its publisher.
    publishes: BTreeMap<u64, (During, &'static str)>,
    lives: Vec<Life>,
}

/// Tying one option to another shows a mix of old and new.
fn qos_of(id: u32) -> QoS {
    QoS::new((id % 3) as u8).unwrap()
}

fn publish_all(
    router: &Router<Number>,
    ticks: &Ticks,
    publisher: u64,
) -> Vec<(u64, (During, &'static str))> {
    let (mut handle, mut random, mut record) =
        (router.publisher(), fastrand::Rng::with_seed(publisher), Vec::new());
    let numbers = Vec::from_iter((0..EACH).map(|n| n * PUBLISHERS + publisher));
    for numbers in numbers.chunks(2) {
        let batch = [0, 1].map(|at| (numbers[at], TOPICS[random.usize(..TOPICS.len())]));
        let messages = batch.map(|(number, topic)| message(topic, number).qos(ExactlyOnce));
        let (during, ()) = ticks.time(|| match publisher {
            0 => messages.into_iter().for_each(|it| drop(router.publish(it).unwrap())),
            1 => messages.into_iter().for_each(|it| drop(handle.publish(it).unwrap())),
            _ => handle.publish_batch(messages, |_, result| drop(result.unwrap())),
        });
        record.extend(batch.map(|(number, topic)| (number, (during.clone(), topic))));
        if random.u8(..8) == 0 {
            thread::yield_now();
        }
    }
    record
}

fn live(router: &Router<Number>, ticks: &Ticks, client: u64, done: &AtomicBool) -> Vec<Life> {
    let (mut random, mut lives, id) =
        (fastrand::Rng::with_seed(client), Vec::new(), client.to_string());
    while !done.load(Relaxed) {
        let (mut session, mut life) =
            (router.open(&id, SessionOptions::new()).unwrap(), Life::default());
        // It reads only when told to, so a worker that misses a copy shows as a loss.
        let (mut workers, mut token, mut copies) = ([0; 2].map(|_| router.worker()), 0, Vec::new());
        let mut read =
            |worker: &mut Worker<Number>, session: &mut Session<Number>, token, credit| {
                if std::iter::from_fn(|| worker.try_ready()).any(|ready| ready == token) {
                    session.try_recv_batch(&mut copies, credit).unwrap();
                }
            };
        workers[0].add(&mut session, token).unwrap();
        for step in 0..random.u32(1..200) {
            let at = random.usize(..FILTERS.len());
            let (text, number) =
                (filter(FILTERS[at]), ticks.0.load(SeqCst) as u32 % (1 << 20) * 200 + step + 1);
            match random.u8(..12) {
                0..5 => {
                    let options = PLAIN.qos(qos_of(number)).id(SubscriptionId::new(number));
                    life.changes[at].push((
                        ticks.time(|| session.subscribe(text, options).unwrap()).0,
                        Some(number),
                    ));
                }
                5..8 => life.changes[at]
                    .push((ticks.time(|| session.unsubscribe(text).unwrap()).0, None)),
                turn @ (8 | 9) => {
                    if turn == 8 {
                        session = router.resume(&id, SessionOptions::new()).unwrap();
                    }
                    token += 1;
                    workers[token % 2].add(&mut session, token).unwrap();
                }
                10 => read(&mut workers[token % 2], &mut session, token, random.usize(1..8)),
                _ => thread::yield_now(),
            }
        }
        let (read, ()) =
            ticks.time(|| read(&mut workers[token % 2], &mut session, token, usize::MAX));
        let ids =
            |copy: &Delivery<Number>| copy.subscription_ids().iter().map(|id| id.get()).collect();
        life.copies = copies.iter().map(|copy| (copy.payload().0, copy.qos(), ids(copy))).collect();
        lives.push(Life { last_read: read.start, ..life });
    }
    lives
}

fn record() -> History {
    let (router, ticks, done) = (&Router::new(), &Ticks::default(), &AtomicBool::new(false));
    thread::scope(|scope| {
        let clients =
            Vec::from_iter((0..CLIENTS).map(|n| scope.spawn(move || live(router, ticks, n, done))));
        let publishers = Vec::from_iter(
            (0..PUBLISHERS).map(|n| scope.spawn(move || publish_all(router, ticks, n))),
        );
        let publishes = publishers.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        done.store(true, Relaxed);
        History {
            publishes,
            lives: clients.into_iter().flat_map(|thread| thread.join().unwrap()).collect(),
        }
    })
}

/// Each state that a subscription may have had at some moment of a publish.
fn states(changes: &[Change], publish: &During) -> Vec<Option<u32>> {
    let settled = changes.partition_point(|(during, _)| during.end < publish.start);
    let overlapping =
        changes[settled..].iter().take_while(|(during, _)| during.start < publish.end);
    let before = settled.checked_sub(1).and_then(|last| changes[last].1);
    std::iter::once(before).chain(overlapping.map(|&(_, id)| id)).collect()
}

/// Says how many copies were owed, or what is wrong.
fn check(History { publishes, lives }: &History) -> Result<usize, &'static str> {
    let by_start = BTreeMap::from_iter(
        publishes.iter().map(|(&number, (during, _))| ((during.start, number), number)),
    );
    let mut owed = 0;
    for life in lives {
        let (mut copies, mut latest) = (HashMap::new(), HashMap::new());
        for (number, qos, ids) in &life.copies {
            if copies.insert(*number, ids).is_some() {
                return Err("a message came twice");
            } else if latest.insert((number % PUBLISHERS, publishes[number].1), number)
                > Some(number)
            {
                return Err("a publisher's messages on a topic came out of order");
            } else if ids.iter().map(|&id| qos_of(id)).max() != Some(*qos) {
                return Err("a copy's QoS is not that of its subscriptions");
            }
        }
        let born = life
            .changes
            .iter()
            .flatten()
            .map(|(during, _)| during.start)
            .min()
            .unwrap_or(life.last_read);
        let meanwhile = by_start.range((born, 0)..(life.last_read, 0)).map(|(_, number)| number);
        for number in meanwhile.filter(|number| !copies.contains_key(number)).chain(copies.keys()) {
            let ((during, topic), ids) =
                (&publishes[number], copies.get(number).map_or(&[][..], |ids| ids));
            let mut explained = 0;
            for (text, changes) in FILTERS.iter().zip(&life.changes) {
                let states = if filter(text).filter().matches(name(topic)) {
                    states(changes, during)
                } else {
                    vec![None]
                };
                let found = ids.iter().filter(|&&id| states.contains(&Some(id))).count();
                let stood = !states.contains(&None);
                if stood && found != 1 && (during.end < life.last_read || !ids.is_empty()) {
                    return Err("a subscription that stood throughout was not visited once");
                }
                (explained, owed) = (explained + found, owed + usize::from(stood));
            }
            if explained != ids.len() {
                return Err("a copy came through a subscription that did not exist");
            }
        }
    }
    Ok(owed)
}

#[test]
fn a_history_of_many_threads_keeps_the_promise_and_a_forged_one_does_not() {
    // A busy machine may run the threads one after another, which shows nothing.
    let mut histories = std::iter::repeat_with(record).take(20);
    let history = histories
        .find(|history| check(history).unwrap() > 5000)
        .expect("the threads never overlapped");

    let forged = |forge: fn(&mut Life)| {
        let mut history = history.clone();
        history.lives.iter_mut().for_each(forge);
        check(&history).unwrap_err()
    };
    assert!(forged(|life| life.copies.clear()).contains("stood throughout"));
    assert!(forged(|life| life.copies.extend(life.copies.last().cloned())).contains("twice"));
    assert!(forged(|life| life.copies.reverse()).contains("out of order"));
    assert!(
        forged(|life| life.copies.iter_mut().for_each(|copy| copy.1 = AtMostOnce)).contains("QoS")
    );
    assert!(
        forged(|life| life.copies.iter_mut().for_each(|copy| copy.2.push(0)))
            .contains("did not exist")
    );
}
