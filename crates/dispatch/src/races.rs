//! The real router, trie included, under loom. `scripts/plant_bugs.py` shows that each model can fail.
//!
//! No model blocks. A task polls once, and if it had to wait, it must have been woken by the end.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use loom::thread::{self, JoinHandle};
use topicroute_topic::{SubscriptionFilter, TopicName};

use crate::*;

type Text = &'static str;
type World = Router<Text>;

const HOLDING: SessionOptions = SessionOptions::new().hold_until_settled(true);
const GROUP: &str = "$share/g/a";

/// Explores the schedules of a model's races with up to three preemptions.
fn explore(model: fn(&World, &Race)) {
    // Loom remembers only the last access to an atomic, so each side has to go first once.
    for is_swapped in [false, true] {
        let mut builder = loom::model::Builder::new();
        (builder.preemption_bound, builder.max_branches) = (Some(3), 100_000);
        builder.check(move || {
            let run = move || {
                let router = Router::builder().sample_one_in(0).build();
                model(&router, &Race { router: router.clone(), is_swapped });
            };
            spawn(run).join().unwrap();
        });
    }
}

/// Loom's usual stack is too small for a walk.
fn spawn<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 17).spawn(run).unwrap()
}

struct Race {
    router: World,
    is_swapped: bool,
}

impl Race {
    fn run<A: Send + 'static, B: Send + 'static>(
        &self,
        one: impl FnOnce(&World) -> A + Send + 'static,
        other: impl FnOnce(&World) -> B + Send + 'static,
    ) -> (A, B) {
        let router = self.router.clone();
        if self.is_swapped {
            let (one, other) = (spawn(move || one(&router)), other(&self.router));
            (one.join().unwrap(), other)
        } else {
            let other = spawn(move || other(&router));
            (one(&self.router), other.join().unwrap())
        }
    }
}

#[derive(Default)]
struct Task(AtomicBool);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Polls once. The task says later whether that finished, or it has been woken since.
fn poll<T>(poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Arc<Task> {
    let task = Arc::new(Task::default());
    if poll(&mut Context::from_waker(&Waker::from(Arc::clone(&task)))).is_ready() {
        task.wake_by_ref();
    }
    task
}

fn subscribe(session: &Session<Text>, filter: &str) -> Result<Subscribed, SubscribeError> {
    session.subscribe(
        SubscriptionFilter::new(filter).unwrap(),
        SubscriptionOptions::new().qos(QoS::AtLeastOnce),
    )
}

fn subscriber(router: &World, id: &str, filter: &str, options: SessionOptions) -> Session<Text> {
    let session = router.open(id, options).unwrap();
    subscribe(&session, filter).unwrap();
    session
}

fn message(payload: Text) -> Message<'static, Text> {
    Message::new(TopicName::new("a").unwrap(), payload).qos(QoS::AtLeastOnce)
}

fn publish(router: &World, payload: Text) -> Published {
    router.publish(message(payload)).unwrap()
}

fn retain(router: &World, payload: Text) {
    router.publish(message(payload).retain(true)).unwrap();
}

fn drain(session: &mut Session<Text>) -> Vec<Text> {
    std::iter::from_fn(|| session.try_recv().unwrap()).map(|copy| *copy.payload()).collect()
}

fn wait_for_a_copy(mut session: Session<Text>) -> (Arc<Task>, Session<Text>) {
    (poll(|context| session.poll_recv_batch(context, &mut Vec::new(), 1)), session)
}

#[test]
fn a_publish_wakes_a_receiver() {
    explore(|router, race| {
        let session = subscriber(router, "c", "a", HOLDING);
        let ((task, _session), _) =
            race.run(|_| wait_for_a_copy(session), |router| publish(router, "1"));
        assert!(task.0.load(Relaxed));
    });
}

#[test]
fn a_takeover_wakes_a_receiver() {
    explore(|router, race| {
        let session = subscriber(router, "c", "a", HOLDING);
        let ((task, _old), _new) =
            race.run(|_| wait_for_a_copy(session), |router| router.resume("c", HOLDING));
        assert!(task.0.load(Relaxed));
    });
}

#[test]
fn a_drain_wakes_a_pressed_publisher() {
    explore(|router, race| {
        let options = SessionOptions::new().max_inbox_messages(2).overflow(Overflow::Backpressure);
        let mut session = subscriber(router, "c", "a", options);
        publish(router, "1");
        let wait = |router: &World| {
            let mut pressure = publish(router, "2").backpressure?;
            Some((poll(|context| Pin::new(&mut pressure).poll(context)), pressure))
        };
        let (waiting, session) = race.run(wait, |_| (drain(&mut session), session).1);
        assert!(waiting.is_none_or(|(task, _)| task.0.load(Relaxed) && session.queued() == Ok(0)));
    });
}

#[test]
fn a_copy_is_settled_by_the_old_connection_or_comes_to_the_new() {
    explore(|router, race| {
        let mut old = subscriber(router, "c", "a", HOLDING);
        publish(router, "1");
        let settle = move |_: &World| {
            let copy = old.try_recv().ok().flatten();
            (copy.is_some_and(|copy| old.settle(copy.receipt().unwrap()) == Ok(true)), old)
        };
        let resume = |router: &World| {
            let mut new = router.resume("c", HOLDING).unwrap();
            (drain(&mut new).len(), new)
        };
        let ((is_settled, _old), (received, _new)) = race.run(settle, resume);
        assert_eq!(usize::from(is_settled) + received, 1);
    });
}

#[test]
fn a_clean_start_keeps_nothing_that_the_old_connection_subscribes() {
    explore(|router, race| {
        let old = router.open("c", HOLDING).unwrap();
        let _both = race.run(|_| (subscribe(&old, "a"), old), |router| router.open("c", HOLDING));
        assert_eq!(publish(router, "1").matches, 0);
    });
}

#[test]
fn a_slots_next_session_gets_nothing_of_its_last() {
    explore(|router, race| {
        let old = subscriber(router, "c", "a", HOLDING);
        let replace = |router: &World| {
            old.end();
            router.open("d", HOLDING).unwrap()
        };
        let (mut new, _) = race.run(replace, |router| publish(router, "1"));
        assert_eq!((drain(&mut new), router.stats().queued), (vec![], 0));
    });
}

#[test]
fn a_groups_copy_outlives_the_member_that_ends() {
    explore(|router, race| {
        let (leaver, mut stayer) =
            (subscriber(router, "c", GROUP, HOLDING), subscriber(router, "d", GROUP, HOLDING));
        race.run(|_| leaver.end(), |router| ["1", "2"].map(|payload| publish(router, payload)));
        assert_eq!(drain(&mut stayer).len(), 2);
    });
}

/// The first member has a copy in hand, and the second has joined since.
fn members(router: &World) -> (Session<Text>, Delivery<Text>, Session<Text>) {
    let mut holder = subscriber(router, "c", GROUP, HOLDING);
    publish(router, "1");
    let copy = holder.try_recv().unwrap().unwrap();
    (holder, copy, subscriber(router, "d", GROUP, HOLDING))
}

#[test]
fn a_copy_is_handed_back_or_redelivered_and_not_both() {
    explore(|router, race| {
        let (_old, copy, mut other) = members(router);
        let resume = |router: &World| {
            let mut new = router.resume("c", HOLDING).unwrap();
            (drain(&mut new).len(), new)
        };
        let (_, (redelivered, _new)) = race.run(|router| router.hand_back(copy).is_ok(), resume);
        assert_eq!(redelivered + drain(&mut other).len(), 1);
    });
}

#[test]
fn a_copy_is_handed_back_or_passed_on_and_not_both() {
    explore(|router, race| {
        let (holder, copy, mut other) = members(router);
        race.run(|router| router.hand_back(copy).is_ok(), |_| holder.end());
        assert_eq!(drain(&mut other), ["1"]);
    });
}

/// Subscribes and reads while `"new"` is retained, and gives all that comes.
fn subscribe_during_a_retain(router: &World, race: &Race) -> Vec<Text> {
    let mut session = router.open("c", SessionOptions::new()).unwrap();
    let read =
        |_: &World| (subscribe(&session, "a").map(|_| drain(&mut session)).unwrap(), session);
    let ((early, mut session), ()) = race.run(read, |router| retain(router, "new"));
    [early, drain(&mut session)].concat()
}

#[test]
fn a_first_retained_value_is_replayed_or_live() {
    explore(|router, race| assert_eq!(subscribe_during_a_retain(router, race), ["new"]));
}

#[test]
fn a_replaced_retained_value_comes_once_and_last() {
    explore(|router, race| {
        retain(router, "old");
        let received = subscribe_during_a_retain(router, race);
        assert!(matches!(received[..], ["new"] | ["old", "new"]), "{received:?}");
    });
}

#[test]
fn two_retained_publishes_arrive_in_the_order_that_they_are_stored() {
    explore(|router, race| {
        let mut session = subscriber(router, "c", "a", SessionOptions::new());
        race.run(|router| retain(router, "1"), |router| retain(router, "2"));
        let stored = router.export_retained().next().unwrap().payload;
        assert_eq!(drain(&mut session)[1], stored);
    });
}
