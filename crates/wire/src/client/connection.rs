//! One connection's packets.

use std::collections::HashSet;
use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use bytes::{Buf, BufMut};
use tokio::time::{Instant, Sleep, sleep, timeout};
use topicroute::QoS;

use super::connector::Connector;
use super::socket::Socket;
use crate::reader::{CORRELATION_DATA, RESPONSE_TOPIC};
use crate::{Control, Frame, LARGEST_PACKET, Outbound, Packet, Publish, Version, encode, v5};

/// How long a client that leaves waits for the broker to close its end.
const CLOSING: Duration = Duration::from_secs(2);

const BAD_PACKET: &str = "it sent a packet that cannot be read";

/// A connection that the broker has accepted.
pub struct Client {
    socket: Socket,
    version: Version,
    largest_packet: usize,
    /// The bytes at the start of the input that the last event borrowed.
    consumed: usize,
    /// `None` with no keep-alive.
    keep_alive: Option<(Duration, Pin<Box<Sleep>>)>,
    pings: u64,
    pongs: u64,
    session: SessionState,
}

/// What a client carries from one connection to the next.
#[derive(Default)]
pub struct SessionState {
    last_packet_id: u16,
    /// QoS 2 messages that have been handed over, and that the broker has yet to release.
    unreleased: HashSet<NonZeroU16>,
}

/// A message to publish.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    /// The topic name.
    pub topic: &'a str,
    /// Its QoS.
    pub qos: QoS,
    /// The RETAIN flag.
    pub retain: bool,
    /// In seconds. MQTT 3.1.1 leaves out this and the next two.
    pub expiry: Option<u32>,
    /// The Response Topic.
    pub response_topic: Option<&'a str>,
    /// The Correlation Data.
    pub correlation: Option<&'a [u8]>,
    /// The application message.
    pub payload: &'a [u8],
}

/// What one packet from the broker came to.
#[derive(Debug)]
pub enum Event<'a> {
    /// A message, whose acknowledgement is on its way.
    Message(Publish<'a>),
    /// The end of a publish's handshake.
    Published(NonZeroU16, v5::PublishAckReason),
    /// A SUBACK.
    Subscribed(NonZeroU16, Vec<v5::SubscribeAckReason>),
    /// The answer to the ping with this number.
    Pong(u64),
    /// Nothing that the caller has to act on.
    Handled,
}

/// The error of a connection that has closed. It leaves out the broker's own words, which could
/// repeat a password.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Closed {
    /// The reason code of the broker's DISCONNECT, if it sent one.
    pub code: Option<u8>,
    /// That code's name, or else what happened to the stream.
    pub reason: String,
}

impl fmt::Display for Closed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "connection closed: {}", self.reason)?;
        self.code.map_or(Ok(()), |code| write!(out, " ({code:#04x})"))
    }
}

fn closed(cause: impl ToString) -> Closed {
    Closed { code: None, reason: cause.to_string() }
}

impl Client {
    /// Connects, from `source` if there is one. A refusal is an error.
    pub async fn connect(
        connector: &Connector,
        source: Option<IpAddr>,
        connect: v5::Connect,
    ) -> Result<(Self, v5::ConnectAck)> {
        let (version, asked_keep_alive) = (connector.version(), connect.keep_alive);
        let mut socket = Socket::new(connector.open(source).await?);
        encode(connect.into(), version, &mut socket.output)?;
        let mut client = Self {
            socket,
            version,
            largest_packet: LARGEST_PACKET,
            consumed: 0,
            keep_alive: None,
            pings: 0,
            pongs: 0,
            session: SessionState::default(),
        };
        let ack = client.connect_ack().await.context(
            "no session began; check --protocol, whether the port is for mqtt://, mqtts://, \
             ws:// or wss://, and how many connections the broker allows",
        )?;
        let code = u8::from(ack.reason_code);
        ensure!(code == 0, "it refused the connection: {:?} ({code:#04x})", ack.reason_code);
        if let seconds @ 1.. = ack.server_keepalive_sec.unwrap_or(asked_keep_alive) {
            let period = Duration::from_secs(seconds.into()) * 3 / 4;
            client.keep_alive = Some((period, Box::pin(sleep(period))));
        }
        Ok((client, ack))
    }

    async fn connect_ack(&mut self) -> Result<v5::ConnectAck> {
        const LARGEST_CONNACK: usize = 1 << 20;
        loop {
            let input = &self.socket.input;
            ensure!(matches!(input[..], [] | [0x20, ..]), "its first packet is no CONNACK");
            if let Some(frame) = Frame::first(input, LARGEST_CONNACK).context(BAD_PACKET)?
                && let Packet::Control(Control::ConnectAck(ack)) =
                    frame.decode(self.version).context(BAD_PACKET)?
            {
                self.consumed = frame.size();
                return Ok(*ack);
            }
            self.transfer(true).await?;
        }
    }

    /// Makes a larger packet from the broker an error.
    pub fn limit_packets(&mut self, bytes: usize) {
        self.largest_packet = bytes;
    }

    /// Takes up where an earlier connection left off, when the broker still had its session.
    pub fn resume(&mut self, session: SessionState) {
        self.session = session;
    }

    /// Gives up the state for [`Self::resume`].
    pub fn take_session(&mut self) -> SessionState {
        std::mem::take(&mut self.session)
    }

    /// Queues a SUBSCRIBE, and gives its packet id.
    pub fn subscribe<'a>(
        &mut self,
        filters: impl IntoIterator<Item = &'a str>,
        options: v5::SubscriptionOptions,
    ) -> Result<NonZeroU16> {
        let packet_id = self.next_packet_id();
        let topic_filters = filters.into_iter().map(|filter| (filter.into(), options)).collect();
        let user_properties = Vec::new();
        self.send(v5::Subscribe { packet_id, id: None, user_properties, topic_filters }.into())?;
        Ok(packet_id)
    }

    /// Queues an UNSUBSCRIBE.
    pub fn unsubscribe<'a>(&mut self, filters: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let packet_id = self.next_packet_id();
        let topic_filters = filters.into_iter().map(Into::into).collect();
        self.send(v5::Unsubscribe { packet_id, user_properties: Vec::new(), topic_filters }.into())
    }

    /// Queues a PUBLISH, and gives its packet id unless it has QoS 0.
    pub fn publish(&mut self, message: &Message<'_>) -> Option<NonZeroU16> {
        let Message { topic, qos, retain, expiry, response_topic, correlation, payload } = *message;
        let packet_id = (qos != QoS::AtMostOnce).then(|| self.next_packet_id());
        let properties =
            [(RESPONSE_TOPIC, response_topic.map(str::as_bytes)), (CORRELATION_DATA, correlation)];
        let properties = (properties.into_iter().filter(|_| self.version == Version::V5))
            .filter_map(|(id, value)| Some((id, value?)));
        let header = Outbound {
            topic,
            qos,
            retain,
            expiry,
            packet_id: packet_id.map_or(0, NonZeroU16::get),
            forwarded_size: properties.clone().map(|(_, value)| 3 + value.len()).sum(),
            payload_size: payload.len(),
            ..Outbound::default()
        };
        let output = &mut self.socket.output;
        header.write(self.version, output);
        for (id, value) in properties {
            output.put_u8(id);
            output.put_u16(value.len() as u16);
            output.extend_from_slice(value);
        }
        output.extend_from_slice(payload);
        packet_id
    }

    /// Queues a PINGREQ, and gives the number of its [`Event::Pong`].
    pub fn ping(&mut self) -> u64 {
        self.send(Control::PingRequest).expect("a ping can be written");
        self.pings += 1;
        self.pings
    }

    /// The bytes that are queued and not yet written.
    pub fn queued_bytes(&self) -> usize {
        self.socket.output.len()
    }

    /// Handles the next packet that has been read, if there is one. A DISCONNECT is a [`Closed`] error.
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        let Self { socket: Socket { input, output, .. }, version, session, .. } = self;
        input.advance(std::mem::take(&mut self.consumed));
        let Some(frame) = Frame::first(input, self.largest_packet).context(BAD_PACKET)? else {
            return Ok(None);
        };
        self.consumed = frame.size();
        let first = |packet_id| v5::PublishAck { packet_id, ..Default::default() };
        let second = |packet_id| v5::PublishAck2 { packet_id, ..Default::default() };
        let (event, reply) = match frame.decode_as_client(*version).context(BAD_PACKET)? {
            Packet::Publish(publish) => match publish.packet_id {
                Some(id) if publish.qos == QoS::ExactlyOnce => {
                    let is_new = session.unreleased.insert(id);
                    let event = if is_new { Event::Message(publish) } else { Event::Handled };
                    (event, Some(Control::PublishReceived(first(id))))
                }
                id => (Event::Message(publish), id.map(first).map(Control::PublishAck)),
            },
            Packet::Control(Control::PublishRelease(ack)) => {
                session.unreleased.remove(&ack.packet_id);
                (Event::Handled, Some(Control::PublishComplete(second(ack.packet_id))))
            }
            Packet::Control(Control::PublishReceived(ack)) if u8::from(ack.reason_code) < 0x80 => {
                (Event::Handled, Some(Control::PublishRelease(second(ack.packet_id))))
            }
            Packet::Control(Control::PublishAck(ack) | Control::PublishReceived(ack)) => {
                (Event::Published(ack.packet_id, ack.reason_code), None)
            }
            Packet::Control(Control::PublishComplete(ack)) => {
                (Event::Published(ack.packet_id, v5::PublishAckReason::Success), None)
            }
            Packet::Control(Control::SubscribeAck(ack)) => {
                (Event::Subscribed(ack.packet_id, ack.status), None)
            }
            Packet::Control(Control::UnsubscribeAck(_)) => (Event::Handled, None),
            Packet::Control(Control::PingResponse) => {
                self.pongs += 1;
                (Event::Pong(self.pongs), None)
            }
            Packet::Control(Control::Disconnect(v5::Disconnect { reason_code, .. })) => {
                bail!(Closed { code: Some(reason_code.into()), reason: format!("{reason_code:?}") })
            }
            Packet::Control(other) => {
                bail!("it sent a packet of type {} that answers nothing", other.packet_type() >> 4)
            }
        };
        reply.map(|reply| encode(reply, *version, output)).transpose()?;
        Ok(Some(event))
    }

    /// Waits until all that was queued has been written, or, if it `reads`, more has come. Cancelling
    /// it loses nothing.
    pub async fn transfer(&mut self, reads: bool) -> Result<(), Closed> {
        poll_fn(|context| self.poll_transfer(context, reads)).await
    }

    fn poll_transfer(
        &mut self,
        context: &mut Context<'_>,
        reads: bool,
    ) -> Poll<Result<(), Closed>> {
        while let Some((period, timer)) = &mut self.keep_alive
            && timer.as_mut().poll(context).is_ready()
        {
            timer.as_mut().reset(Instant::now() + *period);
            self.ping();
        }
        let written = self.socket.poll_write(context);
        // A read comes first, since the broker may have said why a write fails.
        match (if reads { self.socket.poll_read(context) } else { Poll::Pending }, written) {
            (Poll::Ready(Ok(0)), _) => Poll::Ready(Err(closed("no reason given"))),
            (Poll::Ready(Ok(_)), _) | (Poll::Pending, Poll::Ready(Ok(true))) => Poll::Ready(Ok(())),
            (Poll::Ready(Err(cause)), _) | (_, Poll::Ready(Err(cause))) => {
                Poll::Ready(Err(closed(cause)))
            }
            _ => Poll::Pending,
        }
    }

    /// Sends DISCONNECT. The broker then closes first, which frees this end's port at once.
    pub async fn disconnect(mut self) {
        self.send(v5::Disconnect::default().into()).expect("a plain DISCONNECT can be written");
        _ = timeout(CLOSING, self.socket.finish(false)).await;
    }

    /// Closes the stream without DISCONNECT, so that the broker publishes any will.
    pub async fn cut(self) {
        _ = timeout(CLOSING, self.socket.finish(true)).await;
    }

    fn send(&mut self, packet: Control) -> Result<()> {
        Ok(encode(packet, self.version, &mut self.socket.output)?)
    }

    fn next_packet_id(&mut self) -> NonZeroU16 {
        let last = &mut self.session.last_packet_id;
        let id = NonZeroU16::new(last.wrapping_add(1)).unwrap_or(NonZeroU16::MIN);
        *last = id.get();
        id
    }
}
