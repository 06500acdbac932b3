//! Random operations on the router and on a naive model of it, which must agree after each.
//!
//! A small inbox never has both a replay and a live retained copy, which it would keep outside its
//! limit. That has a test of its own, as stalls and the budget have.

mod naive;

use std::collections::BTreeMap;

use proptest::prelude::{Just, Strategy as _, any, prop_oneof, proptest};
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use self::naive::{Model, Note, Seen};
use super::*;

const TOPICS: &[&str] = &["a", "a/b", "a/", "a/b/c", "b"];
const PLAIN_FILTERS: &[&str] = &["a", "a/+", "a/#", "#", "+/b", "a/b/c"];

/// Which member is tried when the first choice is full is the router's own affair, and so is the
/// order of two groups' copies. So the members have room for everything, and no topic has two groups.
const GROUPS: &[&str] = &["$share/g/a/#", "$share/g/b"];
const MEMBERS: &[&str] = &["m0", "m1", "m2"];
const CLIENTS: &[(&str, usize, Overflow)] = &[
    ("m0", 10_000, Overflow::DropNewest),
    ("m1", 10_000, Overflow::DropOldest),
    ("m2", 10_000, Overflow::KeepLatest),
    ("newest", 5, Overflow::DropNewest),
    ("oldest", 5, Overflow::DropOldest),
    ("latest", 4, Overflow::KeepLatest),
    ("strict", 9, Overflow::Disconnect),
    ("patient", 5, Overflow::Backpressure),
];

#[derive(Clone, Debug)]
enum Step {
    Open,
    Resume,
    Detach,
    End,
    Subscribe(&'static str, SubscriptionOptions),
    Unsubscribe(&'static str),
    /// A batch, of which each message has a topic, a QoS, RETAIN, whether it is empty, and a lifetime.
    Publish(Vec<(&'static str, QoS, bool, bool, Option<u64>)>),
    Receive(usize),
    Settle(usize),
    Wait,
    /// Moves everything to a new router.
    Restart,
}

fn step() -> impl proptest::strategy::Strategy<Value = (usize, Step)> {
    use proptest::bool::weighted;
    let qos = || select(&[AtMostOnce, AtLeastOnce, ExactlyOnce]);
    let filters = || select([PLAIN_FILTERS, GROUPS, GROUPS].concat());
    let options =
        (qos(), 0..4_u32, any::<[bool; 2]>(), 0..3_u8).prop_map(|(qos, id, flags, handling)| {
            let options = PLAIN.qos(qos).id(SubscriptionId::new(id)).no_local(flags[0]);
            options
                .retain_as_published(flags[1])
                .retain_handling(RetainHandling::new(handling).unwrap())
        });
    let message =
        (select(TOPICS), qos(), weighted(0.3), weighted(0.15), proptest::option::of(1..4_u64));
    let step = prop_oneof![
        2 => Just(Step::Open),
        12 => Just(Step::Resume),
        2 => Just(Step::Detach),
        1 => Just(Step::End),
        20 => (filters(), options).prop_map(|(text, options)| Step::Subscribe(text, options)),
        4 => filters().prop_map(Step::Unsubscribe),
        20 => proptest::collection::vec(message, 1..6).prop_map(Step::Publish),
        20 => (1..5_usize).prop_map(Step::Receive),
        15 => (0..3_usize).prop_map(Step::Settle),
        2 => Just(Step::Wait),
        1 => Just(Step::Restart),
    ];
    (0..CLIENTS.len(), step)
}

struct World {
    clock: TestClock,
    router: Router<Number>,
    publisher: Publisher<Number>,
    sessions: BTreeMap<&'static str, Session<Number>>,
    receipts: BTreeMap<&'static str, Vec<Receipt>>,
    model: Model,
}

fn router(clock: &TestClock) -> Router<Number> {
    let first_by_id =
        |pick: &Pick<Number>| (0..pick.members()).min_by_key(|&at| pick.client_id(at)).unwrap();
    clock.builder().share_strategy(move |_| Strategy::custom(first_by_id)).build()
}

fn options(id: &str) -> SessionOptions {
    let &(_, limit, overflow) = CLIENTS.iter().find(|client| client.0 == id).unwrap();
    inbox_of(limit, overflow).hold_until_settled(true)
}

fn see(copy: &Delivery<Number>) -> Seen {
    let mut ids = copy.subscription_ids().to_vec();
    ids.sort();
    let (number, group) = (copy.payload().0, copy.group().map(ToString::to_string));
    Seen {
        number,
        qos: copy.qos(),
        retain: copy.retain(),
        ids,
        group,
        is_redelivery: copy.is_redelivery(),
    }
}

impl World {
    fn take(&mut self, client: usize, step: Step) {
        let (id, limit, overflow) = CLIENTS[client];
        match step {
            Step::Open | Step::Resume => {
                let resumes = matches!(step, Step::Resume);
                let session = if resumes { Router::resume } else { Router::open }(
                    &self.router,
                    id,
                    options(id),
                )
                .unwrap();
                assert_eq!(session.is_resumed(), resumes && self.model.clients.contains_key(id));
                if !session.is_resumed() {
                    self.model.end(id);
                    self.receipts.insert(id, Vec::new());
                }
                let client = self.model.clients.entry(id).or_default();
                (client.is_attached, client.has_overflowed, client.limit, client.overflow) =
                    (true, false, limit, overflow);
                client.held.iter_mut().for_each(|held| held.2 = false);
                if let Some(older) = self.sessions.insert(id, session) {
                    assert_eq!(older.queued(), Err(SessionEnded::TakenOver));
                }
            }
            Step::Detach => {
                if let Some(session) = self.sessions.remove(id) {
                    session.detach().unwrap();
                    self.model.clients.get_mut(id).unwrap().is_attached = false;
                }
            }
            Step::End => {
                assert_eq!(self.router.end(id), self.model.end(id));
                self.sessions.remove(id);
            }
            Step::Publish(messages) => self.publish(id, &messages),
            Step::Wait => {
                self.clock.advance(1);
                self.model.advance(1);
            }
            Step::Restart => self.restart(),
            _ if !self.sessions.contains_key(id) => {}
            _ if self.model.clients[id].has_overflowed => {
                assert_eq!(self.sessions[id].queued(), Err(SessionEnded::Overflowed));
            }
            step => self.use_session(id, step),
        }
        self.router.maintain();
        self.compare();
    }

    fn use_session(&mut self, id: &'static str, step: Step) {
        let (session, receipts) =
            (self.sessions.get_mut(id).unwrap(), self.receipts.get_mut(id).unwrap());
        match step {
            Step::Subscribe(text, _) if GROUPS.contains(&text) && !MEMBERS.contains(&id) => {}
            Step::Subscribe(text, options) => {
                let options = options.no_local(options.no_local && !GROUPS.contains(&text));
                let may_replay =
                    MEMBERS.contains(&id) || !self.model.clients[id].has_retained_copy();
                let options = if may_replay {
                    options
                } else {
                    options.retain_handling(RetainHandling::Never)
                };
                let is_new = session.subscribe(filter(text), options).unwrap() == Subscribed::New;
                assert_eq!(is_new, self.model.subscribe(id, text, options));
            }
            Step::Unsubscribe(text) => {
                let is_removed =
                    session.unsubscribe(filter(text)).unwrap() == Unsubscribed::Removed;
                assert_eq!(is_removed, self.model.clients.get_mut(id).unwrap().unsubscribe(text));
            }
            Step::Receive(credit) => {
                // With half the inbox held a replay pauses, which has a test of its own.
                let client = &self.model.clients[id];
                let room = client
                    .has_replay()
                    .then(|| (client.limit / 2).saturating_sub(client.held.len()));
                let (credit, mut copies) = (credit.min(room.unwrap_or(credit)), Vec::new());
                session.try_recv_batch(&mut copies, credit).unwrap();
                let expected = Vec::from_iter((0..credit).map_while(|_| self.model.receive(id)));
                assert_eq!(Vec::from_iter(copies.iter().map(see)), expected);
                receipts.extend(
                    copies
                        .iter()
                        .filter(|copy| !copy.is_redelivery())
                        .filter_map(Delivery::receipt),
                );
            }
            Step::Settle(at) if at < receipts.len() => {
                assert_eq!(session.settle(receipts.remove(at)), Ok(true));
                self.model.clients.get_mut(id).unwrap().held.remove(at);
            }
            _ => {}
        }
    }

    fn publish(
        &mut self,
        sender: &'static str,
        messages: &[(&'static str, QoS, bool, bool, Option<u64>)],
    ) {
        let (mut batch, mut notes) = (Vec::new(), Vec::new());
        for &(topic, qos, retain, is_empty, lifetime) in messages {
            let mut small = self.model.clients.iter().filter(|(id, _)| !MEMBERS.contains(id));
            let retain = retain && !small.any(|(_, it)| it.has_replay() && it.wants(topic));
            self.model.serial += 1;
            let (serial, deadline) =
                (self.model.serial, lifetime.map(|lifetime| self.model.now + lifetime));
            let number = if is_empty { EMPTY } else { serial };
            notes.push(Note { topic, number, qos, retain, sender, deadline, serial });
            batch.push(
                message(topic, number)
                    .qos(qos)
                    .retain(retain)
                    .sender(sender)
                    .expires_in(lifetime.map(seconds)),
            );
        }
        let runs = notes.chunk_by(|a, b| a.topic == b.topic && !a.retain && !b.retain);
        let expected = Vec::from_iter(runs.flat_map(|run| self.model.publish(run)));
        self.publisher.publish_batch(batch, |index, result| {
            assert_eq!(
                result.map(|published| (published.reached, published.dropped)),
                Ok(expected[index])
            );
        });
    }

    fn restart(&mut self) {
        let sessions = Vec::from_iter(self.router.export_sessions());
        // A restored replay gives what is stored by then, which the model does not follow.
        if sessions.iter().any(|session| !session.replays.is_empty()) {
            return;
        }
        let router = router(&self.clock);
        self.router.export_retained().for_each(|message| router.store_retained(&message).unwrap());
        let sessions = sessions.into_iter().map(|saved| (options(&saved.client_id), saved));
        router.restore_sessions(sessions.map(|(options, saved)| (saved, options)), |_, result| {
            _ = result.unwrap()
        });
        (self.publisher, self.router, self.sessions, self.model.dropped) =
            (router.publisher(), router, BTreeMap::new(), 0);
        self.model.clients.values_mut().for_each(|client| client.is_attached = false);
    }

    fn compare(&self) {
        let (stats, clients) = (self.router.stats(), || self.model.clients.values());
        assert_eq!(
            [
                stats.sessions,
                stats.detached_sessions,
                stats.subscriptions,
                stats.queued,
                stats.retained,
                stats.dropped() as usize
            ],
            [
                clients().count(),
                clients().filter(|client| !client.is_attached).count(),
                clients().map(|client| client.subscriptions.len()).sum(),
                clients().map(|client| client.len()).sum(),
                self.model.retained.len(),
                self.model.dropped as usize,
            ]
        );
    }
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_router_agrees_with_a_naive_model(steps in proptest::collection::vec(step(), 1..400)) {
        let (clock, (sessions, receipts, model)) = (TestClock::new(), Default::default());
        let router = router(&clock);
        let mut world = World { clock, publisher: router.publisher(), router, sessions, receipts, model };
        steps.into_iter().for_each(|(client, step)| world.take(client, step));
        assert_balanced(&world.router);
    }
}
