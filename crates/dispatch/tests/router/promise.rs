//! What an acknowledgement promises, under random traffic that ignores backpressure.
//!
//! The model knows only what each session is owed, and when the rules allow it to have stalled.

use std::collections::VecDeque;

use fastrand::Rng;

use super::*;

const GROUP: &str = "$share/g/+";
const FILTERS: [&str; 8] = ["a", "a", "b", "+", "+", GROUP, GROUP, GROUP];
const LIMIT: usize = 40;

/// What an inbox of that limit must take in five seconds.
const QUOTA: usize = LIMIT / 4;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Owed {
    number: u64,
    is_reliable: bool,
}

#[derive(Default)]
struct Client {
    id: String,
    filter: &'static str,
    holds: bool,
    session: Option<Session<Number>>,
    /// How many copies it takes in a turn.
    appetite: usize,
    /// Its inbox in order, and the receipts that this connection has for the first of those.
    owed: VecDeque<Owed>,
    in_hand: Vec<(u64, Receipt)>,
    /// In milliseconds: since when it has been owed a reliable copy, and when it took each copy.
    owed_since: Option<u64>,
    takes: Vec<u64>,
    has_missed_quota: bool,
    lost: u64,
    told: u64,
}

impl Client {
    fn connect(&mut self, router: &Router<Number>) {
        let options =
            SessionOptions::new().max_inbox_messages(LIMIT).hold_until_settled(self.holds);
        let session = router.resume(&self.id, options).unwrap();
        session.subscribe(filter(self.filter), PLAIN.qos(ExactlyOnce)).unwrap();
        (self.session, self.in_hand) = (Some(session), Vec::new());
    }

    /// Settles one copy, and says whether there was one.
    fn settle(&mut self, now: u64) -> bool {
        let Some(session) = &self.session else { return false };
        if self.appetite == 0 || self.in_hand.is_empty() {
            return false;
        }
        let (number, receipt) = self.in_hand.remove(0);
        assert_eq!(session.settle(receipt), Ok(true));
        assert_eq!(self.owed.pop_front().map(|it| it.number), Some(number));
        self.takes.push(now);
        true
    }

    fn receive(&mut self, now: u64) {
        let Some(session) = self.session.as_mut().filter(|_| self.appetite > 0) else { return };
        let mut copies = Vec::new();
        let count = session.try_recv_batch(&mut copies, self.appetite).unwrap();
        assert_eq!(count, self.appetite.min(self.owed.len()));
        for copy in copies {
            let (next, number) = (self.in_hand.len(), copy.payload().0);
            assert_eq!(self.owed[next], Owed { number, is_reliable: copy.qos() != AtMostOnce });
            match copy.receipt() {
                Some(receipt) => self.in_hand.push((number, receipt)),
                None => _ = self.owed.remove(next),
            }
            self.takes.push(now);
        }
        self.told += session.take_missed().unwrap();
    }

    fn may_lose_reliable_copies(&mut self, now: u64) -> bool {
        let is_owed = self.owed.iter().any(|it| it.is_reliable);
        self.owed_since = is_owed.then(|| self.owed_since.unwrap_or(now));
        let took_under = |copies: usize, span: u64| {
            let recent = self.takes.iter().rev().take_while(|&&at| at + span > now);
            self.owed_since.is_some_and(|since| since + span <= now) && recent.count() < copies
        };
        let is_silent = took_under(1, 1000);
        // The router's windows do not slide, so a turn may have ended the last one.
        self.has_missed_quota = is_owed && (self.has_missed_quota || took_under(2 * QUOTA, 5000));
        self.session.is_none() || is_silent || self.has_missed_quota
    }
}

struct World {
    router: Router<Number>,
    clients: Vec<Client>,
    now: u64,
    /// The reliable copies that were lost, and those of a group's that were dropped on arrival.
    reliable_lost: u64,
    turned_away: u64,
}

impl World {
    fn publish(&mut self, number: u64, random: &mut Rng) {
        let (topic, qos) = (["a", "b"][random.usize(..2)], QoS::new(random.u8(..3)).unwrap());
        let copy = Owed { number, is_reliable: qos != AtMostOnce };
        match self.router.publish(message(topic, number).qos(qos)) {
            Ok(_) => {
                let matching =
                    self.clients.iter_mut().filter(|it| [topic, "+"].contains(&it.filter));
                matching.for_each(|client| client.owed.push_back(copy));
                self.compare(Some(copy));
            }
            Err(error) => assert!(copy.is_reliable && error.backpressure().is_some(), "{error}"),
        }
    }

    fn take_turn(&mut self, at: usize) {
        while self.clients[at].settle(self.now) {
            self.compare(None);
        }
        self.clients[at].receive(self.now);
    }

    /// Finds what has left each inbox, and which member has the group's new copy.
    fn compare(&mut self, mut for_group: Option<Owed>) {
        let mut may_turn_away = false;
        for client in &mut self.clients {
            let copies = self.router.export_session(&client.id).unwrap().copies;
            let mut there = copies.iter().map(|copy| copy.message.payload.0).peekable();
            let may_lose = client.may_lose_reliable_copies(self.now);
            client.owed.retain(|owed| {
                let is_there = there.next_if_eq(&owed.number).is_some();
                assert!(is_there || may_lose || !owed.is_reliable, "{} lost {owed:?}", client.id);
                client.lost += u64::from(!is_there);
                self.reliable_lost += u64::from(!is_there && owed.is_reliable);
                is_there
            });
            client.in_hand.retain(|(number, _)| client.owed.iter().any(|it| it.number == *number));
            if client.filter == GROUP {
                client.owed.extend(for_group.take_if(|it| there.next_if_eq(&it.number).is_some()));
                may_turn_away |= may_lose;
            }
            assert_eq!(there.next(), None, "{} has a copy that it is not owed", client.id);
            client.may_lose_reliable_copies(self.now);
        }
        assert!(for_group.is_none_or(|copy| may_turn_away || !copy.is_reliable));
        self.turned_away += u64::from(for_group.is_some());
    }
}

fn run(seed: u64) -> (RouterStats, u64) {
    let (clock, mut random) = (TestClock::new(), Rng::with_seed(seed));
    let router = clock.builder().memory_budget(random.usize(20_000..80_000)).build();
    let clients = (0..).zip(FILTERS).map(|(n, filter)| {
        let (id, holds, appetite) = (format!("client {n}"), random.bool(), 8);
        let mut client = Client { id, filter, holds, appetite, ..Client::default() };
        client.connect(&router);
        client
    });
    let clients = clients.collect();
    let mut world = World { router, clients, now: 0, reliable_lost: 0, turned_away: 0 };
    for number in 0..4000 {
        let at = random.usize(..FILTERS.len());
        let client = &mut world.clients[at];
        match random.u8(..100) {
            0 => client.appetite = [0, 1, 8, 30][random.usize(..4)],
            1 if random.bool() => client.session = None,
            1 | 2 => client.connect(&world.router),
            3..8 => {
                let time = random.u64(..300);
                clock.advance_by(Duration::from_millis(time));
                world.now += time;
            }
            8 => world.router.maintain(),
            9..40 => world.take_turn(at),
            _ => world.publish(number, &mut random),
        }
        world.compare(None);
    }

    for at in 0..FILTERS.len() {
        world.clients[at].connect(&world.router);
        world.clients[at].appetite = usize::MAX;
        (0..2).for_each(|_| world.take_turn(at));
        let client = &world.clients[at];
        assert!(client.owed.is_empty() && (client.told == client.lost || client.filter == GROUP));
    }
    let lost = world.turned_away + world.clients.iter().map(|client| client.lost).sum::<u64>();
    let (stats, told) = (world.router.stats(), world.clients.iter().map(|it| it.told).sum());
    assert_eq!([stats.dropped(), told], [lost; 2]);
    assert_balanced(&world.router);
    (stats, world.reliable_lost)
}

#[test]
fn each_accepted_copy_arrives_in_order_unless_its_session_was_absent_or_stalled() {
    let runs = Vec::from_iter((0..12).map(|seed| {
        println!("seed {seed}");
        run(seed)
    }));
    let tried_everything = |(stats, reliable_lost): &(RouterStats, u64)| {
        let drops =
            [DropReason::InboxFull, DropReason::MemoryBudget].map(|it| stats.dropped_for(it));
        [stats.refused, stats.stalls, *reliable_lost].iter().chain(&drops).all(|&count| count > 0)
    };
    assert!(runs.iter().any(tried_everything));
}
