//! One MQTT connection. It sends the bytes that it is given, and no wait in it is endless.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};
use topicroute::QoS;
use topicroute_wire::{self as wire, Control, Frame, Outbound, Packet, Publish, v5};

use super::answer::Answer;
use super::target::{Stream, Target};
use crate::contract::Options;

const KEEP_ALIVE: u16 = 60;

/// Other clients' messages come too. An MQTT 5.0 broker is asked to leave out those over the first
/// size, and any over the second is an error.
const LARGEST_WANTED: u32 = 256 << 10;
const LARGEST_TAKEN: usize = 64 << 20;

/// So that a probe does not wait in an absent device's session.
const EXPIRY_SECONDS: u32 = 60;

pub(super) struct Connection<'a, F> {
    target: &'a Target,
    stream: Box<dyn Stream>,
    input: BytesMut,
    output: BytesMut,
    on_message: F,
    ping_period: Duration,
    next_ping: Instant,
    unanswered_pings: usize,
    has_seen_retained: bool,
    last_packet_id: NonZeroU16,
    has_qos_1: bool,
}

impl<'a, F: FnMut(&Publish<'_>)> Connection<'a, F> {
    /// The session is clean, ends with the connection, and has no will.
    pub(super) async fn open(target: &'a Target, client_id: String, on_message: F) -> Result<Self> {
        let stream = timeout(target.timeout, target.open()).await;
        let ping_period = Duration::from_secs(KEEP_ALIVE.into()) / 2;
        let mut connection = Self {
            target,
            stream: stream.map_err(|_| silence(target, "connection"))??,
            input: BytesMut::new(),
            output: BytesMut::new(),
            on_message,
            ping_period,
            next_ping: Instant::now() + target.timeout + ping_period,
            unanswered_pings: 0,
            has_seen_retained: false,
            last_packet_id: NonZeroU16::MIN,
            has_qos_1: true,
        };
        connection.send(v5::Connect {
            clean_start: true,
            keep_alive: KEEP_ALIVE,
            client_id: client_id.into(),
            username: target.username.clone().map(Into::into),
            password: target.password.clone().map(Into::into),
            max_packet_size: NonZeroU32::new(LARGEST_WANTED),
            ..Default::default()
        })?;
        let answer = connection.answer("CONNACK").await;
        let Control::ConnectAck(ack) = answer.context(
            "no session began; check --protocol, whether the port is for mqtt:// or mqtts://, \
             and whether the broker allows as many --connections",
        )?
        else {
            bail!("its first packet is no CONNACK")
        };
        let answer = Answer::new(ack.reason_code);
        ensure!(answer.code == Some(0), "it refused the connection: {answer}");
        if let Some(seconds @ 1..) = ack.server_keepalive_sec {
            connection.ping_period = Duration::from_secs(seconds.into()) / 2;
        }
        connection.next_ping = Instant::now() + connection.ping_period;
        connection.has_qos_1 = ack.max_qos != v5::QoS::AtMostOnce;
        Ok(connection)
    }

    pub(super) async fn subscribe(&mut self, filter: &str, options: Options) -> Result<Answer> {
        let options = v5::SubscriptionOptions {
            qos: options.qos.try_into()?,
            no_local: options.no_local,
            retain_as_published: options.retain_as_published,
            retain_handling: options.retain_handling.try_into()?,
        };
        let (packet_id, topic_filters) = (self.packet_id(), vec![(filter.into(), options)]);
        self.send(v5::Subscribe {
            packet_id,
            id: None,
            user_properties: Vec::new(),
            topic_filters,
        })?;
        match self.answer("SUBACK").await {
            Ok(Control::SubscribeAck(ack))
                if ack.packet_id == packet_id && ack.status.len() == 1 =>
            {
                self.settle(Answer::new(ack.status[0])).await
            }
            Ok(other) => Err(unasked(&other)),
            Err(error) => error.downcast(),
        }
    }

    pub(super) async fn publish(&mut self, topic: &str, payload: &str) -> Result<Answer> {
        let packet_id = self.packet_id();
        let publish = Outbound {
            topic,
            qos: if self.has_qos_1 { QoS::AtLeastOnce } else { QoS::AtMostOnce },
            packet_id: packet_id.get(),
            expiry: Some(EXPIRY_SECONDS),
            payload_size: payload.len(),
            ..Outbound::default()
        };
        publish.write(self.target.version, &mut self.output);
        self.output.extend_from_slice(payload.as_bytes());
        if !self.has_qos_1 {
            let sent = Answer { code: None, reason: "sent at QoS 0".to_owned(), closed: false };
            return self.settle(sent).await;
        }
        match self.answer("PUBACK").await {
            Ok(Control::PublishAck(ack)) if ack.packet_id == packet_id => {
                self.settle(Answer::new(ack.reason_code)).await
            }
            Ok(other) => Err(unasked(&other)),
            Err(error) => error.downcast(),
        }
    }

    /// Takes in what the broker has written so far. Retained messages come a few at a time, and
    /// could crowd a probe out of its queue, so it goes on while they do, up to the timeout.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        let start = Instant::now();
        self.round_trip().await?;
        while std::mem::take(&mut self.has_seen_retained) && start.elapsed() < self.target.timeout {
            self.round_trip().await?;
        }
        Ok(())
    }

    /// A broker may close the connection after its answer, and the next request is not to blame.
    async fn settle(&mut self, answer: Answer) -> Result<Answer> {
        let Err(error) = self.round_trip().await else { return Ok(answer) };
        let closing: Answer = error.downcast()?;
        Ok(if answer.is_refusal() { Answer { closed: true, ..answer } } else { closing })
    }

    async fn round_trip(&mut self) -> Result<()> {
        self.ping()?;
        let target = self.target;
        let pings = async {
            // Those that keep the connection alive meanwhile are answered after this one.
            for _ in 0..self.unanswered_pings {
                match self.next().await? {
                    Control::PingResponse => {}
                    other => return Err(unasked(&other)),
                }
            }
            Ok(())
        };
        timeout(target.timeout, pings).await.map_err(|_| silence(target, "PINGRESP"))?
    }

    /// Takes in messages until it is cancelled, which loses nothing.
    pub(super) async fn listen(&mut self) -> anyhow::Error {
        self.next_but_pings().await.map_or_else(|error| error, |packet| unasked(&packet))
    }

    /// The work is done, so a failure here changes nothing.
    pub(super) async fn close(mut self) {
        if self.send(v5::Disconnect::default()).is_ok() {
            let _ = timeout(self.target.timeout, self.flush()).await;
        }
    }

    async fn answer(&mut self, name: &str) -> Result<Control> {
        let target = self.target;
        timeout(target.timeout, self.next_but_pings()).await.map_err(|_| silence(target, name))?
    }

    async fn next_but_pings(&mut self) -> Result<Control> {
        loop {
            match self.next().await? {
                Control::PingResponse => {}
                other => return Ok(other),
            }
        }
    }

    /// The next packet that is no part of a delivery. If the connection closes, the error is an
    /// [`Answer`].
    async fn next(&mut self) -> Result<Control> {
        let closed = |reason: String| Answer {
            code: None,
            reason: format!("connection closed: {reason}"),
            closed: true,
        };
        loop {
            if let Some(packet) = self.take_packets()? {
                return Ok(packet);
            }
            if Instant::now() >= self.next_ping {
                self.ping()?;
            }
            self.flush().await.map_err(|cause| closed(cause.to_string()))?;
            self.input.reserve(4096);
            match timeout_at(self.next_ping, self.stream.read_buf(&mut self.input)).await {
                Ok(Ok(0)) => bail!(closed("no reason given".to_owned())),
                Ok(Err(cause)) => bail!(closed(cause.to_string())),
                Ok(Ok(_)) | Err(_) => {}
            }
        }
    }

    fn take_packets(&mut self) -> Result<Option<Control>> {
        const BAD: &str = "it sent a packet that cannot be read";
        while let Some(frame) = Frame::first(&self.input, LARGEST_TAKEN).context(BAD)? {
            let (size, packet) =
                (frame.size(), frame.decode_as_client(self.target.version).context(BAD)?);
            let reply = match packet {
                Packet::Publish(publish) => {
                    (self.on_message)(&publish);
                    self.has_seen_retained |= publish.retain;
                    let ack = publish
                        .packet_id
                        .map(|packet_id| v5::PublishAck { packet_id, ..Default::default() });
                    match publish.qos {
                        QoS::ExactlyOnce => ack.map(Control::PublishReceived),
                        _ => ack.map(Control::PublishAck),
                    }
                }
                Packet::Control(Control::PublishRelease(v5::PublishAck2 { packet_id, .. })) => {
                    Some(Control::PublishComplete(v5::PublishAck2 {
                        packet_id,
                        ..Default::default()
                    }))
                }
                Packet::Control(Control::Disconnect(bye)) => {
                    bail!(Answer { closed: true, ..Answer::new(bye.reason_code) })
                }
                Packet::Control(packet) => {
                    let is_pong = matches!(packet, Control::PingResponse);
                    self.unanswered_pings = self.unanswered_pings.saturating_sub(is_pong.into());
                    self.input.advance(size);
                    return Ok(Some(packet));
                }
            };
            self.input.advance(size);
            reply.map(|reply| self.send(reply)).transpose()?;
        }
        Ok(None)
    }

    fn ping(&mut self) -> Result<()> {
        self.next_ping = Instant::now() + self.ping_period;
        self.unanswered_pings += 1;
        self.send(Control::PingRequest)
    }

    fn send(&mut self, packet: impl Into<Control>) -> Result<()> {
        Ok(wire::encode(packet.into(), self.target.version, &mut self.output)?)
    }

    async fn flush(&mut self) -> std::io::Result<()> {
        self.stream.write_all_buf(&mut self.output).await?;
        self.stream.flush().await
    }

    fn packet_id(&mut self) -> NonZeroU16 {
        self.last_packet_id = self.last_packet_id.checked_add(1).unwrap_or(NonZeroU16::MIN);
        self.last_packet_id
    }
}

fn silence(target: &Target, awaited: &str) -> anyhow::Error {
    anyhow!("no {awaited} came within {}", humantime::format_duration(target.timeout))
}

fn unasked(packet: &Control) -> anyhow::Error {
    anyhow!("it sent a packet of type {} that answers nothing", packet.packet_type() >> 4)
}
