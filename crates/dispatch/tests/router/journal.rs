//! The journal, on a map in place of a disk.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use crate::*;

impl Portable for Number {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.0.to_be_bytes());
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(Self(u64::from_be_bytes(bytes.try_into().ok()?)))
    }

    fn empty() -> Self {
        Self(EMPTY)
    }
}

type Records = BTreeMap<Vec<u8>, Vec<u8>>;

struct Durable {
    router: Router<Number>,
    journal: Journal<Number>,
    recovered: Recovered,
    disk: Records,
}

impl Durable {
    fn new(builder: RouterBuilder<Number>) -> Self {
        Self::recover(builder, &Records::new()).unwrap()
    }

    fn recover(builder: RouterBuilder<Number>, disk: &Records) -> Result<Self, RecoveryError> {
        let router = builder.build();
        let (journal, recovered) = router.recover(disk.iter().map(Ok::<_, Infallible>))?;
        Ok(Self { router, journal, recovered, disk: disk.clone() })
    }

    /// Gives the bytes written.
    fn commit(&mut self) -> usize {
        let Some(commit) = self.journal.next_commit(Duration::ZERO) else { return 0 };
        let mut bytes = 0;
        for (key, value) in commit.changes() {
            bytes += key.len() + value.map_or(0, <[u8]>::len);
            match value {
                Some(value) => self.disk.insert(key.to_vec(), value.to_vec()),
                None => self.disk.remove(key),
            };
        }
        commit.confirm();
        bytes
    }

    fn restart(&mut self, builder: RouterBuilder<Number>) -> Self {
        self.commit();
        Self::recover(builder, &self.disk).unwrap()
    }
}

const LASTING: SessionOptions = HOLDING.session_expiry(Duration::from_secs(100));

fn outcome(mut confirmation: Confirmation) -> Option<bool> {
    confirmation.blocking_wait(Duration::ZERO).map(|outcome| outcome.is_ok())
}

/// All that the journal promises to keep.
fn lasting_state(
    router: &Router<Number>,
) -> (Vec<SavedSession<Number>>, Vec<SavedMessage<Number>>) {
    let mut sessions =
        Vec::from_iter(router.export_sessions().filter(|it| it.client_id != "clean"));
    sessions.sort_by_key(|session| session.client_id.clone());
    for session in &mut sessions {
        let waiting = Vec::from_iter(session.copies.iter().filter(|copy| copy.receipt.is_none()));
        for replay in &mut session.replays {
            let ahead = &waiting[..replay.copies_ahead];
            replay.copies_ahead = ahead.iter().filter(|copy| copy.qos != AtMostOnce).count();
        }
        // One that has nothing left to find does not start again.
        session.replays.retain(|replay| router.retained(replay.filter.filter()).next().is_some());
        session.copies.retain(|copy| copy.qos != AtMostOnce);
        session.next_receipt = Receipt::new(0).unwrap();
    }
    (sessions, router.export_retained().collect())
}

const IDS: [&str; 5] = ["a", "b", "c", "d", "clean"];
const TOPICS: [&str; 4] = ["x/1", "x/2", "x/3", "y"];
const FILTERS: [&str; 6] = ["x/#", "x/+", "#", "y", "$share/g/x/#", "$share/h/#"];

struct History {
    dice: fastrand::Rng,
    clock: TestClock,
    is_forbidden: Arc<AtomicBool>,
    handles: BTreeMap<&'static str, (Session<Number>, Vec<Delivery<Number>>)>,
    records: Records,
}

impl History {
    fn builder(&self) -> RouterBuilder<Number> {
        let (reads, subscribes) = (self.is_forbidden.clone(), self.is_forbidden.clone());
        (self.clock.builder())
            .authorize_delivery(move |copy| !(reads.load(Relaxed) && copy.topic.as_str() == "x/1"))
            .authorize_subscribe(move |it| !(subscribes.load(Relaxed) && it.filter.as_str() == "#"))
    }

    fn step(&mut self, router: &Router<Number>, number: u64) {
        let dice = &mut self.dice;
        let (id, text) = (dice.choice(IDS).unwrap(), dice.choice(FILTERS).unwrap());
        let qos = dice.choice([AtMostOnce, AtLeastOnce, AtLeastOnce, ExactlyOnce]).unwrap();
        match (dice.u8(..32), self.handles.get_mut(id)) {
            (0..=9, _) => {
                let payload = if dice.u8(..8) == 0 { EMPTY } else { number };
                let message = message(dice.choice(TOPICS).unwrap(), payload).qos(qos).sender(id);
                let lifetime = (dice.u8(..4) == 0).then(|| seconds(dice.u64(1..60)));
                router.publish(message.retain(dice.bool()).expires_in(lifetime)).unwrap();
            }
            (10, _) => {
                self.clock.advance(dice.u64(..40));
                router.maintain();
            }
            (11, _) => _ = router.end(id),
            (12, _) => {
                self.is_forbidden.store(true, Relaxed);
                router.reauthorize(id);
                self.is_forbidden.store(false, Relaxed);
            }
            (13, _) if dice.bool() => {
                router.put_record(text.as_bytes(), &number.to_be_bytes());
                self.records.insert(text.into(), number.to_be_bytes().into());
            }
            (13, _) => {
                router.delete_record(text.as_bytes());
                self.records.remove(text.as_bytes());
            }
            (14 | 15, _) | (_, None) => {
                use Overflow::*;
                let policy = dice.choice([Reliable, DropNewest, DropOldest, KeepLatest]).unwrap();
                let options = inbox_of(dice.usize(1..12), policy)
                    .hold_until_settled(dice.u8(..4) > 0)
                    .finish_replays(dice.bool())
                    .principal((dice.u8(..12) > 0).then_some("ann"))
                    .session_expiry(seconds(if id == "clean" { 0 } else { 100 }));
                let open = if dice.u8(..8) == 0 { Router::open } else { Router::resume };
                self.handles.insert(id, (open(router, id, options).unwrap(), Vec::new()));
            }
            (16 | 17, _) => _ = self.handles.remove(id),
            (18..=21, Some((session, _))) => {
                let options = PLAIN.qos(qos).id(SubscriptionId::new(dice.u32(..4)));
                let options = options.no_local(dice.bool()).retain_as_published(dice.bool());
                _ = session.subscribe(filter(text), options);
            }
            (22, Some((session, _))) => _ = session.unsubscribe(filter(text)),
            (23..=26, Some((session, got))) => _ = session.try_recv_batch(got, dice.usize(1..4)),
            (action, Some((session, got))) => {
                let Some(copy) = dice.choice(0..got.len()).map(|it| got.remove(it)) else { return };
                match action {
                    27 => _ = router.hand_back(copy),
                    28 => _ = session.discard(copy),
                    _ => _ = copy.receipt().map(|receipt| session.settle(receipt)),
                }
            }
        }
    }
}

#[test]
fn every_prefix_of_the_journal_gives_the_router_as_it_then_was() {
    let mut seen = BTreeSet::new();
    for seed in 0..60 {
        let (clock, dice) = (TestClock::new(), fastrand::Rng::with_seed(seed));
        let (is_forbidden, handles, records) = Default::default();
        let mut history = History { dice, clock, is_forbidden, handles, records };
        let mut live = Durable::new(history.builder());
        for number in 0..300 {
            history.step(&live.router, number);
            if history.dice.u8(..3) == 0 {
                continue;
            }
            let (again, wanted) = (live.restart(history.builder()), lasting_state(&live.router));
            assert_eq!(lasting_state(&again.router), wanted, "seed {seed}, step {number}");
            assert_eq!(Records::from_iter(again.recovered.records.clone()), history.records);
            assert_balanced(&again.router);
            for session in &wanted.0 {
                let copies = session.copies.iter();
                seen.extend(copies.map(|it| {
                    (it.receipt.is_some(), it.group.is_some(), session.replays.is_empty())
                }));
            }
            if history.dice.u8(..30) == 0 {
                history.handles.clear();
                live = again;
            }
        }
        IDS.into_iter().for_each(|id| _ = live.router.end(id));
        TOPICS.into_iter().for_each(|topic| retain(&live.router, topic, EMPTY));
        live.commit();
        assert_eq!(live.disk.len(), 1 + history.records.len(), "seed {seed}: {:?}", live.disk);
    }
    assert_eq!(seen.len(), 8);
}

#[test]
fn no_commit_splits_a_publish_or_what_is_done_together() {
    let mut live = Durable::new(Router::builder());
    let router = live.router.clone();
    ["a", "b", "c"].into_iter().for_each(|id| drop(reliable(&router, id, "t", LASTING)));
    thread::scope(|scope| {
        let publishers = [0, 1000, 2000].map(|first| {
            let router = &router;
            scope.spawn(move || {
                for number in first..first + 200_u64 {
                    router.together(|| {
                        send(router, "t", [number], AtLeastOnce);
                        thread::yield_now();
                        router.put_record(&number.to_be_bytes(), b"");
                    });
                    if number % 10 == 0 {
                        assert_eq!(router.confirmation().blocking_wait(PATIENCE), Some(Ok(())));
                    }
                }
            })
        });
        while publishers.iter().any(|it| !it.is_finished()) {
            let again = live.restart(Router::builder());
            assert_eq!(again.router.stats().queued, 3 * again.recovered.records.len());
        }
    });
    assert_eq!(live.restart(Router::builder()).router.stats().queued, 1800);
}

#[test]
fn a_confirmation_waits_for_the_commit_that_has_its_change() {
    assert_eq!(outcome(Router::<Number>::new().confirmation()), Some(true));
    let Durable { router, mut journal, .. } = Durable::new(Router::builder());
    let _clean = reliable(&router, "clean", "t", HOLDING);
    send(&router, "t", [1], AtLeastOnce);
    assert_eq!(outcome(router.confirmation()), Some(true));

    retain(&router, "t", 2);
    let (mut first, commit) = (router.confirmation(), journal.next_commit(Duration::ZERO).unwrap());
    retain(&router, "t", 3);
    let mut second = router.confirmation();
    assert_eq!(first.blocking_wait(Duration::ZERO), None);
    commit.confirm();
    assert_eq!((outcome(first), second.blocking_wait(Duration::ZERO)), (Some(true), None));

    drop(journal.next_commit(Duration::ZERO));
    assert_eq!([outcome(second), outcome(router.confirmation())], [Some(false); 2]);
    retain(&router, "t", 4);
    assert!(journal.next_commit(Duration::ZERO).is_none());
    let stats = router.stats();
    assert_eq!((stats.has_journal_failed, stats.journal_backlog_bytes), (true, 0));
}

#[test]
fn a_writer_that_never_answers_fails_the_journal_but_a_frozen_process_does_not() {
    let clock = TestClock::new();
    let live = Durable::new(clock.builder());
    retain(&live.router, "t", 1);
    let after = |looks, interval| {
        for _ in 0..looks {
            live.router.maintain();
            clock.advance(interval);
        }
        outcome(live.router.confirmation())
    };
    assert_eq!([after(2, 3600), after(45, 1), after(10, 1)], [None, None, Some(false)]);
}

#[test]
fn a_slow_writer_slows_publishers_and_then_has_them_refused() {
    let mut live = Durable::new(Router::builder().memory_budget(16 << 20));
    let mut session = reliable(&live.router, "a", "t", SessionOptions::new().detach_on_drop(true));
    let (mut free, mut pressed) = (0, Vec::new());
    let refusal = loop {
        match live.router.publish(message("t", 1).qos(AtLeastOnce)) {
            Ok(Published { backpressure: None, .. }) => free += 1,
            Ok(published) => pressed.extend(published.backpressure),
            Err(refusal) => break refusal,
        }
        assert_eq!(numbers(&mut session), [1]);
    };
    assert!(free > 100 && pressed.len() > 2 * free, "{free}, {}", pressed.len());
    assert!((1 << 20..(1 << 20) + 2000).contains(&live.router.stats().journal_backlog_bytes));
    assert!(live.router.publish(message("r", 1).retain(true)).is_err());
    assert_eq!(live.router.publish(message("t", 2)).unwrap().reached, 1);
    drop(reliable(&live.router, "b", "other", LASTING));

    pressed.extend(refusal.backpressure());
    assert!(!pressed.iter_mut().any(|wait| wait.blocking_wait(Duration::ZERO)));
    assert!(live.commit() < 200, "what came and went is never written");
    assert!(pressed.iter_mut().all(|wait| wait.blocking_wait(Duration::ZERO)));
    send(&live.router, "t", [3], AtLeastOnce);

    let refused = (0..100_000).find_map(|_| session.subscribe(filter("t"), PLAIN).err());
    assert_eq!(refused, Some(SubscribeError::OverBudget));
    assert!(matches!(live.router.open("c", LASTING), Err(OpenError::OverBudget { .. })));
}

#[test]
fn a_wide_message_is_recorded_once_and_shared_again() {
    let mut live = Durable::new(Router::builder());
    (0..1000).for_each(|n| drop(reliable(&live.router, &n.to_string(), "t", LASTING)));
    live.commit();
    let before = live.disk.len();
    send(&live.router, "t", [LARGE], AtLeastOnce);
    assert!(live.commit() < 10_000);
    assert_eq!(live.disk.len(), before + 1001);
    let stats = live.restart(Router::builder()).router.stats();
    assert!(stats.queued == 1000 && stats.queued_bytes < 2 * LARGE as usize);
}

#[test]
fn a_session_enters_the_journal_with_all_it_has_once_it_would_last() {
    let mut live = Durable::new(Router::builder());
    let mut sessions =
        ["detaches", "gains expiry", "ends"].map(|id| reliable(&live.router, id, "t", HOLDING));
    send(&live.router, "t", [1, 2], ExactlyOnce);
    let receipt = sessions.each_mut().map(|session| next(session).receipt())[0];
    live.router.publish(message("$SYS/load", 1).retain(true).by_broker()).unwrap();
    live.commit();
    assert_eq!(live.disk.len(), 1);

    let [detaches, gains_expiry, _ends] = sessions;
    detaches.detach().unwrap();
    gains_expiry.set_expiry(seconds(10)).unwrap();
    let router = live.restart(Router::builder()).router;
    assert_eq!(router.stats().sessions, 2);
    for id in ["detaches", "gains expiry"] {
        let mut session = router.resume(id, HOLDING).unwrap();
        send(&router, "t", [3], AtMostOnce);
        let (held, waiting) = (next(&mut session), next(&mut session));
        assert_eq!((held.payload().0, held.receipt(), held.is_redelivery()), (1, receipt, true));
        assert!(waiting.receipt() > receipt && !waiting.is_redelivery());
        assert_eq!((waiting.payload().0, next(&mut session).payload().0), (2, 3));
    }
}

#[test]
fn expiry_runs_on_through_the_downtime_and_through_a_second_crash() {
    let clock = TestClock::new();
    let mut live = Durable::new(clock.builder());
    drop(reliable(&live.router, "left", "t", LASTING));
    let _attached = reliable(&live.router, "attached", "t", LASTING);
    live.router
        .publish(message("t", 1).qos(AtLeastOnce).retain(true).expires_in(seconds(120)))
        .unwrap();
    live.commit();
    clock.advance(50);
    assert!(live.commit() > 0, "a heartbeat");
    let stopped_at = clock.wall() + seconds(1);

    let mut census = |downtime| {
        clock.advance(downtime);
        live = Durable::recover(clock.builder(), &live.disk).unwrap();
        live.router.maintain();
        live.commit();
        let RouterStats { sessions, queued, retained, .. } = live.router.stats();
        ([sessions, queued, retained], live.recovered.stopped_at)
    };
    assert_eq!(census(49), ([2, 2, 1], stopped_at));
    assert_eq!([1, 21, 29, 1].map(|it| census(it).0), [[1, 1, 1], [1, 0, 0], [1, 0, 0], [0, 0, 0]]);
    assert_eq!(live.disk.len(), 1);
}

#[test]
fn the_copies_that_an_ended_member_had_yet_to_pass_on_reach_its_group() {
    let mut live = Durable::new(Router::builder());
    drop(reliable(&live.router, "ended", "$share/g/t", LASTING));
    send(&live.router, "t", [1, 2], AtLeastOnce);
    drop(reliable(&live.router, "other", "$share/g/t", LASTING));
    live.commit();
    live.disk.retain(|key, _| !key.starts_with(&[3, 0, 0]) && !key.starts_with(&[3, 0, 1]));
    let router = live.restart(Router::builder()).restart(Router::builder()).router;
    assert_eq!(numbers(&mut router.resume("other", LASTING).unwrap()), [1, 2]);
    assert_balanced(&router);
}

#[test]
fn a_full_budget_comes_back_whole_and_a_smaller_one_is_refused() {
    let budget = |mib: usize| Router::builder().memory_budget(mib << 20);
    let mut live = Durable::new(budget(8));
    (0..20).for_each(|n| drop(reliable(&live.router, &n.to_string(), &format!("t/{n}"), LASTING)));
    (0..100).for_each(|n| retain(&live.router, &format!("r/{n}"), n));
    for number in 0..60_000 {
        send(&live.router, &format!("t/{}", number % 20), [number], AtLeastOnce);
        if live.router.stats().journal_backlog_bytes > 50_000 {
            live.commit();
        }
    }
    assert!(live.router.stats().dropped_for(DropReason::MemoryBudget) > 0);
    let mut again = live.restart(budget(8));
    again.commit();
    again.router.maintain();
    assert_eq!(again.router.stats().queued, live.router.stats().queued);

    for (builder, limit) in [
        (budget(6), "budget of 6291456 bytes"),
        (budget(1), "budget of 1048576 bytes"),
        (budget(8).max_sessions(19), "19 sessions"),
        (budget(8).max_retained_messages(99), "99 retained messages"),
    ] {
        let error = Durable::recover(builder, &live.disk).err().unwrap();
        assert!(
            matches!(error, RecoveryError::DoesNotFit { .. }) && error.to_string().contains(limit),
            "{error}"
        );
    }
}

#[test]
fn records_that_no_journal_left_are_refused_by_name() {
    let mut live = Durable::new(Router::builder());
    drop(reliable(&live.router, "a", "t", LASTING));
    send(&live.router, "t", [1], AtLeastOnce);
    live.commit();
    let refusal = |key: &[u8], value: Option<&[u8]>| {
        let mut disk = live.disk.clone();
        assert!(disk.remove(key).is_some() || value.is_some());
        disk.extend(value.map(|value| (key.to_vec(), value.to_vec())));
        Durable::recover(Router::builder(), &disk).err().unwrap().to_string()
    };
    for (key, value, cause) in [
        (&[0][..], None, "no header"),
        (&[0], Some(&[2, 9, 9, 9][..]), "format 2"),
        (&[1, 0], None, "its message is missing"),
        (&[1, 0], Some(&[1, 0, 2, b'#']), r"key \x01\x00: the value is malformed"),
        (&[3, 0, 0], None, "its session is missing"),
        (&[3, 0, 3, 0], None, "nothing refers to it"),
        (&[3, 1, 0], Some(&live.disk[&[3, 0, 0][..]]), "another session has its client id"),
        (&[9], Some(&[]), "the key is malformed"),
    ] {
        assert!(refusal(key, value).contains(cause), "{}", refusal(key, value));
    }
    let router = Router::<Number>::new();
    let unsorted = live.disk.iter().chain(&live.disk).map(Ok::<_, Infallible>);
    assert!(router.recover(unsorted).unwrap_err().to_string().contains("out of order"));
    assert_eq!(router.open("b", LASTING).err(), Some(OpenError::ShutDown));
    let cut_short = [Err::<(&[u8], &[u8]), _>("no such table")];
    assert!(matches!(live.router.recover(cut_short), Err(RecoveryError::InUse)));
    assert!(matches!(Router::<Number>::new().recover(cut_short), Err(RecoveryError::Read(_))));
}

#[test]
fn names_beyond_the_default_limits_come_back() {
    let (clock, deep) = (TestClock::new(), ["a"; 200].join("/"));
    let mut live = Durable::new(clock.builder());
    let mut session = live.router.open("a", LASTING).unwrap();
    let publish = |text: &str| {
        let message =
            Message::new(TopicName::new_within(text, Limits::PROTOCOL).unwrap(), Number(1));
        live.router.publish(message.qos(AtLeastOnce).retain(true)).unwrap();
    };
    [&deep, &format!("{deep}/b")].into_iter().for_each(|text| publish(text));
    for text in [format!("{deep}/#"), format!("$share/g/{deep}/c")] {
        let filter = SubscriptionFilter::new_within(&text, Limits::PROTOCOL).unwrap();
        session.subscribe(filter, PLAIN.qos(AtLeastOnce)).unwrap();
    }
    next(&mut session);
    publish(&format!("{deep}/c"));
    let again = live.restart(clock.builder());
    assert_eq!(lasting_state(&again.router), lasting_state(&live.router));
}

#[test]
fn a_router_that_is_full_of_subscriptions_comes_back() {
    for mib in [2, 3, 5, 8] {
        let budget = || Router::builder().memory_budget(mib << 20);
        let mut live = Durable::new(budget());
        let sessions = ["a", "b"].map(|id| live.router.open(id, LASTING).unwrap());
        for number in 0.. {
            if number % 100 == 0 {
                live.commit();
            }
            let text = format!("site/{number}/+/a-level-that-is-long-{number}");
            if sessions[0].subscribe(filter(&text), PLAIN).is_err() {
                break;
            }
        }
        let subscriptions = live.router.stats().subscriptions;
        assert!(subscriptions > 1000);
        assert_eq!(live.restart(budget()).router.stats().subscriptions, subscriptions);
        let smaller = Durable::recover(Router::builder().memory_budget(mib << 19), &live.disk);
        assert!(matches!(smaller, Err(RecoveryError::DoesNotFit { .. })));
    }
}

#[test]
fn wills_that_wait_for_the_writer_keep_more_clients_out() {
    let mut live = Durable::new(Router::builder().memory_budget(16 << 20));
    let connect = |router: &Router<Number>| {
        router.open("a", HOLDING).map(|_| router.put_record(b"will", &[0; 100_000])).is_ok()
    };
    assert_eq!((0..100).take_while(|_| connect(&live.router)).count(), 11);
    live.commit();
    assert!(connect(&live.router));
}
