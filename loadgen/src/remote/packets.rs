//! One client's side of the protocol, with no socket.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, BytesMut};
use tokio::time::Instant;
use topicroute::QoS;
use topicroute_cli::text::quoted;
use topicroute_wire::{
    self as wire, Control, Frame, LARGEST_PACKET, Outbound, Packet, Publish, Version, v5,
};

use super::Shared;
use super::connect::Role;
use crate::check::{Highest, Ledger, Nanos, Probe};
use crate::scenario::Habit;

const KEEP_ALIVE: u16 = 120;

/// How many seconds a session that is to be resumed outlasts its client's absence.
const EXPIRY_MARGIN: u32 = 300;

/// MQTT 3.1.1 does not say how many unfinished publishes a broker takes. This many is usual.
const LEGACY_WINDOW: u16 = 20;

/// A broker may be slow to read acknowledgements, and keeps those copies queued meanwhile. So after
/// this many a subscriber pings, and they count as outstanding until the answer.
const ACKS_A_PING: i64 = 256;

/// A probe has this many bits for the sequence, and the rest of a word for the publisher.
const SEQUENCE_BITS: u32 = 44;

const DUP: u8 = 0x08;

/// A message for a publisher to send.
pub(super) type Job = (Box<str>, Content);

#[derive(Clone, Copy)]
pub(super) enum Content {
    /// With whether its time was planned.
    Probe(Probe, bool),
    /// A retained message, and the empty one that deletes it.
    Store,
    Clear,
}

pub(super) struct Packets {
    pub(super) shared: Arc<Shared>,
    pub(super) role: Role,
    pub(super) output: BytesMut,
    /// How many more publishes may be unfinished.
    pub(super) window: usize,
    /// A slow subscriber reads no more until then.
    pub(super) busy_until: Option<Instant>,
    keep_alive: u16,
    last_packet_id: u16,
    highest: Highest,
    acks_since_ping: i64,
    /// The acknowledgements that each unanswered ping stands for.
    pings: VecDeque<i64>,
}

impl Packets {
    pub(super) fn new(shared: Arc<Shared>, role: Role) -> Self {
        let (output, highest, pings) = Default::default();
        Self {
            shared,
            role,
            output,
            window: 0,
            busy_until: None,
            keep_alive: KEEP_ALIVE,
            last_packet_id: 0,
            highest,
            acks_since_ping: 0,
            pings,
        }
    }

    pub(super) fn send(&mut self, packet: Control) -> Result<()> {
        Ok(wire::encode(packet, self.shared.target.version, &mut self.output)?)
    }

    pub(super) fn connect(&mut self, resumes: bool) -> Result<()> {
        let (username, password) = self.shared.target.credentials.clone().unzip();
        let away = self.role.habit.cycle().filter(|_| resumes).map(|cycle| cycle.away());
        self.output.clear();
        let connect = v5::Connect {
            clean_start: !resumes,
            session_expiry_interval_secs: away
                .map_or(0, |away| away.as_secs() as u32 + EXPIRY_MARGIN),
            keep_alive: KEEP_ALIVE,
            client_id: self.role.client_id.as_str().into(),
            username: username.map(Into::into),
            password: password.flatten().map(Into::into),
            ..Default::default()
        };
        self.send(connect.into())
    }

    pub(super) fn connected(&mut self, ack: &v5::ConnectAck) -> Result<()> {
        let (code, Shared { target, settings, .. }) = (ack.reason_code, &*self.shared);
        ensure!(
            u8::from(code) == 0,
            "it refused the connection: {code:?} ({:#04x})",
            u8::from(code)
        );
        ensure!(
            wire::qos_from_codec(ack.max_qos) >= settings.qos,
            "it takes at most QoS {}",
            ack.max_qos.value()
        );
        self.window =
            if target.version == Version::V5 { ack.receive_max.get() } else { LEGACY_WINDOW }
                .into();
        self.keep_alive =
            ack.server_keepalive_sec.filter(|&seconds| seconds > 0).unwrap_or(KEEP_ALIVE);
        Ok(())
    }

    pub(super) fn subscribe(&mut self) -> Result<()> {
        let options = v5::SubscriptionOptions {
            qos: wire::qos_for_codec(self.shared.settings.qos),
            ..Default::default()
        };
        let topic_filters =
            self.role.filters.iter().map(|filter| (filter.as_str().into(), options)).collect();
        let packet_id = self.next_packet_id();
        self.send(
            v5::Subscribe { packet_id, id: None, user_properties: Vec::new(), topic_filters }
                .into(),
        )
    }

    pub(super) fn subscribed(&self, ack: &v5::SubscribeAck) -> Result<()> {
        for (filter, &code) in self.role.filters.iter().zip(&ack.status) {
            let number = u8::from(code);
            ensure!(
                number == self.shared.settings.qos as u8,
                "it answered {code:?} ({number:#04x}) to {}",
                quoted(filter)
            );
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self) -> Result<()> {
        let topic_filters = self.role.filters.iter().map(|filter| filter.as_str().into()).collect();
        let packet_id = self.next_packet_id();
        self.send(v5::Unsubscribe { packet_id, user_properties: Vec::new(), topic_filters }.into())
    }

    pub(super) fn ping_period(&self) -> Duration {
        Duration::from_secs(self.keep_alive.into()) * 3 / 4
    }

    pub(super) fn ping(&mut self, acks: i64) -> Result<()> {
        self.pings.push_back(acks);
        self.send(Control::PingRequest)
    }

    pub(super) fn publish(&mut self, jobs: impl Iterator<Item = Job>) {
        let shared = Arc::clone(&self.shared);
        let (qos, now, mut ledger) = (shared.settings.qos, shared.ledgers.now(), shared.ledger());
        for (topic, content) in jobs {
            let payload_size =
                if let Content::Clear = content { 0 } else { shared.settings.payload_size };
            let (packet_id, retain) =
                (self.next_packet_id().get(), !matches!(content, Content::Probe(..)));
            Outbound { topic: &topic, qos, retain, packet_id, payload_size, ..Outbound::default() }
                .write(shared.target.version, &mut self.output);
            let end = self.output.len() + payload_size;
            if let Content::Probe(probe, is_planned) = content {
                self.output.put_u64(u64::from(probe.publisher) << SEQUENCE_BITS | probe.sequence);
                self.output.put_u64(probe.sent);
                ledger.last_publish = now;
                if is_planned {
                    ledger.time_lag(&probe, now);
                }
            }
            self.output.resize(end, 0);
            if qos == QoS::AtMostOnce {
                shared.unfinished.fetch_sub(1, Relaxed);
                shared.progress.notify_one();
            } else {
                self.window -= 1;
            }
        }
    }

    /// Handles the packets that have come, up to any that answers a question.
    pub(super) fn take(&mut self, input: &mut BytesMut) -> Result<Option<Control>> {
        if input.is_empty() {
            return Ok(None);
        }
        let shared = Arc::clone(&self.shared);
        let (now, mut ledger, mut answer) = (shared.ledgers.now(), shared.ledger(), None);
        while answer.is_none()
            && let Some(frame) = Frame::first(input, LARGEST_PACKET)?
        {
            match frame.decode_as_client(shared.target.version).context("it sent a bad packet")? {
                Packet::Publish(publish) => {
                    self.record(&publish, input[0] & DUP != 0, &mut ledger, now);
                    self.acknowledge(&publish)?;
                }
                Packet::Control(control) => answer = self.handle(control)?,
            }
            input.advance(frame.size());
        }
        shared.progress.notify_one();
        Ok(answer)
    }

    /// What other clients have published or retained on these topics is passed over.
    fn record(&mut self, publish: &Publish<'_>, is_resent: bool, ledger: &mut Ledger, now: Nanos) {
        let (&Role { habit, whom, is_sure, .. }, mut payload) = (&self.role, publish.payload);
        if payload.len() != self.shared.settings.payload_size {
            return;
        }
        let (identity, sent) = (payload.get_u64(), payload.get_u64());
        let probe = Probe {
            publisher: (identity >> SEQUENCE_BITS) as u32,
            sequence: identity % (1 << SEQUENCE_BITS),
            sent,
        };
        if publish.retain || probe.sequence == 0 {
            ledger.counts.replays += u64::from(publish.retain && self.shared.has_retained);
            return;
        }
        // It was given up for lost, or owed to nobody, in an earlier phase.
        if probe.sequence < self.shared.first_sequence.load(Relaxed) {
            return;
        }
        if is_sure {
            let highest = self.highest.of(&probe, whom);
            // The acknowledgement may have gone with the last connection.
            if is_resent && habit != Habit::Steady && probe.sequence <= *highest {
                return;
            }
            ledger.receive(&probe, Some(whom), Some(highest));
        } else {
            ledger.vet(publish.topic, &self.role.filters);
            ledger.counts.received += 1;
            ledger.counts.unowed += 1;
        }
        if let Habit::Slow(slow) = habit {
            let now = self.shared.ledgers.instant(now).into();
            // Its timer is late by a little each time, which would add up.
            let from = self.busy_until.filter(|&until| until + Duration::from_millis(20) > now);
            self.busy_until = self.shared.season.is_on().then(|| from.unwrap_or(now) + slow.gap());
        } else {
            ledger.time_delivery(&probe, now);
            ledger.last_receipt = now;
        }
    }

    fn acknowledge(&mut self, publish: &Publish<'_>) -> Result<()> {
        let Some(packet_id) = publish.packet_id else { return Ok(()) };
        let ack = v5::PublishAck { packet_id, ..Default::default() };
        if publish.qos == QoS::AtLeastOnce {
            return self.finish(Control::PublishAck(ack));
        }
        self.await_broker(1);
        self.send(Control::PublishReceived(ack))
    }

    /// Sends the last packet of a copy's handshake.
    fn finish(&mut self, ack: Control) -> Result<()> {
        self.send(ack)?;
        self.acks_since_ping = (self.acks_since_ping + 1) % ACKS_A_PING;
        if self.acks_since_ping == 0 {
            self.await_broker(ACKS_A_PING);
            self.ping(ACKS_A_PING)?;
        }
        Ok(())
    }

    /// Counts what the broker has yet to answer. Nobody waits on a client that is slow or may leave.
    fn await_broker(&self, change: i64) {
        if self.role.habit == Habit::Steady {
            self.shared.unfinished.fetch_add(change, Relaxed);
        }
    }

    /// Gives back a packet that is no part of a handshake.
    fn handle(&mut self, packet: Control) -> Result<Option<Control>> {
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
                self.await_broker(-1);
                self.window += 1;
            }
            Control::PublishReceived(ack) => {
                self.send(Control::PublishRelease(second(ack.packet_id)))?
            }
            Control::PublishRelease(ack) => {
                self.await_broker(-1);
                self.finish(Control::PublishComplete(second(ack.packet_id)))?;
            }
            Control::PingResponse => {
                let acks = self.pings.pop_front().unwrap_or(0);
                self.await_broker(-acks);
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

    fn next_packet_id(&mut self) -> NonZeroU16 {
        let id = NonZeroU16::new(self.last_packet_id.wrapping_add(1)).unwrap_or(NonZeroU16::MIN);
        self.last_packet_id = id.get();
        id
    }
}
