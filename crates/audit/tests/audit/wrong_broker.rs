//! A small broker on loopback, with one fault of the test's choosing.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::{Buf, BytesMut};
use topicroute::{SubscriptionFilter, TopicName};
use topicroute_wire::v5::{self, PublishAckReason, SubscribeAckReason};
use topicroute_wire::{self as wire, Control, Frame, Outbound, Packet, Publish, Version};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    None,
    HashSkipsParent,
    PlusSkipsEmpty,
    MatchesByPrefix,
    WildcardsSeeDollar,
    ChangesTopics,
    DeliversNothing,
    /// It grants `dev/0/temp`, and never serves it.
    ForgetsOneFilter,
    /// Only the user `writer` may publish.
    HasOneWriter,
    ForwardsBadProperties,
    /// These three are about whatever holds `secret`.
    Refuses,
    RefusesThenCloses,
    Closes,
    NeverAcknowledges,
    NeverStopsTalking,
    TakesOnlyQos0,
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) connections: usize,
    pub(crate) subscribed: Vec<(String, v5::SubscriptionOptions)>,
    /// Each topic, and its RETAIN flag.
    pub(crate) published: Vec<(String, bool)>,
    routes: Vec<(String, Peer)>,
}

#[derive(Clone)]
struct Peer(Arc<Mutex<TcpStream>>, Version, Option<String>);

impl Peer {
    fn send(&self, packet: impl Into<Control>) {
        let mut bytes = BytesMut::new();
        wire::encode(packet.into(), self.1, &mut bytes).unwrap();
        let _ = self.0.lock().unwrap().write_all(&bytes);
    }

    fn deliver(&self, topic: &str, payload: &[u8], retain: bool) -> bool {
        let mut bytes = BytesMut::new();
        Outbound { topic, retain, payload_size: payload.len(), ..Outbound::default() }
            .write(self.1, &mut bytes);
        bytes.extend_from_slice(payload);
        self.0.lock().unwrap().write_all(&bytes).is_ok()
    }
}

#[derive(Clone)]
pub(crate) struct Broker {
    pub(crate) url: String,
    pub(crate) log: Arc<Mutex<Log>>,
    fault: Fault,
}

impl Broker {
    pub(crate) fn start(fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("mqtt://{}", listener.local_addr().unwrap());
        let broker = Self { url, log: Arc::default(), fault };
        let acceptor = broker.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let broker = acceptor.clone();
                broker.log.lock().unwrap().connections += 1;
                thread::spawn(move || broker.serve(stream.unwrap()));
            }
        });
        broker
    }

    fn serve(&self, mut stream: TcpStream) {
        stream.set_nodelay(true).unwrap();
        let mut peer = Peer(Arc::new(Mutex::new(stream.try_clone().unwrap())), Version::V5, None);
        let (mut input, mut chunk, mut is_open) = (BytesMut::new(), [0; 4096], true);
        while is_open && let Ok(size @ 1..) = stream.read(&mut chunk) {
            input.extend_from_slice(&chunk[..size]);
            while is_open && let Some(frame) = Frame::first(&input, 1 << 20).unwrap() {
                peer.1 = frame.connect().map_or(peer.1, |(dialect, _)| dialect.version);
                is_open = match frame.decode(peer.1).unwrap() {
                    Packet::Publish(publish) => self.publish(&peer, &publish),
                    Packet::Control(Control::Subscribe(request)) => self.subscribe(&peer, &request),
                    Packet::Control(Control::Connect(connect)) => {
                        peer.2 = connect.username.as_deref().map(String::from);
                        let is_limited = self.fault == Fault::TakesOnlyQos0;
                        let max_qos =
                            if is_limited { v5::QoS::AtMostOnce } else { v5::QoS::ExactlyOnce };
                        peer.send(v5::ConnectAck { max_qos, ..Default::default() });
                        true
                    }
                    Packet::Control(Control::PingRequest) => {
                        peer.send(Control::PingResponse);
                        true
                    }
                    Packet::Control(_) => false,
                };
                input.advance(frame.size());
            }
        }
        let _ = stream.shutdown(std::net::Shutdown::Both);
    }

    fn refuses(&self, text: &str) -> bool {
        text.contains("secret")
            && matches!(self.fault, Fault::Refuses | Fault::RefusesThenCloses | Fault::Closes)
    }

    fn subscribe(&self, peer: &Peer, request: &v5::Subscribe) -> bool {
        let (filter, options) =
            (request.topic_filters[0].0.to_string(), request.topic_filters[0].1);
        let (is_refused, packet_id) = (self.refuses(&filter), request.packet_id);
        let mut log = self.log.lock().unwrap();
        log.subscribed.push((filter.clone(), options));
        let granted = options.qos.value().try_into().unwrap();
        let status = vec![if is_refused { SubscribeAckReason::NotAuthorized } else { granted }];
        if !(is_refused && self.fault == Fault::Closes) {
            peer.send(v5::SubscribeAck {
                packet_id,
                properties: Vec::new(),
                reason_string: None,
                status,
            });
        }
        if is_refused {
            return self.fault == Fault::Refuses;
        }
        // An earlier run's probe that someone retained, and the broker's own news.
        for topic in
            ["plant/x", "$SYS/uptime"].into_iter().filter(|topic| self.routes(&filter, topic))
        {
            peer.deliver(topic, b"topicroute-audit probe 000000000000 0", true);
        }
        if self.fault == Fault::ForwardsBadProperties {
            // Retained on `z`, with an empty Response Topic, and then with a Payload Format Indicator of 7.
            let packets = b"\x31\x07\0\x01z\x03\x08\0\0\x31\x06\0\x01z\x02\x01\x07";
            peer.0.lock().unwrap().write_all(packets).unwrap();
        }
        if self.fault == Fault::NeverStopsTalking {
            let peer = peer.clone();
            thread::spawn(move || {
                while peer.deliver("plant/x", b"chatter", false) {
                    thread::sleep(std::time::Duration::from_millis(1));
                }
            });
        }
        log.routes.push((filter, peer.clone()));
        true
    }

    fn publish(&self, peer: &Peer, publish: &Publish<'_>) -> bool {
        let is_reader = self.fault == Fault::HasOneWriter && peer.2.as_deref() != Some("writer");
        let (mut log, is_refused) =
            (self.log.lock().unwrap(), is_reader || self.refuses(publish.topic));
        log.published.push((publish.topic.to_owned(), publish.retain));
        for (_, to) in log
            .routes
            .iter()
            .filter(|(filter, _)| !is_refused && self.routes(filter, publish.topic))
        {
            let topic = if self.fault == Fault::ChangesTopics { "moved" } else { publish.topic };
            to.deliver(topic, publish.payload, false);
        }
        let is_silent =
            self.fault == Fault::NeverAcknowledges || is_refused && self.fault == Fault::Closes;
        if let Some(packet_id) = publish.packet_id.filter(|_| !is_silent) {
            let reason_code = if is_refused {
                PublishAckReason::NotAuthorized
            } else {
                PublishAckReason::Success
            };
            peer.send(Control::PublishAck(v5::PublishAck {
                packet_id,
                reason_code,
                ..Default::default()
            }));
        }
        !is_refused || is_reader || self.fault == Fault::Refuses
    }

    fn routes(&self, filter: &str, topic: &str) -> bool {
        use topicroute::MatchReason::*;

        let filter = SubscriptionFilter::new(filter).unwrap().filter();
        match (self.fault, filter.explain(TopicName::new(topic).unwrap())) {
            (Fault::ForgetsOneFilter, _) if filter.as_str() == "dev/0/temp" => false,
            (Fault::DeliversNothing, _)
            | (Fault::HashSkipsParent, HashIncludesParent)
            | (Fault::PlusSkipsEmpty, PlusTakesEmptyLevel { .. }) => false,
            (Fault::MatchesByPrefix, TooManyLevels)
            | (Fault::WildcardsSeeDollar, WildcardSkipsDollar) => true,
            (_, reason) => reason.is_match(),
        }
    }
}
