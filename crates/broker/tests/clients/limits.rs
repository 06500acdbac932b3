//! The limits of each side, and clients that misbehave.

use super::*;

#[test]
fn the_clients_receive_maximum_is_kept() {
    let broker = Broker::start(&[]);
    let mut client = broker.connect_with(V5, with("a", |p| p.receive_maximum = Some(2)), None).0;
    client.subscribe("feed", ExactlyOnce);
    let mut publisher = broker.connect(V5, "p");
    [ExactlyOnce, AtLeastOnce, AtLeastOnce, AtLeastOnce]
        .into_iter()
        .for_each(|qos| _ = publisher.publish(message("feed", "", qos)));
    let [first, second] = [(); 2].map(|()| client.peek().pkid);
    client.send(Packet::PubRec(PubRec::new(first, None)));
    assert!(matches!(client.receive(), Some(Packet::PubRel(_))));
    for ack in
        [Packet::PubComp(PubComp::new(first, None)), Packet::PubAck(PubAck::new(second, None))]
    {
        client.expect_nothing();
        client.send(ack);
        client.peek();
    }
    let _newer = broker.connect(V5, "a");
    client.expect_close(Reason::SessionTakenOver);
}

#[test]
fn the_brokers_receive_maximum_is_enforced() {
    let broker = Broker::start(&[]);
    let (mut client, ack) = broker.connect_with(V5, connect("a"), None);
    let maximum = ack.properties.unwrap().receive_max.unwrap();
    for pkid in 1..=maximum + 1 {
        client.send(Packet::Publish(Publish { pkid, ..message("feed", "", ExactlyOnce) }));
    }
    assert!((0..maximum).all(|_| matches!(client.receive(), Some(Packet::PubRec(_)))));
    client.expect_close(Reason::ReceiveMaximumExceeded);
}

#[test]
fn packet_sizes_are_limited_to_the_byte_in_both_directions() {
    let broker = Broker::start(&["--max-packet-size", "100"]);
    // Nine bytes and the payload on MQTT 5.0, and one fewer on 3.1.1.
    let of_size = |size: usize| message("ab", &"x".repeat(size - 9), AtLeastOnce);
    let (mut small, ack) =
        broker.connect_with(V5, with("small", |p| p.max_packet_size = Some(50)), None);
    assert_eq!(ack.properties.unwrap().max_packet_size, Some(100));
    small.subscribe("ab", AtLeastOnce);
    for (version, largest) in [(V5, 100), (V311, 101)] {
        let mut publisher = broker.connect(version, "p");
        [largest, 51, 50].into_iter().for_each(|size| _ = publisher.publish(of_size(size)));
        assert_eq!(small.take().payload.len(), 41);
        publisher.send(Packet::Publish(of_size(largest + 1)));
        publisher.expect_close(Reason::PacketTooLarge);
    }
    broker.expect_metric("topicroute_dropped_total{reason=\"undeliverable\"} 4");

    let [mut publisher, mut large] = ["p", "large"].map(|id| broker.connect(V5, id));
    small.subscribe("$share/g/cd", AtLeastOnce);
    large.subscribe("$share/g/cd", AtLeastOnce);
    publisher.publish(Publish { topic: "cd".into(), ..of_size(100) });
    assert_eq!(large.take().payload.len(), 91);
}

#[test]
fn connections_sessions_and_the_wait_for_connect_are_limited() {
    let broker =
        Broker::start(&["--max-connections", "2", "--max-sessions", "2", "--connect-timeout", "1"]);
    let expect_full = |cause: &str| {
        assert_eq!(
            broker.connect_with(V311, connect("c"), None).1.code,
            ConnectReturnCode::ServiceUnavailable
        );
        let ack = broker.connect_with(V5, connect("c"), None).1;
        assert!(
            ack.code == ConnectReturnCode::QuotaExceeded
                && ack.properties.unwrap().reason_string.unwrap().contains(cause)
        );
    };
    let [(_a, _), (_b, _)] = ["a", "b"].map(|id| broker.resume(V5, id));
    expect_full("2 connections");
    let (again, is_present) = broker.resume(V5, "b");
    assert!(is_present, "a takeover needs no spare place");
    again.disconnect();
    broker.expect_metric("topicroute_broker_connections 1");
    expect_full("2 sessions");

    let mut mute = broker.dial(V5);
    mute.stream.write_all(b"\x10\x20\0").unwrap();
    assert_eq!(mute.receive(), None);
}

#[test]
fn a_malformed_packet_closes_only_its_own_connection() {
    let broker = Broker::start(&[]);
    let mut bystander = broker.connect(V5, "bystander");
    bystander.subscribe("#", AtMostOnce);
    for version in BOTH {
        for (bytes, reason) in [
            (&b"\x30\x05\0\x02a\0\0"[..], Reason::MalformedPacket),
            (b"\x30\x05\0\x02a+\0", Reason::TopicNameInvalid),
            (b"\x30\xff\xff\xff\xff", Reason::MalformedPacket),
            (b"\xd0\0", Reason::ProtocolError),
        ] {
            let mut client = broker.connect(version, "a");
            client.stream.write_all(bytes).unwrap();
            client.expect_close(reason);
        }
    }
    let mut browser = broker.dial(V5);
    browser.stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(browser.receive(), None);
    bystander.expect_nothing();
}

#[test]
fn a_client_that_never_reads_loses_only_its_own_messages() {
    let broker = Broker::start(&["--max-queued", "10"]);
    let [mut publisher, mut deaf, mut quick] =
        ["p", "deaf", "quick"].map(|id| broker.connect(V5, id));
    deaf.subscribe("feed", AtMostOnce);
    quick.subscribe("feed", AtMostOnce);
    let mut watcher = broker.connect(V5, "watcher");
    for n in 0..600 {
        let payload = n.to_string() + &" ".repeat(100_000);
        publisher.publish(message("feed", &payload, AtLeastOnce));
        assert!(quick.take().payload == payload);
    }
    watcher.subscribe("$SYS/broker/publish/messages/dropped", AtMostOnce);
    while watcher.take().payload == "0" {}
    broker.connect(V5, "deaf").expect_nothing();
}

#[test]
fn a_flood_from_a_client_that_never_reads_is_stopped_at_its_socket() {
    let broker = Broker::start(&[]);
    let (mut flooder, mut other) = (broker.connect(V311, "flooder"), broker.connect(V311, "other"));
    flooder.stream.set_write_timeout(Some(std::time::Duration::from_secs(2))).unwrap();
    let pings = [0xc0, 0].repeat(1 << 19);
    let megabytes = (0..256).take_while(|_| {
        other.expect_nothing();
        flooder.stream.write_all(&pings).is_ok()
    });
    assert!(megabytes.count() < 256);
    other.expect_nothing();
}
