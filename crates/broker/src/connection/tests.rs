//! The protocol with no socket, under a clock that the test moves.

use std::task::Waker;

use super::*;
use crate::offline::World;

const SUBSCRIBE_ALL: &[u8] = b"\x82\x07\0\x01\0\0\x01#\x01";

impl World {
    fn new() -> Self {
        Self::with_flags(&[])
    }

    fn connect(&self, connect: v5::Connect) -> Connection {
        let mut connection = Connection::new(Arc::clone(&self.broker), self.now());
        assert_eq!(self.exchange(&mut connection, &encoded(connect, Version::V5))[0], 0x20);
        connection
    }

    fn subscriber(&self, id: &str) -> Connection {
        let mut connection = self.connect(hello(id));
        self.exchange(&mut connection, SUBSCRIBE_ALL);
        connection
    }

    fn exchange(&self, connection: &mut Connection, bytes: &[u8]) -> Vec<u8> {
        self.feed(connection, &mut bytes.into())
    }
}

fn hello(id: &str) -> v5::Connect {
    v5::Connect::default().client_id(id)
}

fn encoded(packet: impl Into<Control>, version: Version) -> BytesMut {
    let mut bytes = BytesMut::new();
    wire::encode(packet.into(), version, &mut bytes).unwrap();
    bytes
}

fn with_will(session_expiry_interval_secs: u32, delay: u32) -> v5::Connect {
    let will = v5::LastWill {
        qos: v5::QoS::AtMostOnce,
        retain: false,
        topic: "status".into(),
        message: "gone".into(),
        will_delay_interval_sec: Some(delay),
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: vec![("k".into(), "v".into())],
        is_utf8_payload: None,
        response_topic: None,
    };
    v5::Connect { session_expiry_interval_secs, last_will: Some(will), ..hello("a") }
}

fn reason(connection: &Connection) -> Option<Reason> {
    let (_, Ending::Fault(fault)) = connection.ending()? else { return None };
    Some(fault.reason)
}

#[test]
fn keep_alive_allows_half_as_long_again_from_the_last_whole_packet() {
    let world = World::new();
    let mut connection = world.connect(v5::Connect { keep_alive: 10, ..hello("a") });
    for (wait, bytes, expected) in [
        (14_999, &b"\xc0\0"[..], None),
        (14_999, b"\xc0", None),
        (1, b"", Some(Reason::KeepAliveTimeout)),
    ] {
        world.advance(wait);
        connection.check_deadline(world.now());
        world.exchange(&mut connection, bytes);
        assert_eq!(reason(&connection), expected);
    }
}

#[test]
fn a_will_comes_after_its_delay_or_at_the_sessions_end_whichever_is_first() {
    for (expiry, delay) in [(5, 9), (9, 5), (5, 5), (u32::MAX, 5)] {
        let world = World::new();
        let mut watcher = world.subscriber("watcher");
        world.connect(with_will(expiry, delay)).close(Ending::Lost, world.now());
        for (wait, is_due) in [(4999, false), (1, true), (100_000, false)] {
            world.advance(wait);
            assert_eq!(world.exchange(&mut watcher, b"").ends_with(b"gone"), is_due);
        }
        assert_eq!(world.broker.router.stats().sessions, 1 + usize::from(expiry == u32::MAX));
    }
}

#[test]
fn a_new_connection_cancels_a_delayed_will_only_if_it_resumes() {
    for (was_lost, clean_start) in [(false, false), (false, true), (true, false), (true, true)] {
        let world = World::new();
        let (mut watcher, mut old) =
            (world.subscriber("watcher"), world.connect(with_will(60, 30)));
        if was_lost {
            old.close(Ending::Lost, world.now());
        }
        let _new = world.connect(v5::Connect { clean_start, ..hello("a") });
        assert_eq!(world.exchange(&mut watcher, b"").ends_with(b"gone"), clean_start);
        world.exchange(&mut old, b"\x30\x04\0\x01t\0");
        world.advance(100_000);
        assert_eq!(
            (world.exchange(&mut watcher, b""), world.broker.router.stats().sessions),
            (vec![], 2)
        );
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
        (&encoded(hello("a"), Version::V5), ProtocolError), // a second CONNECT
    ] {
        let mut connection = world.connect(hello("a"));
        assert_eq!(world.exchange(&mut connection, bytes)[0], 0xe0);
        assert_eq!(reason(&connection), Some(expected), "{bytes:?}");
    }
}

#[test]
fn a_refused_connect_gets_the_answer_that_its_version_allows() {
    let world = World::new();
    let mut wild = with_will(0, 0);
    wild.last_will.as_mut().unwrap().topic = "a/+".into();
    for (bytes, code) in [
        (&b"\x10\x0f\0\x06MQIsdp\x03\x02\0\0\0\x01a"[..], Some(1)),
        (
            &encoded(v5::Connect { auth_method: Some("x".into()), ..hello("a") }, Version::V5),
            Some(0x8c),
        ),
        (&encoded(wild, Version::V5), Some(0x90)),
        (&encoded(hello("a\0"), Version::V5), Some(0x81)),
        (&encoded(hello("a\0"), Version::V311), None),
    ] {
        let mut connection = Connection::new(Arc::clone(&world.broker), world.now());
        assert_eq!(world.exchange(&mut connection, bytes).get(3).copied(), code);
        assert!(connection.ending().is_some());
    }
}

#[test]
fn a_large_payload_is_shared_and_small_packets_are_written_together() {
    let world = World::new();
    let mut subscribers = ["a", "b"].map(|id| world.subscriber(id));
    let large = [&b"\x30\x84\x10\0\x01t\0"[..], &[7; 2048]].concat();
    let small = b"\x30\x05\0\x01t\0!".repeat(50);
    world.exchange(&mut world.connect(hello("p")), &[&small[..], &large, &small].concat());
    let [a, b] = subscribers.each_mut().map(|subscriber| {
        subscriber.deliver(&mut Context::from_waker(Waker::noop()), world.now());
        let mut slices = [std::io::IoSlice::new(&[]); 9];
        assert_eq!(subscriber.peer.output.chunks_vectored(&mut slices), 3);
        slices[1].as_ptr()
    });
    assert_eq!(a, b);
    assert_eq!(world.exchange(&mut subscribers[0], b""), [&small[..], &large, &small].concat());
}

#[test]
fn large_messages_stay_in_the_inbox_while_the_output_is_full() {
    let world = World::new();
    let mut subscriber = world.subscriber("a");
    let large = [&b"\x30\x84\x80\x08\0\x01t\0"[..], &[7; 1 << 17]].concat();
    world.exchange(&mut world.connect(hello("p")), &large.repeat(10));
    assert_eq!(
        (world.exchange(&mut subscriber, b""), world.broker.router.stats().queued),
        (large, 9)
    );
}

#[test]
fn an_empty_client_id_needs_no_clean_start_in_mqtt_5() {
    let world = World::new();
    assert!(world.connect(hello("")).ending().is_none());
}

#[test]
fn packet_ids_go_round_and_skip_one_that_is_still_in_use() {
    let world = World::new();
    let (mut subscriber, mut publisher) = (world.subscriber("a"), world.connect(hello("p")));
    let mut next_id = |acknowledges: bool| {
        world.exchange(&mut publisher, b"\x32\x06\0\x01t\0\x01\0");
        let [_, _, _, _, _, high, low, _] = world.exchange(&mut subscriber, b"")[..] else {
            panic!()
        };
        if acknowledges {
            world.exchange(&mut subscriber, &[0x40, 2, high, low]);
        }
        u16::from_be_bytes([high, low])
    };
    assert_eq!(next_id(false), 1);
    assert!((0..65_536).map(|_| next_id(true)).eq((2..=u16::MAX).chain([2, 3])));
}

#[test]
fn a_flood_is_taken_in_turns() {
    let world = World::new();
    let (mut connection, mut input) =
        (world.connect(hello("a")), BytesMut::from(&[0xc0, 0].repeat(3 * TURN)[..]));
    assert!(connection.receive(&mut input, world.now()));
    assert_eq!(input.len(), 2 * 2 * TURN);
}

#[test]
fn no_damage_to_a_conversation_causes_a_panic_or_leaves_it_connected() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(1));
    let v5 = b"\x34\x10\0\x01t\0\x01\x0a\x02\0\0\0\x09\x26\0\0\0\0\x62\x02\0\x01\x40\x02\0\x01\xa2\x06\0\x01\0\0\x01#\xe0\0";
    let v311 = b"\x82\x06\0\x01\0\x01#\x02\x34\x06\0\x01t\0\x01!\x50\x02\0\x01\x70\x02\0\x01\xe0\0";
    let clean = v5::Connect { clean_start: true, ..hello("a") };
    let conversations = [
        [&encoded(with_will(0, 0), Version::V5), SUBSCRIBE_ALL, v5].concat(),
        [&encoded(clean, Version::V311)[..], v311].concat(),
    ];
    for round in 0..30_000 {
        let mut bytes = conversations[round % 2].clone();
        for _ in 0..round % 3 {
            let at = random.usize(..bytes.len());
            bytes[at] = if random.bool() { random.u8(..) } else { bytes[at] ^ 1 << random.u8(..8) };
        }
        let (mut connection, mut input) =
            (Connection::new(Arc::clone(&world.broker), world.now()), BytesMut::new());
        for piece in bytes.chunks(random.usize(1..40)) {
            input.extend_from_slice(piece);
            connection.receive(&mut input, world.now());
            connection.deliver(&mut Context::from_waker(Waker::noop()), world.now());
        }
        assert!(round % 3 > 0 || matches!(connection.ending(), Some((_, Ending::Goodbye { .. }))));
        connection.close(Ending::Lost, world.now());
    }
    let stats = world.broker.router.stats();
    assert_eq!(
        (stats.sessions - stats.detached_sessions, world.broker.connected.load(Relaxed)),
        (0, 0)
    );
}
