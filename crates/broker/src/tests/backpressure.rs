//! What an acknowledgement promises, when a subscriber is slow.

use super::*;

const SMALL_QUEUE: [&str; 2] = ["--max-queued", "100"];

fn up_to(last: u16) -> Vec<u16> {
    (1..=last).collect()
}

/// A subscriber that is behind, and a publisher that waits for it with this many messages sent.
fn jam(world: &World, messages: u16) -> (Client<'_>, Client<'_>) {
    let slow = world.connect(with_window("slow", 10)).subscribed("feed");
    let mut publisher = world.connect(v5::Connect { keep_alive: 1, ..hello("p") });
    let acks = publisher.send(&publisher.messages("feed", AtLeastOnce, 1..=messages, 100));
    assert_eq!(acknowledged(&acks), up_to(50));
    (slow, publisher)
}

#[test]
fn a_slow_subscriber_delays_acknowledgements_and_loses_nothing() {
    for version in [V5, V311] {
        for (qos, filter) in
            [(AtLeastOnce, "feed"), (ExactlyOnce, "feed"), (AtLeastOnce, "$share/g/feed")]
        {
            let world = World::with_flags(&SMALL_QUEUE);
            let mut slow = world.connect(with_window("slow", 10)).subscribed(filter);
            let mut publisher = world.connect_as(version, hello("p"));
            publisher.queue(&publisher.messages("feed", qos, 1..=1000, 100));
            let (mut acks, mut received) = (Vec::new(), Vec::new());
            for _ in 0..=100 {
                received.extend(numbers(&slow.take()));
                acks.extend(acknowledged(&publisher.send(b"")));
                assert!(acks.len() <= received.len() + 100 && world.stats().queued <= 100);
                world.advance(100);
            }
            assert_eq!((acks, received), (up_to(1000), up_to(1000)));
            assert_eq!((world.stats().dropped(), world.log()), (0, vec![]));
        }
    }
}

#[test]
fn a_waiting_publishers_pings_and_acknowledgements_are_still_taken() {
    let world = World::with_flags(&SMALL_QUEUE);
    let _slow = world.connect(with_window("slow", 10)).subscribed("feed");
    let mut publisher = world.connect(with_window("p", 1)).subscribed("replies");
    publisher.send(&publisher.messages("feed", AtLeastOnce, 1..=1000, 1000));
    assert_eq!(publisher.send(PING), [Got::Pong]);

    let mut other = world.connect(hello("other"));
    other.send(&other.messages("replies", AtLeastOnce, 1..=20, 2));
    assert_eq!(numbers(&publisher.take_all()), up_to(20));
    assert_eq!(world.stats().queued, 51);
}

#[test]
fn other_topics_and_qos_0_are_not_slowed() {
    let world = World::with_flags(&SMALL_QUEUE);
    let (mut slow, _waiting) = jam(&world, 200);
    let mut quick = world.connect(hello("quick")).subscribed("news");
    let mut other = world.connect(hello("other"));
    other.queue(&other.messages("feed", AtMostOnce, 1001..=2000, 2));
    let acks = other.send(&other.messages("news", AtLeastOnce, 1..=20, 2));
    assert_eq!((acknowledged(&acks), numbers(&quick.take_all())), (up_to(20), up_to(20)));

    let reliable = numbers(&slow.take_all()).into_iter().filter(|&number| number <= 1000);
    assert_eq!(Vec::from_iter(reliable), up_to(200));
}

#[test]
fn parking_is_bounded_and_a_client_that_is_not_read_is_not_timed_out() {
    let world = World::with_flags(&["--max-queued", "100", "--memory-budget", "1MiB"]);
    let (mut slow, mut publisher) = jam(&world, 20_000);
    assert!(publisher.unread() > 1 << 20 && world.stats().memory_used < 1 << 19);
    let (mut acks, mut received) = (up_to(50), Vec::new());
    for _ in 0..20 {
        world.advance(200);
        received.extend(slow.take());
    }
    received.extend(slow.take_all());
    acks.extend(acknowledged(&publisher.send(b"")));
    assert_eq!((acks, numbers(&received)), (up_to(20_000), up_to(20_000)));
}

#[test]
fn a_stalled_subscriber_holds_nobody_up_and_its_losses_are_logged_at_a_bounded_rate() {
    let world = World::with_flags(&SMALL_QUEUE);
    let (mut slow, mut publisher) = jam(&world, 1000);
    world.advance(1000);
    assert_eq!(acknowledged(&publisher.send(b"")), Vec::from_iter(51..=1000));
    for number in 1001..=1200 {
        let acks = publisher.send(&publisher.messages("feed", AtLeastOnce, [number], 2));
        assert_eq!(acknowledged(&acks), [number]);
        world.advance(50);
    }
    publisher.send(GOODBYE);
    (0..6).for_each(|_| world.advance(1000));

    let log = world.log();
    let missed = log.iter().map(|line| {
        assert!(line.contains("lack of room client_id=\"slow\""), "{line}");
        line.rsplit_once("count=").unwrap().1.parse::<u64>().unwrap()
    });
    assert_eq!((missed.sum(), world.stats().dropped()), (1100, 1100));
    assert!(log.len() <= 6, "{log:?}");
    assert_eq!(numbers(&slow.take_all()), Vec::from_iter((1..=10).chain(1111..=1200)));
}

#[test]
fn the_log_names_only_a_few_clients_and_their_ids_stay_text() {
    let world = World::with_flags(&["--max-queued", "1"]);
    for number in 0..100 {
        world.connect(lasting(&format!("\u{1b}[2J\n{number}"), 60)).subscribed("t").hang_up();
    }
    let mut publisher = world.connect(hello("p"));
    publisher.send(&publisher.messages("t", AtLeastOnce, 1..=2, 2));
    world.advance(5000);
    let log = world.log();
    assert_eq!(log.len(), 17);
    assert!(log[0].contains(r#""\u{1b}[2J\n"#) && log[16].ends_with("to name\" count=84"));
}

#[test]
fn with_the_drop_policy_nobody_waits_and_the_oldest_are_lost() {
    let world = World::with_flags(&["--max-queued", "100", "--slow-subscribers", "drop"]);
    let mut slow = world.connect(with_window("slow", 1)).subscribed("feed");
    let mut publisher = world.connect(hello("p"));
    publisher.send(&publisher.messages("feed", AtLeastOnce, [1], 2));
    let acks = publisher.send(&publisher.messages("feed", AtLeastOnce, 2..=1000, 2));
    assert_eq!(acknowledged(&acks), Vec::from_iter(2..=1000));
    assert_eq!(numbers(&slow.take_all()), Vec::from_iter([1].into_iter().chain(902..=1000)));
    world.advance(50);
    assert_eq!(
        world.log(),
        [
            r#"WARN dropped messages for lack of room client_id="slow" address=127.0.0.1:0 count=900"#
        ]
    );
}

#[derive(Clone, Copy)]
struct Flood {
    version: Version,
    messages: u16,
    size: usize,
    /// The most messages that a client has unacknowledged.
    window: usize,
    /// The bytes that its socket holds, and that it reads for each time that it fills its socket.
    socket: usize,
    reads: usize,
}

/// Each client sends while its socket and its window have room. The clock stands still, so no stall can
/// end a deadlock.
fn flood(world: &World, routes: &[(&str, &str)], flood: Flood) {
    let Flood { version, messages, size, window, socket, reads } = flood;
    let mut clients = Vec::from_iter(routes.iter().map(|&(own, to)| {
        (world.connect_as(version, hello(own)).subscribed(own), to, 0, Vec::new(), Vec::new())
    }));
    let mut is_moving = true;
    while std::mem::take(&mut is_moving) {
        for (client, to, sent, acks, received) in &mut clients {
            while *sent < messages
                && usize::from(*sent) - acks.len() < window
                && client.unread() < socket
            {
                *sent += 1;
                client.queue(&client.messages(to, AtLeastOnce, [*sent], size));
                is_moving = true;
            }
            client.line.with_pipe(|pipe| pipe.write_room = reads);
            let packets = client.read_whole_packets();
            is_moving |= !packets.is_empty();
            acks.extend(acknowledged(&packets));
            received.extend(numbers(&client.acknowledge(&packets)));
        }
    }
    for (_, _, _, acks, received) in clients {
        let counts = (acks.len(), received.len());
        assert!(acks == up_to(messages) && received == up_to(messages), "{counts:?}");
    }
}

fn flood_in_each_way(routes: &[(&str, &str)]) {
    for (version, window) in [(V5, 1024), (V311, usize::MAX)] {
        for (budget, size) in [("256MiB", 16), ("256MiB", 8 << 10), ("4MiB", 1000)] {
            let world = World::with_flags(&["--max-queued", "100", "--memory-budget", budget]);
            let (messages, socket, reads) = (6000, 256 << 10, usize::MAX);
            flood(&world, routes, Flood { version, messages, size, window, socket, reads });
            assert_eq!(world.stats().dropped(), 0);
        }
    }
}

#[test]
fn clients_that_flood_each_other_or_themselves_all_finish() {
    flood_in_each_way(&[("a", "a")]);
    flood_in_each_way(&[("a", "b"), ("b", "a")]);
}

#[test]
fn a_ring_of_clients_that_flood_the_next_all_finish() {
    flood_in_each_way(&[("a", "b"), ("b", "c"), ("c", "a")]);
}

#[test]
fn a_mutual_flood_larger_than_the_budget_finishes_through_deep_sockets_and_slow_readers() {
    for reads in [usize::MAX, 200_000] {
        let world = World::with_flags(&["--max-queued", "8000", "--memory-budget", "48MiB"]);
        let (version, window, socket) = (V311, usize::MAX, 3 << 20);
        let large = Flood { version, messages: 60_000, size: 1000, window, socket, reads };
        flood(&world, &[("a", "b"), ("b", "a")], large);
        assert_eq!(world.stats().dropped(), 0);
    }
}

#[test]
fn a_message_that_the_budget_has_no_room_for_is_retried() {
    let world = World::with_flags(&["--memory-budget", "1MiB"]);
    let mut slow = world.connect(with_window("slow", 1)).subscribed("feed");
    let mut publishers = Vec::from_iter((1..=40).map(|number: u16| {
        let version = if number.is_multiple_of(2) { V5 } else { V311 };
        world.connect_as(version, hello(&number.to_string()))
    }));
    for (number, publisher) in (1..).zip(&mut publishers) {
        publisher.queue(&publisher.messages("feed", AtLeastOnce, [number], 50_000));
    }
    let mut received = slow.take();
    assert!(world.stats().refused > 0);
    for _ in 0..100 {
        world.advance(50);
        received.extend(slow.take());
    }
    let mut received = numbers(&received);
    received.sort_unstable();
    let acks = publishers.iter_mut().flat_map(|publisher| acknowledged(&publisher.send(b"")));
    assert_eq!((received, Vec::from_iter(acks)), (up_to(40), up_to(40)));
}

#[test]
fn a_message_that_is_not_routed_gets_no_good_acknowledgement() {
    for qos in [AtLeastOnce, ExactlyOnce] {
        for version in [V5, V311] {
            let world = World::with_flags(&["--memory-budget", "1MiB"]);
            let mut publisher = world.connect_as(version, hello("p"));
            let retain = |packet_id: u16| {
                let topic = &packet_id.to_string();
                let head = Outbound { topic, qos, packet_id, retain: true, ..Outbound::default() };
                publish(version, head, &[0; 100_000])
            };
            let answers = publisher.send(&Vec::from_iter((1..=10).flat_map(retain)));
            let (good, bad) = answers.split_at(world.stats().retained);
            assert!(
                (1..10).contains(&good.len()) && acknowledged(good) == up_to(good.len() as u16)
            );
            if version == V5 {
                assert_eq!(
                    bad,
                    Vec::from_iter((good.len() as u16 + 1..=10).map(|id| Got::Ack(id, 0x97)))
                );
            } else {
                assert_eq!((bad, publisher.reason()), (&[][..], Some(Reason::QuotaExceeded)));
            }
        }
    }
}

#[test]
fn what_a_waiting_publisher_sent_before_it_left_is_routed() {
    for says_goodbye in [false, true] {
        let world = World::with_flags(&SMALL_QUEUE);
        let (mut slow, mut publisher) = jam(&world, 500);
        if says_goodbye {
            assert_eq!(acknowledged(&publisher.send(GOODBYE)), Vec::from_iter(51..=500));
        }
        publisher.hang_up();
        assert_eq!(numbers(&slow.take_all()), up_to(500));
    }
}
