//! Packets, good and bad.

use std::task::{Context, Waker};

use bytes::Buf;

use super::*;
use crate::connection::TURN;
use crate::offline::Task;

#[test]
fn keep_alive_allows_half_as_long_again_from_the_last_byte() {
    let world = World::new();
    let mut client = world.connect(v5::Connect { keep_alive: 10, ..hello("a") });
    for (wait, bytes, expected) in [
        (14_999, PING, None),
        (14_999, b"\x30", None),
        (14_999, b"\x09", None),
        (14_999, b"", None),
        (1, b"", Some(Reason::KeepAliveTimeout)),
    ] {
        world.advance(wait);
        client.send(bytes);
        assert_eq!(client.reason(), expected);
    }
}

#[test]
fn each_fault_has_its_reason() {
    use Reason::*;
    let world = World::new();
    for (bytes, expected) in [
        (&b"\x36\x06\0\x01t\0\x01\0"[..], MalformedPacket), // QoS 3
        (b"\x38\x04\0\x01t\0", MalformedPacket),            // DUP at QoS 0
        (b"\x32\x06\0\x01t\0\0\0", ProtocolError),          // packet id 0
        (b"\x30\x04\0\x01\xff\0", MalformedPacket),         // not UTF-8
        (b"\x30\x03\0\0\0", ProtocolError),                 // no topic
        (b"\x30\x04\0\x01t\x05", MalformedPacket),          // properties past the end
        (b"\x30\x07\0\x01t\x03\x23\0\0", TopicAliasInvalid), // alias 0
        (b"\x30\x06\0\x01t\x02\x0b\x01", ProtocolError),    // a subscription identifier
        (b"\x30\x06\0\x01t\x02\x01\x02", ProtocolError),    // payload format 2
        (b"\x30\x08\0\x01t\x04\x01\0\x01\0", ProtocolError), // payload format twice
        (b"\x30\x08\0\x01t\x04\x08\0\x01#", ProtocolError), // a wildcard to respond to
        (b"\x30\x06\0\x01t\x02\xff\0", MalformedPacket),    // an unknown property
        (b"\x82\x07\0\x01\0\0\x01\0\0", MalformedPacket),   // U+0000 in a filter
        (b"\x82\x03\0\x01\0", ProtocolError),               // no filter
        (b"\x80\x07\0\x01\0\0\x01#\0", MalformedPacket),    // SUBSCRIBE's flags
        (b"\xc0\x01\0", MalformedPacket),                   // PINGREQ with a body
        (b"\x82\x80\x80\x10", PacketTooLarge),              // a SUBSCRIBE of over 256 KiB
        (b"\xc0\x80\0", MalformedPacket),                   // a length that is not minimal
        (b"\x30\x05\0\x01t\x80\0", MalformedPacket),        // that of the properties
        (b"\xe0\x06\0\x04\x1f\0\x01\0", MalformedPacket),   // U+0000 in DISCONNECT's reason
        (b"\x40\x08\0\x01\0\x04\x1f\0\x01\0", MalformedPacket), // in PUBACK's
        (b"\x62\x05\0\x01\0\0!", MalformedPacket),          // a byte after PUBREL's end
        (b"\xe0\x03\0\0!", MalformedPacket),                // after DISCONNECT's
        (b"\x50\x0a\0\x01\0\x06\x1f\0\0\x1f\0\0", ProtocolError), // a reason twice
        (b"\x82\x09\0\x01\x02\x0b\0\0\x01#\0", ProtocolError), // subscription id 0
        (b"\x82\x0b\0\x01\x04\x0b\x01\x0b\x02\0\x01#\0", ProtocolError), // two of them
        (b"\x82\x07\0\x01\0\0\x01#\x03", ProtocolError),    // QoS 3
        (b"\x82\x07\0\x01\0\0\x01#\x30", ProtocolError),    // Retain Handling 3
        (b"\x82\x07\0\x01\0\0\x01#\x40", MalformedPacket),  // a reserved option
        (&encoded(hello("a"), V5), ProtocolError),          // a second CONNECT
    ] {
        let mut client = world.connect(hello("a"));
        assert_eq!(client.send_raw(bytes)[0], 0xe0);
        assert_eq!(client.reason(), Some(expected), "{bytes:?}");
    }
}

#[test]
fn a_refused_connect_gets_the_answer_that_its_version_allows() {
    let world = World::new();
    let with = |properties: &[u8], more: &[u8]| {
        let body = [
            b"\0\x04MQTT\x05\x02\0\0",
            &[properties.len() as u8][..],
            properties,
            b"\0\x01a",
            more,
        ]
        .concat();
        [&[0x10, body.len() as u8][..], &body].concat()
    };
    let mut wild = with_will(hello("a"), 0);
    wild.last_will.as_mut().unwrap().topic = "a/+".into();
    for (bytes, code) in [
        (&b"\x10\x0f\0\x06MQIsdp\x04\x02\0\0\0\x01a"[..], Some(1)),
        (b"\x10\x0e\0\x06MQIsdp\x03\x02\0\0\0\0", Some(2)),
        (b"\x10\x0c\0\x04MQTT\x04\0\0\0\0\0", Some(2)),
        (b"\x10\x0e\0\x04MQTT\x04\x02\0\0\0\x01a!", None),
        (&with(b"", b"\0\x03ann"), Some(0x81)), // a user name without its flag
        (&with(b"\x16\0\0", b""), Some(0x82)),  // Authentication Data without a method
        (&with(b"\x21\0\0", b""), Some(0x82)),  // Receive Maximum 0
        (&with(b"\x27\0\0\0\0", b""), Some(0x82)), // Maximum Packet Size 0
        (&with(b"\x17\x02", b""), Some(0x82)),  // a flag of 2
        (&with(b"\x22\0\x01\x22\0\x01", b""), Some(0x82)), // a property twice
        (&with(b"\x23\0\x01", b""), Some(0x81)), // another packet's
        (
            &encoded(v5::Connect { max_packet_size: 50.try_into().ok(), ..hello("") }, V5),
            Some(0x95),
        ),
        (&encoded(v5::Connect { auth_method: Some("x".into()), ..hello("a") }, V5), Some(0x8c)),
        (&encoded(wild, V5), Some(0x90)),
        (&encoded(hello("a\0"), V5), Some(0x81)),
        (&encoded(hello("a\0"), V311), None),
    ] {
        let mut client = world.client(V5);
        assert_eq!(client.send_raw(bytes).get(3).copied(), code);
        assert!(client.is_closed());
    }
}

#[test]
fn filters_whose_answer_would_not_fit_close_the_connection_and_change_nothing() {
    for (count, is_answered) in [(95, true), (96, false)] {
        let world = World::new();
        let mut client =
            world.connect(v5::Connect { max_packet_size: 100.try_into().ok(), ..lasting("a", 60) });
        let topic_filters =
            Vec::from_iter((0..count).map(|n| (n.to_string().into(), Default::default())));
        let subscribe = v5::Subscribe {
            packet_id: NonZeroU16::MIN,
            id: None,
            user_properties: Vec::new(),
            topic_filters,
        };
        assert_eq!(client.send_raw(&encoded(subscribe, V5))[0] == 0x90, is_answered);
        assert_eq!(client.reason(), (!is_answered).then_some(Reason::PacketTooLarge));
        assert_eq!(world.stats().subscriptions, if is_answered { count } else { 0 });
    }
}

#[test]
fn mqtt_3_1_is_spoken_with_no_session_present_and_with_dup_on_a_subscribe() {
    let world = World::new();
    for _ in 0..2 {
        let mut client = world.client(V311);
        assert_eq!(client.send_raw(b"\x10\x0f\0\x06MQIsdp\x03\0\0\0\0\x01a"), b"\x20\x02\0\0");
        assert_eq!(client.send_raw(b"\x8a\x06\0\x01\0\x01t\0"), b"\x90\x03\0\x01\0");
        assert_eq!(
            client.send(&client.message("t", AtMostOnce, 0, b"!")),
            [Got::Message(0, b"!".into())]
        );
        client.hang_up();
    }
}

#[test]
fn a_bridge_gets_no_echo_keeps_retain_flags_and_may_say_its_own_state() {
    let world = World::new();
    let mut bridge = world.client(V311);
    assert_eq!(bridge.send_raw(b"\x10\x0d\0\x04MQTT\x84\x02\0\0\0\x01b")[3], 0);
    let (mut bridge, mut local) =
        (bridge.subscribed("#"), world.connect(hello("a")).subscribed("$SYS/broker/connection/#"));
    assert_eq!(bridge.send(&bridge.message("t", AtMostOnce, 0, b"in")), []);
    local.send(&publish(V5, Outbound { topic: "t", retain: true, ..Outbound::default() }, b"!"));
    assert_eq!(bridge.send_raw(b""), b"\x31\x04\0\x01t!");
    for id in ["b", "other"] {
        bridge.send(&bridge.message(
            &format!("$SYS/broker/connection/{id}/state"),
            AtMostOnce,
            0,
            id.as_bytes(),
        ));
    }
    assert_eq!(local.take(), [b"b"]);
}

#[test]
fn a_replay_finishes_after_its_unsubscribe() {
    let world = World::new();
    let mut publisher = world.connect(hello("p"));
    for n in 0..100 {
        let head = Outbound {
            topic: &format!("v/{n}"),
            qos: AtLeastOnce,
            packet_id: 1,
            retain: true,
            ..Outbound::default()
        };
        publisher.send(&publish(V5, head, b"!"));
    }
    let mut reader = world.connect(with_window("r", 10));
    let first = reader.send(b"\x82\x07\0\x01\0\0\x01#\x01");
    assert_eq!(reader.send_raw(b"\xa2\x06\0\x02\0\0\x01#")[0], 0xb0);
    assert_eq!((reader.acknowledge(&first).len(), reader.take_all().len()), (10, 90));
}

#[test]
fn control_characters_and_non_characters_are_refused_in_every_topic_unless_allowed() {
    for character in ['\r', '\n', '\u{1}', '\u{7f}', '\u{85}', '\u{fdd0}', '\u{ffff}', '\u{1fffe}']
    {
        let topic = &format!("z/a{character}");
        for (flags, is_allowed) in [(&[][..], false), (&["--allow-control-characters"], true)] {
            let world = World::with_flags(flags);
            for version in [V5, V311] {
                let mut client = world.connect_as(version, hello("a"));
                assert_eq!(client.subscribe(topic) == 1, is_allowed);
                let head = Outbound { topic, retain: true, ..Outbound::default() };
                client.send(&publish(version, head, b"1"));
                assert_eq!(client.reason(), (!is_allowed).then_some(Reason::TopicNameInvalid));
                assert_eq!(world.stats().retained, usize::from(is_allowed));
            }
            let mut will = with_will(hello("b"), 0);
            will.last_will.as_mut().unwrap().topic = topic.as_str().into();
            assert_eq!(world.try_connect(V5, will).0.is_closed(), !is_allowed);

            let response = [&[8, 0, topic.len() as u8], topic.as_bytes()].concat();
            let mut request = BytesMut::new();
            Outbound { topic: "t", forwarded_size: response.len(), ..Outbound::default() }
                .write(V5, &mut request);
            let mut client = world.connect(hello("c"));
            client.send(&[&request, &response[..]].concat());
            assert_eq!(client.is_closed(), !is_allowed);
        }
    }
}

#[test]
fn a_message_or_will_that_expires_at_once_reaches_only_those_who_are_waiting() {
    let world = World::new();
    let mut waiting = world.subscriber("waiting");
    world.connect(lasting("absent", 60)).subscribed("#").hang_up();

    let mut will = with_will(hello("p"), 0);
    will.last_will.as_mut().unwrap().message_expiry_interval = 0x0102_0304.try_into().ok();
    let mut connect = encoded(will, V5);
    let at = connect.windows(4).position(|bytes| bytes == [1, 2, 3, 4]).unwrap();
    connect[at..at + 4].fill(0);
    let mut publisher = world.client(V5);
    assert_eq!(publisher.send_raw(&connect)[3], 0);
    let head = Outbound { topic: "t", qos: AtLeastOnce, packet_id: 1, ..Outbound::default() };
    let answers = publisher.send(&publish(V5, Outbound { expiry: Some(0), ..head }, b"now"));
    assert_eq!(answers, [Got::Ack(1, 0)]);
    publisher.hang_up();
    assert_eq!(waiting.take(), [&b"now"[..], b"gone"]);

    world.advance(1000);
    let mut absent = world.client(V5);
    assert_eq!(absent.send(&encoded(lasting("absent", 60), V5)).len(), 1);
}

#[test]
fn a_large_payload_is_shared_and_small_packets_are_written_together() {
    let world = World::new();
    let mut subscribers = ["a", "b"].map(|id| world.subscriber(id));
    subscribers.iter_mut().for_each(Client::stop_reading);
    let large = [&b"\x30\x84\x10\0\x01t\0"[..], &[7; 2048]].concat();
    let small = b"\x30\x05\0\x01t\0!".repeat(50);
    let all = [&small[..], &large, &small].concat();
    world.connect(hello("p")).send(&all);
    let [a, b] = subscribers.each_ref().map(|subscriber| {
        let mut task = subscriber.line.0.borrow_mut();
        let (output, mut slices) = (task.connection.output(), [std::io::IoSlice::new(&[]); 9]);
        assert_eq!(output.chunks_vectored(&mut slices), 3);
        slices[1].as_ptr()
    });
    assert_eq!(a, b);
    subscribers[0].line.with_pipe(|pipe| pipe.write_room = usize::MAX);
    assert_eq!(subscribers[0].send_raw(b""), all);
}

#[test]
fn large_messages_stay_in_the_inbox_while_the_output_is_full() {
    let world = World::new();
    let mut subscriber = world.subscriber("a");
    subscriber.stop_reading();
    let mut publisher = world.connect(hello("p"));
    publisher.send(&publisher.messages("t", AtMostOnce, 1..=10, 1 << 17));
    assert_eq!(world.stats().queued, 9);
}

#[test]
fn an_empty_client_id_needs_no_clean_start_in_mqtt_5() {
    assert!(!World::new().connect(lasting("", 0)).is_closed());
}

#[test]
fn packet_ids_go_round_and_skip_one_that_is_still_in_use() {
    let world = World::new();
    let (mut subscriber, mut publisher) = (world.subscriber("a"), world.connect(hello("p")));
    let mut next_id = |acknowledges: bool| {
        publisher.send_raw(b"\x32\x06\0\x01t\0\x01\0");
        let [_, _, _, _, _, high, low, _] = subscriber.send_raw(b"")[..] else { panic!() };
        if acknowledges {
            subscriber.send_raw(&[0x40, 2, high, low]);
        }
        u16::from_be_bytes([high, low])
    };
    assert_eq!(next_id(false), 1);
    assert!((0..65_536).map(|_| next_id(true)).eq((2..=u16::MAX).chain([2, 3])));
}

#[test]
fn a_flood_is_taken_in_turns() {
    let world = World::new();
    let mut client = world.connect(hello("a"));
    client.queue(&PING.repeat(30 * TURN));
    let Task { connection, pipe, .. } = &mut *client.line.0.borrow_mut();
    let (mut is_busy, mut answers) = (true, Vec::new());
    while is_busy {
        is_busy = connection.poll(pipe, &mut Context::from_waker(Waker::noop()), world.now());
        answers.push(std::mem::take(&mut pipe.to_client).len() / 2);
    }
    assert_eq!((answers.iter().sum(), answers.iter().max()), (30 * TURN, Some(&TURN)));
}

#[test]
fn no_damage_to_a_conversation_causes_a_panic_or_leaves_it_connected() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(1));
    let v5 = b"\x82\x07\0\x01\0\0\x01#\x01\x34\x10\0\x01t\0\x01\x0a\x02\0\0\0\x09\x26\0\0\0\0\x62\x02\0\x01\x40\x02\0\x01\xa2\x06\0\x01\0\0\x01#\xe0\0";
    let v311 = b"\x82\x06\0\x01\0\x01#\x02\x34\x06\0\x01t\0\x01!\x50\x02\0\x01\x70\x02\0\x01\xe0\0";
    let conversations = [
        [&encoded(with_will(lasting("a", 0), 0), V5)[..], v5].concat(),
        [&encoded(hello("a"), V311)[..], v311].concat(),
    ];
    for round in 0..30_000 {
        let mut bytes = conversations[round % 2].clone();
        for _ in 0..round % 3 {
            let at = random.usize(..bytes.len());
            bytes[at] = if random.bool() { random.u8(..) } else { bytes[at] ^ 1 << random.u8(..8) };
        }
        let mut client = world.client(V5);
        bytes.chunks(random.usize(1..40)).for_each(|piece| _ = client.send_raw(piece));
        assert!(round % 3 > 0 || client.is_closed() && client.reason().is_none());
        client.hang_up();
    }
    let (connected, stats) = world.census();
    assert_eq!((stats.sessions - stats.detached_sessions, connected), (0, 0));
}
