//! One MQTT connection, of a subscriber or of a publisher.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio::time::interval_at;
use topicroute::QoS;
use topicroute_common::wire::{
    self, Control, Frame, LARGEST_PACKET, Outbound, Packet, Publish, Version, v5,
};

use super::Shared;
use super::books::{self, Books, PROBE_SIZE};
use crate::command::ledger::{Highest, Probe};

const KEEP_ALIVE: u16 = 120;

/// MQTT 3.1.1 does not say how many unfinished publishes a broker takes. This many is usual.
const LEGACY_WINDOW: u16 = 20;

/// A broker may be slow to read acknowledgements, and keeps those copies queued meanwhile. So after
/// this many a subscriber pings, and they count as outstanding until the answer.
const ACKS_A_PING: u64 = 256;

/// A publisher takes no more messages while it has this many bytes to write.
const ENOUGH_OUTPUT: usize = 64 << 10;

/// A message for a publisher to send.
pub(super) type Job = (Box<str>, Probe);

pub(super) struct Client {
    stream: TcpStream,
    input: BytesMut,
    state: State,
}

struct State {
    shared: Arc<Shared>,
    output: BytesMut,
    keep_alive: u16,
    /// How many more publishes may be unfinished.
    window: usize,
    last_packet_id: u16,
    /// Who it is in the books, if it subscribes.
    subscriber: usize,
    highest: Highest,
    acks_since_ping: u64,
    /// The acknowledgements that each unanswered ping stands for.
    pings: VecDeque<u64>,
}

impl Client {
    pub(super) async fn connect(shared: Arc<Shared>, client_id: String) -> Result<Self> {
        let stream = TcpStream::connect(&*shared.target.addresses).await?;
        stream.set_nodelay(true)?;
        let (username, password) = shared.target.credentials.clone().unzip();
        let connect = v5::Connect {
            clean_start: true,
            keep_alive: KEEP_ALIVE,
            client_id: client_id.into(),
            username: username.map(Into::into),
            password: password.flatten().map(Into::into),
            ..Default::default()
        };
        let (output, highest, pings) = Default::default();
        let state = State {
            shared,
            output,
            keep_alive: KEEP_ALIVE,
            window: 0,
            last_packet_id: 0,
            subscriber: 0,
            highest,
            acks_since_ping: 0,
            pings,
        };
        let mut client = Self { stream, input: BytesMut::new(), state };

        let Control::ConnectAck(ack) = client.ask(connect.into()).await? else {
            bail!("no CONNACK came")
        };
        let (code, target) = (ack.reason_code, &client.state.shared.target);
        ensure!(
            u8::from(code) == 0,
            "it refused the connection: {code:?} ({:#04x})",
            u8::from(code)
        );
        ensure!(
            wire::qos_from_codec(ack.max_qos) >= target.qos,
            "it takes at most QoS {}",
            ack.max_qos.value()
        );
        let window =
            if target.version == Version::V5 { ack.receive_max.get() } else { LEGACY_WINDOW };
        client.state.window = window.into();
        client.state.keep_alive =
            ack.server_keepalive_sec.filter(|&seconds| seconds > 0).unwrap_or(KEEP_ALIVE);
        Ok(client)
    }

    pub(super) async fn subscribe(&mut self, subscriber: usize, filters: &[String]) -> Result<()> {
        let qos = wire::qos_for_codec(self.state.shared.target.qos);
        let options = v5::SubscriptionOptions { qos, ..Default::default() };
        let topic_filters =
            filters.iter().map(|filter| (filter.as_str().into(), options)).collect();
        let subscribe = v5::Subscribe {
            packet_id: NonZeroU16::MIN,
            id: None,
            user_properties: Vec::new(),
            topic_filters,
        };
        let Control::SubscribeAck(ack) = self.ask(subscribe.into()).await? else {
            bail!("no SUBACK came")
        };
        for (filter, code) in filters.iter().zip(ack.status) {
            ensure!(
                u8::from(code) == qos.value(),
                "it answered {code:?} ({:#04x}) to {filter}",
                u8::from(code)
            );
        }
        self.state.subscriber = subscriber;
        Ok(())
    }

    /// Publishes and receives until `jobs` closes, and then disconnects.
    pub(super) async fn run(mut self, mut jobs: Receiver<Job>) -> Result<()> {
        let period = Duration::from_secs(self.state.keep_alive.into()) * 3 / 4;
        let (mut pings, mut batch) =
            (interval_at((Instant::now() + period).into(), period), Vec::new());
        loop {
            if let Some(unexpected) = self.take_packets()? {
                bail!("it sent packet type {} unasked", unexpected.packet_type() >> 4);
            }
            let (state, (mut reader, mut writer)) = (&mut self.state, self.stream.split());
            let room = if state.output.len() < ENOUGH_OUTPUT { state.window } else { 0 };
            self.input.reserve(512);
            tokio::select! {
                biased;
                count = jobs.recv_many(&mut batch, room), if room > 0 => {
                    if count == 0 {
                        break;
                    }
                    batch.drain(..).for_each(|job| state.publish(&job));
                }
                written = writer.write_buf(&mut state.output), if !state.output.is_empty() => { written?; }
                read = reader.read_buf(&mut self.input) => ensure!(read? > 0, "it closed the connection"),
                _ = pings.tick() => state.ping(0)?,
            }
        }
        self.state.send(v5::Disconnect::default().into())?;
        Ok(self.stream.write_all_buf(&mut self.state.output).await?)
    }

    async fn ask(&mut self, question: Control) -> Result<Control> {
        self.state.send(question)?;
        self.stream.write_all_buf(&mut self.state.output).await?;
        loop {
            if let Some(answer) = self.take_packets()? {
                return Ok(answer);
            }
            ensure!(self.stream.read_buf(&mut self.input).await? > 0, "it closed the connection");
        }
    }

    /// Handles the packets that have come, up to any that answers a question.
    fn take_packets(&mut self) -> Result<Option<Control>> {
        if self.input.is_empty() {
            return Ok(None);
        }
        let (shared, now, mut answer) = (Arc::clone(&self.state.shared), Instant::now(), None);
        let mut books = shared.books.lock();
        while answer.is_none()
            && let Some(frame) = Frame::first(&self.input, LARGEST_PACKET)?
        {
            match frame.decode(shared.target.version).context("it sent a bad packet")? {
                Packet::Publish(publish) => self.state.receive(&publish, &mut books, now)?,
                Packet::Control(control) => answer = self.state.handle(control, &mut books)?,
            }
            self.input.advance(frame.size());
        }
        shared.progress.notify_one();
        Ok(answer)
    }
}

impl State {
    fn send(&mut self, packet: Control) -> Result<()> {
        Ok(wire::encode(packet, self.shared.target.version, &mut self.output)?)
    }

    fn publish(&mut self, (topic, probe): &Job) {
        let target = &self.shared.target;
        self.last_packet_id = self.last_packet_id % u16::MAX + 1;
        let (qos, packet_id, payload_size) = (target.qos, self.last_packet_id, target.payload_size);
        Outbound { topic, qos, packet_id, payload_size, ..Outbound::default() }
            .write(target.version, &mut self.output);
        books::write_probe(probe, self.shared.origin, &mut self.output);
        self.output.put_bytes(0, payload_size - PROBE_SIZE);
        if qos == QoS::AtMostOnce {
            self.shared.books.lock().unfinished -= 1;
            self.shared.progress.notify_one();
        } else {
            self.window -= 1;
        }
    }

    /// What other clients have published or retained on these topics is passed over.
    fn receive(&mut self, publish: &Publish<'_>, books: &mut Books, now: Instant) -> Result<()> {
        let is_ours = !publish.retain && publish.payload.len() == self.shared.target.payload_size;
        if let Some(probe) =
            books::read_probe(publish.payload, self.shared.origin).filter(|_| is_ours)
        {
            books.record(&probe, self.subscriber, &mut self.highest, now);
        }
        let Some(packet_id) = publish.packet_id else { return Ok(()) };
        let ack = v5::PublishAck { packet_id, ..Default::default() };
        if publish.qos == QoS::AtLeastOnce {
            return self.finish(Control::PublishAck(ack), books);
        }
        books.unfinished += 1;
        self.send(Control::PublishReceived(ack))
    }

    /// Sends the last packet of a copy's handshake.
    fn finish(&mut self, ack: Control, books: &mut Books) -> Result<()> {
        self.send(ack)?;
        self.acks_since_ping = (self.acks_since_ping + 1) % ACKS_A_PING;
        if self.acks_since_ping == 0 {
            books.unfinished += ACKS_A_PING;
            self.ping(ACKS_A_PING)?;
        }
        Ok(())
    }

    fn ping(&mut self, acks: u64) -> Result<()> {
        self.pings.push_back(acks);
        self.send(Control::PingRequest)
    }

    /// Gives back a packet that is no part of a handshake.
    fn handle(&mut self, packet: Control, books: &mut Books) -> Result<Option<Control>> {
        let second = |packet_id| v5::PublishAck2 { packet_id, ..Default::default() };
        match packet {
            Control::PublishAck(ack) | Control::PublishReceived(ack)
                if u8::from(ack.reason_code) >= 0x80 =>
            {
                bail!(
                    "it refused a publish: {:?} ({:#04x})",
                    ack.reason_code,
                    u8::from(ack.reason_code)
                );
            }
            Control::PublishAck(_) | Control::PublishComplete(_) => {
                books.unfinished = books.unfinished.saturating_sub(1);
                self.window += 1;
            }
            Control::PublishReceived(ack) => {
                self.send(Control::PublishRelease(second(ack.packet_id)))?
            }
            Control::PublishRelease(ack) => {
                books.unfinished = books.unfinished.saturating_sub(1);
                self.finish(Control::PublishComplete(second(ack.packet_id)), books)?;
            }
            Control::PingResponse => {
                books.unfinished =
                    books.unfinished.saturating_sub(self.pings.pop_front().unwrap_or(0));
            }
            Control::Disconnect(bye) => {
                bail!(
                    "it disconnected a client: {:?} ({:#04x})",
                    bye.reason_code,
                    u8::from(bye.reason_code)
                );
            }
            other => return Ok(Some(other)),
        }
        Ok(None)
    }
}
