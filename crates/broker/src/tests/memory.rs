//! The broker's own memory, within the budget.

use super::*;

const BUDGET: usize = 16 << 20;

fn world() -> World {
    World::with_flags(&["--memory-budget", &BUDGET.to_string()])
}

fn crowd(world: &World, count: usize) -> Vec<Client<'_>> {
    (0..count).map(|number| world.connect(hello(&number.to_string()))).collect()
}

#[test]
fn a_buffer_is_freed_as_soon_as_its_packet_has_been_handled() {
    let world = world();
    let mut clients = crowd(&world, 57);
    let idle = world.stats().memory_used;
    for client in &mut clients {
        let acks = client.send(&client.messages("t", AtLeastOnce, [1], 1_000_000));
        assert_eq!(acknowledged(&acks), [1]);
    }
    assert!(world.stats().memory_used < idle + (64 << 10));
}

#[test]
fn uploads_that_do_not_fit_together_take_turns() {
    let world = world();
    let mut clients = crowd(&world, 60);
    let packet = clients[0].messages("t", AtLeastOnce, [1], 1_000_000);
    let (start, end) = packet.split_at(900_000);
    clients.iter_mut().for_each(|client| _ = client.send(start));
    assert!(world.stats().memory_used <= BUDGET);
    clients.iter_mut().for_each(|client| client.queue(end));
    assert!(clients.iter_mut().all(|client| acknowledged(&client.send(b"")) == [1]));
}

#[test]
fn unfinished_uploads_hold_up_no_small_packet_and_give_way_to_a_large_one() {
    let world = world();
    let (mut stuck, mut other) = (crowd(&world, 60), world.connect(hello("other")));
    let packet = other.messages("t", AtLeastOnce, [1], 1_000_000);
    stuck.iter_mut().for_each(|client| _ = client.send(&packet[..900_000]));
    assert_eq!(acknowledged(&other.send(&other.messages("t", AtLeastOnce, [2], 50_000))), [2]);

    let mut acks = other.send(&packet);
    for _ in 0..60 {
        assert!(world.stats().memory_used <= BUDGET);
        world.advance(2000);
        acks.extend(other.send(b""));
    }
    assert_eq!(acknowledged(&acks), [1]);
    assert!(stuck.iter().any(|client| client.reason() == Some(Reason::QuotaExceeded)));
}

#[test]
fn a_pause_in_a_packet_costs_nothing_while_memory_is_plentiful() {
    let world = world();
    let mut client = world.connect(hello("a"));
    let packet = client.messages("t", AtLeastOnce, [1], 1_000_000);
    client.send(&packet[..1000]);
    (0..10).for_each(|_| world.advance(2000));
    assert_eq!(acknowledged(&client.send(&packet[1000..])), [1]);
}

#[test]
fn a_packet_larger_than_the_share_for_buffers_still_gets_through() {
    let world = world();
    let (mut subscriber, mut publisher) = (world.subscriber("s"), world.connect(hello("p")));
    publisher.queue(&publisher.messages("t", AtLeastOnce, 1..=3, 10_000_000));
    assert_eq!(numbers(&subscriber.take_all()), [1, 2, 3]);
    assert_eq!(acknowledged(&publisher.send(b"")), [1, 2, 3]);
}

#[test]
fn unread_output_is_counted_once_and_taken_back_when_memory_is_short() {
    let world = world();
    let mut publisher = world.connect(hello("p"));
    let mut deaf = Vec::from_iter((0..30).map(|number| {
        let id = &number.to_string();
        let mut client = world.connect(hello(id)).subscribed(if number < 20 { "all" } else { id });
        client.stop_reading();
        client
    }));
    let idle = world.stats().memory_used;
    publisher.send(&publisher.messages("all", AtMostOnce, [1], 1_000_000));
    assert!((1_000_000..1_100_000).contains(&(world.stats().memory_used - idle)));
    world.advance(10_000);
    assert!(!deaf.iter().any(Client::is_closed));

    for number in 20..30 {
        publisher.queue(&publisher.messages(&number.to_string(), AtMostOnce, [1], 1_000_000));
    }
    (0..10).for_each(|_| world.advance(2000));
    assert_eq!(publisher.send(PING), [Got::Pong]);
    deaf.retain(|client| client.reason() == Some(Reason::QuotaExceeded));
    assert!(!deaf.is_empty() && world.stats().memory_used < idle + BUDGET / 3);
}

#[test]
fn absent_sessions_queues_stay_within_the_budget() {
    let world = world();
    let mut publisher = world.connect(hello("p"));
    for id in (0..17).map(|number| number.to_string()) {
        world.connect(lasting(&id, 60)).subscribed(&id).hang_up();
        let acks = publisher.send(&publisher.messages(&id, AtLeastOnce, 1..=64, 60_000));
        assert_eq!(acknowledged(&acks).len(), 64);
        assert!(world.stats().memory_used <= BUDGET);
    }
}

#[test]
fn client_ids_and_wills_are_counted_and_refused_beyond_the_budget() {
    let long_id = |number: usize| lasting(&format!("{number:65535}"), 60);
    let large_will = |number: usize| {
        let mut connect = with_will(lasting(&number.to_string(), 60), 60);
        connect.last_will.as_mut().unwrap().message = vec![0; 65_535].into();
        connect
    };
    for connect in [&long_id as &dyn Fn(usize) -> v5::Connect, &large_will] {
        let world = world();
        let codes = (0..400).map(|number| {
            let (client, ack) = world.try_connect(V5, connect(number));
            client.hang_up();
            ack.reason_code
        });
        let refused = codes.filter(|code| *code == v5::ConnectAckReason::QuotaExceeded).count();
        let stats = world.stats();
        assert!(refused > 0 && refused + stats.sessions == 400);
        assert!((stats.sessions * 65_535..=BUDGET).contains(&stats.memory_used));
        assert!(world.log()[0].contains("memory budget"));

        (0..10).for_each(|_| world.advance(10_000));
        assert!(world.stats().sessions == 0 && world.stats().memory_used < BUDGET / 16);
    }
}

#[test]
fn topic_aliases_are_counted_and_refused_beyond_the_budget() {
    let world = world();
    let mut clients = crowd(&world, 20);
    for client in &mut clients {
        for alias in 1..=16 {
            let topic = &format!("{alias:60000}");
            client.send(&publish(
                V5,
                Outbound { topic, alias: Some(alias), ..Outbound::default() },
                b"",
            ));
        }
        assert!(world.stats().memory_used <= BUDGET);
    }
    assert_eq!((clients[0].reason(), clients[19].reason()), (None, Some(Reason::QuotaExceeded)));
}
