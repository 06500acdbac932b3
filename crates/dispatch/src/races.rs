//! The real router, trie included, under loom. `scripts/plant_bugs.py` shows that each model can fail.
//!
//! No model blocks. A task polls once, and if it had to wait, it must have been woken by the end.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use loom::thread::{self, JoinHandle};
use topicroute_topic::{SubscriptionFilter, TopicName};

use crate::*;

type Text = &'static str;
type World = Router<Text>;

const HOLDING: SessionOptions = SessionOptions::new().hold_until_settled(true);
const GROUP: &str = "$share/g/a";
/// Two copies put it behind.
const SMALL: SessionOptions = SessionOptions::new().max_inbox_messages(2);
const SMALL_BUDGET: usize = 64 << 10;

/// Explores the schedules of a model's races with up to three preemptions.
fn explore(model: fn(&World, &Race)) {
    explore_within(1 << 30, model);
}

fn explore_within(budget: usize, model: fn(&World, &Race)) {
    // Loom remembers only the last access to an atomic, so each side has to go first once.
    for is_swapped in [false, true] {
        let mut builder = loom::model::Builder::new();
        (builder.preemption_bound, builder.max_branches) = (Some(3), 100_000);
        builder.check(move || {
            let run = move || {
                let (start, clock) = (Instant::now(), Arc::new(Seconds::default()));
                let seconds = Arc::clone(&clock);
                let now = move || start + Duration::from_secs(seconds.0.load(Relaxed));
                let router =
                    Router::builder().sample_one_in(0).memory_budget(budget).clock(now).build();
                model(&router, &Race { router: router.clone(), clock, is_swapped });
            };
            spawn(run).join().unwrap();
        });
    }
}

/// Loom's usual stack is too small for a walk.
fn spawn<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 17).spawn(run).unwrap()
}

/// The router's clock, which moves only when a model says so.
#[derive(Default)]
struct Seconds(AtomicU64);

impl Seconds {
    fn pass(&self, seconds: u64) {
        self.0.fetch_add(seconds, Relaxed);
    }
}

struct Race {
    router: World,
    clock: Arc<Seconds>,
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

/// A task that has polled its backpressure once, if it has any.
struct Waiting(Option<(Arc<Task>, Backpressure)>);

impl Waiting {
    fn on(pressure: Option<Backpressure>) -> Self {
        Self(pressure.map(|mut it| (poll(|context| Pin::new(&mut it).poll(context)), it)))
    }

    fn may_go_on(&self) -> bool {
        self.0.as_ref().is_none_or(|(task, _)| task.0.load(Relaxed))
    }
}

fn publish_and_wait(router: &World) -> Waiting {
    Waiting::on(publish(router, "2").backpressure)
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

/// A session on a worker of its own, whose token is 1.
fn on_a_worker(router: &World) -> (Session<Text>, Worker<Text>) {
    let (mut session, worker) = (subscriber(router, "c", "a", HOLDING), router.worker());
    worker.add(&mut session, 1).unwrap();
    (session, worker)
}

fn wait_for_a_session(mut worker: Worker<Text>) -> (Arc<Task>, Worker<Text>) {
    (poll(|context| worker.poll_ready(context)), worker)
}

#[test]
fn a_publish_wakes_a_worker() {
    explore(|router, race| {
        let (_session, worker) = on_a_worker(router);
        let ((task, _worker), _) =
            race.run(|_| wait_for_a_session(worker), |router| publish(router, "1"));
        assert!(task.0.load(Relaxed));
    });
}

#[test]
fn a_takeover_wakes_a_worker() {
    explore(|router, race| {
        let (_old, worker) = on_a_worker(router);
        let ((task, _worker), _new) =
            race.run(|_| wait_for_a_session(worker), |router| router.resume("c", HOLDING));
        assert!(task.0.load(Relaxed));
    });
}

#[test]
fn a_copy_that_comes_while_its_session_moves_is_yielded_by_the_new_worker() {
    explore(|router, race| {
        let ((mut session, mut old), new) = (on_a_worker(router), router.worker());
        let join = move |_: &World| (new.add(&mut session, 2), new, session);
        let ((_, mut new, _session), _) = race.run(join, |router| publish(router, "1"));
        assert_eq!((old.try_ready(), new.try_ready()), (None, Some(2)));
    });
}

#[test]
fn a_copy_that_comes_while_its_session_leaves_is_not_yielded() {
    explore(|router, race| {
        let (mut session, worker) = on_a_worker(router);
        let leave = move |_: &World| (worker.remove(&mut session), worker, session);
        let ((_, mut worker, mut session), _) = race.run(leave, |router| publish(router, "1"));
        assert_eq!((worker.try_ready(), drain(&mut session)), (None, vec!["1"]));
    });
}

#[test]
fn a_copy_that_comes_during_a_turn_is_received_or_has_another() {
    explore(|router, race| {
        let (mut session, mut worker) = on_a_worker(router);
        publish(router, "1");
        assert_eq!(worker.try_ready(), Some(1));
        let turn = move |_: &World| (session.try_recv_batch(&mut Vec::new(), 9), session);
        let ((received, _session), _) = race.run(turn, |router| publish(router, "2"));
        assert!(received == Ok(2) || worker.try_ready() == Some(1));
    });
}

#[test]
fn a_drain_wakes_a_slowed_publisher() {
    explore(|router, race| {
        let mut session = subscriber(router, "c", "a", SMALL);
        publish(router, "1");
        let (waiting, _session) = race.run(publish_and_wait, |_| (drain(&mut session), session));
        assert!(waiting.may_go_on());
    });
}

#[test]
fn a_members_drain_wakes_its_groups_publisher() {
    explore(|router, race| {
        let mut session = subscriber(router, "c", GROUP, SMALL);
        publish(router, "1");
        let (waiting, _session) = race.run(publish_and_wait, |_| (drain(&mut session), session));
        assert!(waiting.may_go_on());
    });
}

#[test]
fn a_detach_wakes_a_slowed_publisher() {
    explore(|router, race| {
        let session = subscriber(router, "c", "a", SMALL);
        publish(router, "1");
        assert!(race.run(publish_and_wait, |_| session.detach()).0.may_go_on());
    });
}

#[test]
fn a_stall_is_found_though_its_wait_began_during_a_review() {
    explore(|router, race| {
        let mut session = subscriber(router, "c", "a", SMALL);
        // An earlier wait leaves the inbox on the list, for the review to take off.
        publish(router, "1");
        publish(router, "1");
        drain(&mut session);
        publish(router, "1");
        let (waiting, ()) = race.run(publish_and_wait, World::maintain);
        assert!(!waiting.may_go_on());
        race.clock.pass(1);
        router.maintain();
        assert!(waiting.may_go_on());
    });
}

#[test]
fn a_drain_wakes_a_refused_publisher() {
    fn publish_large(router: &World) -> Option<Backpressure> {
        let payload = str::from_utf8(&[b'x'; SMALL_BUDGET / 2]).unwrap();
        router.publish(message(payload)).err()?.backpressure()
    }
    explore_within(SMALL_BUDGET, |router, race| {
        let mut session = subscriber(router, "c", "a", SessionOptions::new());
        // The first poll reviews the budget, which would hide a lost wake-up. Later ones do not.
        drop(Waiting::on((0..3).find_map(|_| publish_large(router))));
        assert!(publish_large(router).is_some());
        let wait = |router: &World| Waiting::on(publish_large(router));
        let (waiting, _session) = race.run(wait, |_| (drain(&mut session), session));
        assert!(waiting.may_go_on());
    });
}

#[test]
fn a_freed_buffer_wakes_a_refused_one() {
    explore_within(SMALL_BUDGET, |router, race| {
        let first = router.reserve_buffer(SMALL_BUDGET / 4).unwrap();
        let wait = |router: &World| {
            Waiting::on(router.reserve_buffer(1).err().map(|error| error.backpressure()))
        };
        assert!(race.run(wait, |_| drop(first)).0.may_go_on());
    });
}

#[test]
fn a_publish_is_refused_by_a_shutdown_or_is_in_the_export() {
    explore(|router, race| {
        let _session = subscriber(router, "c", "a", HOLDING.detach_on_drop(true));
        let export = |router: &World| {
            router.shut_down();
            router.export_session("c").unwrap().copies.len()
        };
        let (is_accepted, copies) = race.run(|router| router.publish(message("1")).is_ok(), export);
        assert!(!is_accepted || copies == 1);
    });
}

#[test]
fn a_session_expires_or_is_resumed_and_not_both() {
    const LASTING: SessionOptions = HOLDING.session_expiry(Duration::from_secs(1));
    explore(|router, race| {
        drop(router.open("c", LASTING).unwrap());
        let clock = Arc::clone(&race.clock);
        let expire = move |router: &World| {
            clock.pass(1);
            router.maintain();
        };
        let (session, ()) = race.run(|router| router.resume("c", LASTING).unwrap(), expire);
        assert_eq!(session.queued(), Ok(0));
        assert_eq!(router.stats().sessions_expired, u64::from(!session.is_resumed()));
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
