//! The broker as a process on a free loopback port, and a client that is stepped packet by packet.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use bytes::BytesMut;
use rumqttc_v4 as v4;
use rumqttc_v5::*;

/// Long enough that only a fault runs it out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Version {
    V311,
    V5,
}

pub(crate) const BOTH: [Version; 2] = [Version::V311, Version::V5];

pub(crate) struct Broker {
    pub(crate) process: Child,
    pub(crate) address: String,
    pub(crate) admin: String,
    metrics: String,
    pub(crate) stderr: Option<BufReader<ChildStderr>>,
}

pub(crate) fn command() -> Command {
    Command::new(env!("CARGO_BIN_EXE_topicroute-broker"))
}

impl Broker {
    pub(crate) fn start(args: &[&str]) -> Self {
        Self::start_as(command(), args)
    }

    pub(crate) fn start_as(mut command: Command, args: &[&str]) -> Self {
        let ports = ["--listen", "127.0.0.1:0", "--metrics-addr", "127.0.0.1:0"];
        let mut process = command.args(ports).args(args).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(process.stderr.take().unwrap());
        let mut start = String::new();
        while !start.contains("sessions are kept in memory") {
            assert!(stderr.read_line(&mut start).unwrap() > 0, "{start}");
        }
        let [metrics, admin, address] =
            ["Metrics at", "Admin API at", "Listening on"].map(|words| {
                let line = start.lines().find(|line| line.contains(words)).unwrap_or_default();
                line.split('/').nth(2).unwrap_or_default().to_owned()
            });
        Self { process, address, admin, metrics, stderr: Some(stderr) }
    }

    #[cfg(unix)]
    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// A socket on which nothing has been sent.
    pub(crate) fn dial(&self, version: Version) -> Client {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Client { stream, version, input: BytesMut::new() }
    }

    pub(crate) fn connect(&self, version: Version, id: &str) -> Client {
        self.connect_with(version, connect(id), None).0
    }

    /// To a session that outlives the connection. Says whether it was there.
    pub(crate) fn resume(&self, version: Version, id: &str) -> (Client, bool) {
        let connect =
            Connect { clean_start: false, ..with(id, |p| p.session_expiry_interval = Some(3600)) };
        let (client, ack) = self.connect_with(version, connect, None);
        (client, ack.session_present)
    }

    pub(crate) fn connect_with(
        &self,
        version: Version,
        connect: Connect,
        will: Option<LastWill>,
    ) -> (Client, ConnAck) {
        let mut client = self.dial(version);
        client.send(Packet::Connect(connect, will, ConnectAuth::None));
        let Some(Packet::ConnAck(ack)) = client.receive() else { panic!("no CONNACK") };
        (client, ack)
    }

    pub(crate) fn metrics_page(&self) -> String {
        exchange(&self.metrics, "GET /metrics HTTP/1.0\r\n\r\n")
    }

    /// Waits until the page has this line.
    pub(crate) fn expect_metric(&self, line: &str) {
        let mut page = String::new();
        for _ in 0..PATIENCE.as_secs() * 10 {
            page = self.metrics_page();
            if page.lines().any(|found| found == line) {
                return;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        panic!("no {line} in {page}");
    }
}

/// One HTTP request, and its whole answer.
pub(crate) fn exchange(address: &str, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

impl Drop for Broker {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub(crate) fn connect(id: &str) -> Connect {
    Connect { keep_alive: 0, client_id: id.to_owned(), clean_start: true, properties: None }
}

pub(crate) fn with(id: &str, set: impl FnOnce(&mut ConnectProperties)) -> Connect {
    let mut properties = ConnectProperties::new();
    set(&mut properties);
    Connect { properties: Some(properties), ..connect(id) }
}

pub(crate) fn message(topic: &str, payload: &str, qos: QoS) -> Publish {
    let pkid = if qos == QoS::AtMostOnce { 0 } else { 7 };
    Publish { pkid, ..Publish::new(topic, qos, payload.to_owned(), None) }
}

/// Speaks in MQTT 5.0's packets, and translates them for 3.1.1.
pub(crate) struct Client {
    pub(crate) stream: TcpStream,
    version: Version,
    input: BytesMut,
}

impl Client {
    pub(crate) fn send(&mut self, packet: Packet) {
        let mut bytes = BytesMut::new();
        match self.version {
            Version::V5 => _ = packet.write(&mut bytes, None).unwrap(),
            Version::V311 => _ = to_legacy(packet).write(&mut bytes, usize::MAX).unwrap(),
        }
        self.stream.write_all(&bytes).unwrap();
    }

    /// `None` once the broker has closed the connection.
    pub(crate) fn receive(&mut self) -> Option<Packet> {
        loop {
            match self.version {
                Version::V5 => match Packet::read(&mut self.input, None) {
                    Err(Error::InsufficientBytes(_)) => {}
                    packet => return Some(packet.unwrap()),
                },
                Version::V311 => match v4::Packet::read(&mut self.input, usize::MAX) {
                    Err(v4::Error::InsufficientBytes(_)) => {}
                    packet => return Some(from_legacy(packet.unwrap())),
                },
            }
            let mut bytes = [0; 16 << 10];
            match self.stream.read(&mut bytes) {
                Ok(0) => return None,
                Ok(count) => self.input.extend_from_slice(&bytes[..count]),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
                Err(error) => panic!("nothing came: {error}"),
            }
        }
    }

    pub(crate) fn subscribe(&mut self, filter: &str, qos: QoS) {
        assert_eq!(
            self.subscribe_with(SubscribeFilter::new(filter, qos), None),
            SubscribeReasonCode::Success(qos)
        );
    }

    pub(crate) fn subscribe_with(
        &mut self,
        filter: SubscribeFilter,
        id: Option<usize>,
    ) -> SubscribeReasonCode {
        let properties =
            id.map(|id| SubscribeProperties { id: Some(id), user_properties: Vec::new() });
        self.send(Packet::Subscribe(Subscribe { pkid: 3, filters: vec![filter], properties }));
        match self.receive() {
            Some(Packet::SubAck(SubAck { pkid: 3, return_codes, .. })) => return_codes[0],
            other => panic!("no SUBACK: {other:?}"),
        }
    }

    /// Publishes and finishes the handshake. Gives the reason code of its first answer.
    pub(crate) fn publish(&mut self, publish: Publish) -> u8 {
        let (qos, pkid) = (publish.qos, publish.pkid);
        self.send(Packet::Publish(publish));
        if qos == QoS::AtMostOnce {
            self.expect_nothing();
            return 0;
        }
        match (qos, self.receive()) {
            (QoS::AtLeastOnce, Some(Packet::PubAck(ack))) if ack.pkid == pkid => ack.reason as u8,
            (QoS::ExactlyOnce, Some(Packet::PubRec(ack))) if ack.pkid == pkid => {
                if (ack.reason as u8) < 0x80 {
                    self.send(Packet::PubRel(PubRel::new(pkid, None)));
                    assert_eq!(self.receive(), Some(Packet::PubComp(PubComp::new(pkid, None))));
                }
                ack.reason as u8
            }
            other => panic!("no acknowledgement: {other:?}"),
        }
    }

    /// The next message, unacknowledged.
    pub(crate) fn peek(&mut self) -> Publish {
        match self.receive() {
            Some(Packet::Publish(publish)) => publish,
            other => panic!("no PUBLISH: {other:?}"),
        }
    }

    /// The next message, with its handshake finished.
    pub(crate) fn take(&mut self) -> Publish {
        let publish = self.peek();
        match publish.qos {
            QoS::AtMostOnce => {}
            QoS::AtLeastOnce => self.send(Packet::PubAck(PubAck::new(publish.pkid, None))),
            QoS::ExactlyOnce => {
                self.send(Packet::PubRec(PubRec::new(publish.pkid, None)));
                assert_eq!(self.receive(), Some(Packet::PubRel(PubRel::new(publish.pkid, None))));
                self.send(Packet::PubComp(PubComp::new(publish.pkid, None)));
            }
        }
        publish
    }

    /// Checks that the connection is up and has nothing due. The broker delivers after it answers,
    /// so that takes a second ping.
    pub(crate) fn expect_nothing(&mut self) {
        for _ in 0..2 {
            self.send(Packet::PingReq);
            assert_eq!(self.receive(), Some(Packet::PingResp));
        }
    }

    /// Checks that the broker closes the connection, and on MQTT 5.0 gives this reason first.
    pub(crate) fn expect_close(&mut self, reason: DisconnectReasonCode) {
        if self.version == Version::V5 {
            let packet = self.receive();
            assert!(
                matches!(&packet, Some(Packet::Disconnect(bye)) if bye.reason_code == reason),
                "{packet:?}"
            );
        }
        assert_eq!(self.receive(), None);
    }

    pub(crate) fn disconnect(mut self) {
        self.send(Packet::Disconnect(Disconnect::new(DisconnectReasonCode::NormalDisconnection)));
        assert_eq!(self.receive(), None);
    }
}

fn to_legacy(packet: Packet) -> v4::Packet {
    let qos = |qos: QoS| v4::qos(qos as u8).unwrap();
    match packet {
        Packet::Connect(Connect { keep_alive, client_id, clean_start, .. }, will, _) => {
            let last_will = will.map(|will| {
                v4::LastWill::new(
                    String::from_utf8(will.topic.to_vec()).unwrap(),
                    will.message.to_vec(),
                    qos(will.qos),
                    will.retain,
                )
            });
            v4::Packet::Connect(v4::Connect {
                keep_alive,
                clean_session: clean_start,
                last_will,
                ..v4::Connect::new(client_id)
            })
        }
        Packet::Publish(Publish { dup, qos: level, retain, topic, pkid, payload, .. }) => {
            v4::Packet::Publish(v4::Publish { dup, qos: qos(level), retain, topic, pkid, payload })
        }
        Packet::PubAck(ack) => v4::Packet::PubAck(v4::PubAck::new(ack.pkid)),
        Packet::PubRec(ack) => v4::Packet::PubRec(v4::PubRec::new(ack.pkid)),
        Packet::PubRel(ack) => v4::Packet::PubRel(v4::PubRel::new(ack.pkid)),
        Packet::PubComp(ack) => v4::Packet::PubComp(v4::PubComp::new(ack.pkid)),
        Packet::Subscribe(Subscribe { pkid, filters, .. }) => {
            let filters = filters
                .into_iter()
                .map(|filter| v4::SubscribeFilter::new(filter.path, qos(filter.qos)));
            v4::Packet::Subscribe(v4::Subscribe { pkid, filters: filters.collect() })
        }
        Packet::Unsubscribe(Unsubscribe { pkid, filters, .. }) => {
            v4::Packet::Unsubscribe(v4::Unsubscribe { pkid, topics: filters })
        }
        Packet::PingReq => v4::Packet::PingReq,
        Packet::Disconnect(_) => v4::Packet::Disconnect,
        other => panic!("a client does not send {other:?}"),
    }
}

fn from_legacy(packet: v4::Packet) -> Packet {
    let level = |level: v4::QoS| qos(level as u8).unwrap();
    match packet {
        v4::Packet::ConnAck(v4::ConnAck { session_present, code }) => {
            use ConnectReturnCode::*;
            let code =
                [Success, RefusedProtocolVersion, BadClientId, ServiceUnavailable][code as usize];
            Packet::ConnAck(ConnAck { session_present, code, properties: None })
        }
        v4::Packet::Publish(v4::Publish { dup, qos, retain, topic, pkid, payload }) => {
            Packet::Publish(Publish {
                dup,
                qos: level(qos),
                retain,
                topic,
                pkid,
                payload,
                properties: None,
            })
        }
        v4::Packet::PubAck(ack) => Packet::PubAck(PubAck::new(ack.pkid, None)),
        v4::Packet::PubRec(ack) => Packet::PubRec(PubRec::new(ack.pkid, None)),
        v4::Packet::PubRel(ack) => Packet::PubRel(PubRel::new(ack.pkid, None)),
        v4::Packet::PubComp(ack) => Packet::PubComp(PubComp::new(ack.pkid, None)),
        v4::Packet::SubAck(v4::SubAck { pkid, return_codes }) => {
            let return_codes = return_codes.into_iter().map(|code| match code {
                v4::SubscribeReasonCode::Success(qos) => SubscribeReasonCode::Success(level(qos)),
                v4::SubscribeReasonCode::Failure => SubscribeReasonCode::Unspecified,
            });
            Packet::SubAck(SubAck { pkid, return_codes: return_codes.collect(), properties: None })
        }
        v4::Packet::UnsubAck(ack) => {
            Packet::UnsubAck(UnsubAck { pkid: ack.pkid, reasons: Vec::new(), properties: None })
        }
        v4::Packet::PingResp => Packet::PingResp,
        other => panic!("a broker does not send {other:?}"),
    }
}
