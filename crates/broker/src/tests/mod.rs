//! The broker with no socket, under a clock that the test moves.

mod access;
mod backpressure;
mod lifecycle;
mod log;
mod memory;
mod protocol;
mod store;

use std::num::NonZeroU16;

use bytes::BytesMut;
use topicroute::QoS::{self, AtLeastOnce, AtMostOnce, ExactlyOnce};
use topicroute::RouterStats;
use topicroute_wire::Version::{self, V5, V311};
use topicroute_wire::{self as wire, Control, Frame, LARGEST_PACKET, Outbound, Packet, Reason, v5};

use crate::connection::Ending;
use crate::offline::{Line, World};

const PING: &[u8] = b"\xc0\0";
const GOODBYE: &[u8] = b"\xe0\0";

struct Client<'a> {
    world: &'a World,
    line: Line,
    version: Version,
}

/// A packet from the broker.
#[derive(Clone, Debug, PartialEq)]
enum Got {
    /// With its packet id, or 0.
    Message(u16, Vec<u8>),
    /// PUBACK or PUBREC, with its packet id and reason code.
    Ack(u16, u8),
    Pong,
    Other(Box<Control>),
}

impl World {
    fn new() -> Self {
        Self::with_flags(&[])
    }

    fn stats(&self) -> RouterStats {
        self.census().1
    }

    fn client(&self, version: Version) -> Client<'_> {
        Client { world: self, line: self.dial(), version }
    }

    /// Also gives the CONNACK, good or bad.
    fn try_connect(&self, version: Version, connect: v5::Connect) -> (Client<'_>, v5::ConnectAck) {
        let mut client = self.client(version);
        let answers = client.send(&encoded(connect, version));
        let Some(Got::Other(first)) = answers.first() else { panic!("{answers:?}") };
        let Control::ConnectAck(ack) = &**first else { panic!("{answers:?}") };
        (client, (**ack).clone())
    }

    fn connect_as(&self, version: Version, connect: v5::Connect) -> Client<'_> {
        let (client, ack) = self.try_connect(version, connect);
        assert_eq!(ack.reason_code, v5::ConnectAckReason::Success);
        client
    }

    fn connect(&self, connect: v5::Connect) -> Client<'_> {
        self.connect_as(V5, connect)
    }

    /// To every topic, at QoS 1.
    fn subscriber(&self, id: &str) -> Client<'_> {
        self.connect(hello(id)).subscribed("#")
    }
}

impl Client<'_> {
    /// At QoS 1.
    fn subscribed(mut self, filter: &str) -> Self {
        assert_eq!(self.subscribe(filter), 1);
        self
    }

    /// Gives the SUBACK's code.
    fn subscribe(&mut self, filter: &str) -> u8 {
        let options = v5::SubscriptionOptions { qos: v5::QoS::AtLeastOnce, ..Default::default() };
        let subscribe = v5::Subscribe {
            packet_id: NonZeroU16::MIN,
            id: None,
            user_properties: Vec::new(),
            topic_filters: vec![(filter.into(), options)],
        };
        let answer = self.send_raw(&encoded(subscribe, self.version));
        assert_eq!(answer[0], 0x90);
        answer[usize::from(answer[1]) + 1]
    }

    fn send_raw(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.world.send(&mut self.line, bytes)
    }

    /// Lets the broker do all that it can, and gives what it has written.
    fn send(&mut self, bytes: &[u8]) -> Vec<Got> {
        if !bytes.is_empty() {
            self.queue(bytes);
        }
        let packets = self.read_whole_packets();
        assert!(self.line.0.borrow().pipe.to_client.is_empty());
        packets
    }

    /// The same, but a packet that is partly written stays on the socket.
    fn read_whole_packets(&mut self) -> Vec<Got> {
        let (output, mut packets) = (self.send_raw(b""), Vec::new());
        let mut rest = &output[..];
        while let Some(frame) = Frame::first(rest, LARGEST_PACKET).unwrap() {
            rest = &rest[frame.size()..];
            packets.push(match frame.decode(self.version).unwrap() {
                Packet::Publish(it) => {
                    Got::Message(it.packet_id.map_or(0, NonZeroU16::get), it.payload.to_vec())
                }
                Packet::Control(Control::PublishAck(ack) | Control::PublishReceived(ack)) => {
                    Got::Ack(ack.packet_id.get(), ack.reason_code.into())
                }
                Packet::Control(Control::PingResponse) => Got::Pong,
                Packet::Control(other) => Got::Other(other.into()),
            });
        }
        self.line.0.borrow_mut().pipe.to_client = rest.to_vec();
        packets
    }

    /// Puts bytes on the socket, and gives the broker no turn yet.
    fn queue(&mut self, bytes: &[u8]) {
        self.line.with_pipe(|pipe| pipe.to_broker.extend(bytes));
    }

    /// The bytes that the broker has yet to read.
    fn unread(&self) -> usize {
        self.line.0.borrow().pipe.to_broker.len()
    }

    fn stop_reading(&mut self) {
        self.line.with_pipe(|pipe| pipe.write_room = 0);
    }

    /// The payloads that have come, each of which it acknowledges with its next bytes.
    fn take(&mut self) -> Vec<Vec<u8>> {
        let packets = self.send(b"");
        self.acknowledge(&packets)
    }

    /// The same, until no more come.
    fn take_all(&mut self) -> Vec<Vec<u8>> {
        let batches = std::iter::repeat_with(|| self.take());
        batches.take_while(|batch| !batch.is_empty()).flatten().collect()
    }

    /// Queues a PUBACK for each message among `packets`, and gives their payloads.
    fn acknowledge(&mut self, packets: &[Got]) -> Vec<Vec<u8>> {
        let mut payloads = Vec::new();
        for packet in packets {
            let Got::Message(id, payload) = packet else { continue };
            if *id > 0 {
                self.queue(&[[0x40, 2], id.to_be_bytes()].concat());
            }
            payloads.push(payload.clone());
        }
        payloads
    }

    fn hang_up(self) {
        self.world.hang_up(self.line);
    }

    fn is_closed(&self) -> bool {
        self.line.0.borrow().connection.ending().is_some()
    }

    /// The fault for which the broker has closed it.
    fn reason(&self) -> Option<Reason> {
        let task = self.line.0.borrow();
        let Ending::Fault(fault) = task.connection.ending()? else { return None };
        Some(fault.reason)
    }

    /// A PUBLISH in its version. The id is left out at QoS 0.
    fn message(&self, topic: &str, qos: QoS, packet_id: u16, payload: &[u8]) -> Vec<u8> {
        publish(self.version, Outbound { topic, qos, packet_id, ..Outbound::default() }, payload)
    }

    /// Messages whose packet ids and [payloads](numbered) are these numbers.
    fn messages(
        &self,
        topic: &str,
        qos: QoS,
        numbers: impl IntoIterator<Item = u16>,
        size: usize,
    ) -> Vec<u8> {
        numbers.into_iter().flat_map(|n| self.message(topic, qos, n, &numbered(n, size))).collect()
    }
}

fn publish(version: Version, head: Outbound<'_>, payload: &[u8]) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    Outbound { payload_size: payload.len(), ..head }.write(version, &mut bytes);
    [&bytes, payload].concat()
}

/// A payload of this size that starts with `number`.
fn numbered(number: u16, size: usize) -> Vec<u8> {
    [&number.to_be_bytes()[..], &vec![0; size - 2]].concat()
}

fn numbers(payloads: &[Vec<u8>]) -> Vec<u16> {
    payloads.iter().map(|payload| u16::from_be_bytes([payload[0], payload[1]])).collect()
}

/// The packet ids of the acknowledgements among `packets`, all of which must be good.
fn acknowledged(packets: &[Got]) -> Vec<u16> {
    let acks = packets.iter().filter_map(|packet| match packet {
        Got::Ack(id, code) => Some((*id, *code)),
        _ => None,
    });
    acks.inspect(|(id, code)| assert!(*code < 0x80, "{id}: {code:#x}")).map(|(id, _)| id).collect()
}

fn hello(id: &str) -> v5::Connect {
    v5::Connect { clean_start: true, keep_alive: 0, ..v5::Connect::default().client_id(id) }
}

/// For a session that outlives its connection by this many seconds.
fn lasting(id: &str, session_expiry_interval_secs: u32) -> v5::Connect {
    v5::Connect { clean_start: false, session_expiry_interval_secs, ..hello(id) }
}

/// For a client that takes this many messages at a time.
fn with_window(id: &str, messages: u16) -> v5::Connect {
    v5::Connect { receive_max: NonZeroU16::new(messages), ..hello(id) }
}

/// With "gone" for `status` as its will.
fn with_will(connect: v5::Connect, delay: u32) -> v5::Connect {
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
    v5::Connect { last_will: Some(will), ..connect }
}

fn encoded(packet: impl Into<Control>, version: Version) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    wire::encode(packet.into(), version, &mut bytes).unwrap();
    bytes.into()
}
