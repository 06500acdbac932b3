//! Takeover, session expiry, wills and shutdown.

use super::*;
use crate::wills::Step;

const DAY: u32 = 24 * 60 * 60;

#[test]
fn a_will_comes_after_its_delay_or_at_the_sessions_end_whichever_is_first() {
    for (expiry, delay) in [(5, 9), (9, 5), (5, 5), (u32::MAX, 5)] {
        let world = World::new();
        let mut watcher = world.subscriber("watcher");
        world.connect(with_will(lasting("a", expiry), delay)).hang_up();
        for (wait, wills) in [(4999, 0), (1, 1), (100_000, 0)] {
            world.advance(wait);
            assert_eq!(watcher.take(), vec![b"gone"; wills]);
        }
        assert_eq!(world.stats().sessions, 1 + usize::from(expiry == u32::MAX));
    }
}

#[test]
fn a_new_connection_cancels_a_delayed_will_only_if_it_resumes() {
    for (was_lost, clean_start) in [(false, false), (false, true), (true, false), (true, true)] {
        let world = World::new();
        let mut watcher = world.subscriber("watcher");
        let mut old = Some(world.connect(with_will(lasting("a", 60), 30)));
        old.take_if(|_| was_lost).into_iter().for_each(Client::hang_up);
        let _new = world.connect(v5::Connect { clean_start, ..hello("a") });
        assert_eq!(watcher.take(), vec![b"gone"; usize::from(clean_start)]);
        old.iter_mut().for_each(|old| _ = old.send(b"\x30\x04\0\x01t\0"));
        world.advance(100_000);
        assert_eq!((watcher.send(b""), world.stats().sessions), (vec![], 2));
    }
}

#[test]
fn what_has_arrived_is_read_before_a_takeover() {
    for says_goodbye in [true, false] {
        let world = World::new();
        let mut watcher = world.subscriber("watcher");
        // The newer connection takes its turns first.
        let (mut new, mut old) = (world.client(V5), world.connect(with_will(hello("a"), 0)));
        old.queue(&old.messages("t", AtMostOnce, 1..=3000, 100));
        old.queue(if says_goodbye { GOODBYE } else { b"" });
        new.send(&[encoded(hello("a"), V5), new.messages("t", AtMostOnce, [3001], 2)].concat());
        world.advance(250);

        let will = (!says_goodbye).then_some(u16::from_be_bytes(*b"go"));
        assert_eq!(numbers(&watcher.take()), Vec::from_iter((1..=3000).chain(will).chain([3001])));
        assert_eq!(old.reason(), will.map(|_| Reason::SessionTakenOver));
    }
}

#[test]
fn an_acknowledgement_that_has_arrived_is_taken_before_a_takeover() {
    let world = World::new();
    let mut old = world.connect(lasting("a", 60)).subscribed("t");
    let mut publisher = world.connect(hello("p"));
    publisher.send(&publisher.messages("t", AtLeastOnce, 1..=2, 2));
    let copies = old.send(b"");
    old.acknowledge(&copies[..1]);
    assert_eq!(world.client(V5).send(&encoded(lasting("a", 60), V5))[1..], copies[1..]);
}

#[test]
fn a_connection_that_cannot_finish_holds_up_a_takeover_for_five_seconds_at_most() {
    let world = World::with_flags(&["--memory-budget", "1MiB"]);
    let mut slow = world.connect(with_window("slow", 1)).subscribed("t");
    let (mut old, mut new) = (world.connect(hello("a")), world.client(V5));
    let mut acks = old.send(&old.messages("t", AtLeastOnce, 1..=1000, 10_000));
    let (mut answers, mut received) = (new.send(&encoded(hello("a"), V5)), Vec::new());
    for _ in 0..100 {
        assert_eq!(answers, []);
        received.extend(slow.take());
        world.advance(50);
        answers = new.send(b"");
    }
    assert_eq!((answers.len(), old.reason()), (1, Some(Reason::SessionTakenOver)));
    acks.extend(old.send(b""));
    received.extend(slow.take_all());
    assert_eq!(acknowledged(&acks), numbers(&received));
}

#[test]
fn session_expiry_has_a_ceiling_that_connack_tells() {
    for (flags, asked, told) in [
        (&[][..], u32::MAX, Some(30 * DAY)),
        (&[], 30 * DAY, None),
        (&["--max-session-expiry", "1m"], 61, Some(60)),
        (&["--max-session-expiry", "0"], 1, Some(0)),
        (&["--max-session-expiry", "never"], u32::MAX, None),
    ] {
        let world = World::with_flags(flags);
        let (_, ack) = world.try_connect(V5, lasting("a", asked));
        assert_eq!(ack.session_expiry_interval_secs, told);
    }
}

#[test]
fn the_ceiling_ends_mqtt_311_sessions_and_those_that_disconnect_extends() {
    let world = World::with_flags(&["--max-session-expiry", "1m"]);
    world.connect_as(V311, lasting("old", 0)).hang_up();
    world.connect(lasting("new", 1)).send(b"\xe0\x07\0\x05\x11\xff\xff\xff\xff");
    for (wait, sessions) in [(59_999, 2), (1, 0)] {
        world.advance(wait);
        assert_eq!(world.stats().sessions, sessions);
    }
    assert_eq!(world.stats().sessions_expired, 2);
}

#[test]
fn an_expired_sessions_handshakes_go_with_it() {
    let world = World::new();
    let mut watcher = world.subscriber("watcher");
    let mut used = Vec::new();
    for _ in 0..2 {
        let mut client = world.connect(lasting("a", 1));
        client.send(&client.messages("t", ExactlyOnce, [1], 2));
        client.hang_up();
        assert_eq!(numbers(&watcher.take_all()), [1]);
        used.push(world.stats().memory_used);
        world.advance(1000);
        assert!(world.broker.clients.len() == 1 && world.stats().memory_used < used[0]);
    }
}

#[test]
fn reaching_the_limit_on_sessions_is_logged_and_ends_as_they_expire() {
    let world = World::with_flags(&["--max-sessions", "2"]);
    for id in ["a", "b"] {
        world.connect_as(V311, lasting(id, 0)).hang_up();
    }
    assert!((0..100).all(|_| world.try_connect(V5, hello("c")).0.is_closed()));
    world.advance(u64::from(30 * DAY) * 1000);
    let cause = "the router has reached its limit of 2 sessions";
    let log = [(2, 1), (101, 99)].map(|(port, count)| {
        let who = format!("client_id=\"c\" address=127.0.0.1:{port}");
        format!("WARN refused a connection {who} reason={cause:?} count={count}")
    });
    assert_eq!(world.log(), log);
    world.connect(hello("c"));
}

#[test]
fn wills_that_fall_due_together_go_out_one_at_a_time_and_hold_no_client_up() {
    let world = World::new();
    let mut watcher = world.subscriber("watcher");
    for id in (0..100).map(|number| number.to_string()) {
        world.connect(with_will(lasting(&id, 60), 1)).hang_up();
    }
    let due = world.now() + std::time::Duration::from_secs(1);
    for published in 1..=100 {
        assert!(world.broker.publish_next_will(due) == Step::Published);
        assert_eq!(world.stats().publishes, published);
        assert_eq!(world.connect(hello("bystander")).send(PING), [Got::Pong]);
    }
    assert_eq!(watcher.take().len(), 100);
}

#[test]
fn a_will_waits_for_the_budget_and_its_clients_next_message_waits_for_it() {
    let world = World::with_flags(&["--memory-budget", "1MiB"]);
    let mut slow = world.connect(with_window("slow", 1)).subscribed("#");
    let mut connect = with_will(hello("a"), 0);
    let will = connect.last_will.as_mut().unwrap();
    (will.qos, will.message) = (v5::QoS::AtLeastOnce, numbered(1001, 60_000).into());
    let dying = world.connect(connect);
    let mut filler = world.connect(hello("filler"));
    filler.send(&[filler.messages("t", AtLeastOnce, 1..=110, 10_000), GOODBYE.into()].concat());
    dying.hang_up();
    let mut back = world.connect(hello("a"));
    back.send(&back.messages("status", AtLeastOnce, [1002], 2));

    let mut received = Vec::new();
    for _ in 0..200 {
        world.advance(10);
        received.extend(numbers(&slow.take()));
    }
    received.retain(|&number| number > 1000);
    assert_eq!((received, world.stats().dropped()), (vec![1001, 1002], 0));
}

#[test]
fn shutting_down_queues_no_will() {
    let world = World::new();
    let clients = Vec::from_iter((0..50).map(|number| {
        world.connect(with_will(hello(&number.to_string()), 0)).subscribed("status")
    }));
    world.broker.router.shut_down();
    world.advance(50);
    assert!(clients.iter().all(|client| client.reason() == Some(Reason::ServerShuttingDown)));
    assert_eq!(world.stats().copies, 0);
}
