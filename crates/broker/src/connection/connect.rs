//! CONNECT, and its CONNACK.

use std::num::NonZeroU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use topicroute::{InboundAliases, OutboundAliases};
use topicroute_common::wire::v5::{self, ConnectAckReason as Refusal};
use topicroute_common::wire::{self, Control, Fault, LARGEST_PACKET, Packet, Reason, Version};

use super::publish::{RECEIVE_MAXIMUM, topic_name};
use super::{Client, Connection, State, first_frame, refuse_nul, texts};
use crate::clients::{Request, Will};
use crate::content::Content;
use crate::status;

/// The most unacknowledged messages to one client, and the most aliases taught to it, whatever it allows.
const MOST_IN_FLIGHT: u16 = 1024;
const MOST_ALIASES: u16 = 1024;

impl Connection {
    pub(super) fn read_connect(&mut self, input: &mut BytesMut, now: Instant) -> Result<(), Fault> {
        if input.first().is_some_and(|&first| first != 0x10) {
            return Err(Fault::protocol("the first packet is not CONNECT"));
        }
        let Some(frame) = first_frame(input, &self.broker)? else {
            return Ok(());
        };
        let Some(version) = frame.version() else {
            self.peer.send(v5::ConnectAck {
                reason_code: Refusal::UnsupportedProtocolVersion,
                ..Default::default()
            });
            return Err(Fault::protocol("the protocol is neither MQTT 5.0 nor 3.1.1"));
        };
        self.peer.version = version;
        let accepted = frame.decode(version).and_then(|packet| match packet {
            Packet::Control(Control::Connect(connect)) => self.accept(*connect, now),
            _ => unreachable!("the first byte is CONNECT's"),
        });
        input.advance(frame.size());
        accepted.inspect_err(|fault| self.refuse(fault))
    }

    fn accept(&mut self, connect: v5::Connect, now: Instant) -> Result<(), Fault> {
        let (broker, is_v5) = (&*self.broker, self.peer.version == Version::V5);
        let largest = connect.max_packet_size.map_or(LARGEST_PACKET, |size| size.get() as usize);
        self.peer.largest_packet = largest.min(LARGEST_PACKET);
        refuse_nul(
            texts(&connect.user_properties)
                .chain([&*connect.client_id])
                .chain(connect.username.as_deref()),
        )?;
        if connect.auth_method.is_some() {
            return Err(Fault::new(
                Reason::BadAuthenticationMethod,
                "this broker has no authentication",
            ));
        }
        let assigned =
            connect.client_id.is_empty().then(|| format!("auto-{:032x}", fastrand::u128(..)));
        let request = Request {
            client_id: assigned.as_deref().unwrap_or(&connect.client_id),
            clean_start: connect.clean_start,
            expiry: connect.session_expiry_interval_secs,
            will: connect.last_will.as_ref().map(will).transpose()?,
        };
        let tenancy = {
            let (mut clients, limit) = (broker.clients.lock(), broker.args.max_connections);
            if broker.connected.load(Relaxed) >= limit && !clients.is_connected(request.client_id) {
                let detail = format!("the broker has reached its limit of {limit} connections");
                return Err(Fault::new(Reason::QuotaExceeded, detail));
            }
            let tenancy = clients.connect(request, broker.session_options(), broker, now);
            let tenancy =
                tenancy.map_err(|cause| Fault::new(Reason::QuotaExceeded, cause.to_string()))?;
            broker.connected.fetch_add(1, Relaxed);
            tenancy
        };
        status::count_connect();

        let imposed = broker
            .args
            .max_keep_alive
            .filter(|&most| is_v5 && !(1..=most).contains(&connect.keep_alive));
        let keep_alive = imposed.unwrap_or(connect.keep_alive);
        let client = Client {
            tenancy,
            keep_alive: (keep_alive > 0).then(|| Duration::from_secs(keep_alive.into())),
            window: connect
                .receive_max
                .map_or(u16::MAX, NonZeroU16::get)
                .min(MOST_IN_FLIGHT)
                .into(),
            batch: 1,
            inbound_aliases: InboundAliases::default(),
            outbound_aliases: OutboundAliases::new(connect.topic_alias_max.min(MOST_ALIASES)),
        };
        self.peer.send(v5::ConnectAck {
            session_present: client.tenancy.session.is_resumed(),
            assigned_client_id: assigned.map(Into::into),
            server_keepalive_sec: imposed,
            receive_max: RECEIVE_MAXIMUM,
            max_packet_size: Some(broker.args.max_packet_size as u32),
            topic_alias_max: client.inbound_aliases.maximum(),
            ..Default::default()
        });
        self.state = State::Connected(Box::new(client));
        // A takeover that has come already is noticed on the next turn.
        _ = self.take_turn(|turn| {
            turn.handshakes.resume().into_iter().for_each(|id| turn.send_release(id, true));
            Ok(false)
        });
        Ok(())
    }

    /// MQTT 3.1.1 has no CONNACK for a packet that breaks the rules [MQTT-3.1.4-1 of 3.1.1].
    fn refuse(&mut self, fault: &Fault) {
        let reason_code = match fault.reason {
            Reason::NotAuthorized => Refusal::ClientIdentifierNotValid,
            Reason::QuotaExceeded => Refusal::QuotaExceeded,
            _ if self.peer.version == Version::V311 => return,
            reason => u8::from(reason).try_into().unwrap_or(Refusal::UnspecifiedError),
        };
        let reason_string = self.peer.reason_string(fault).map(Into::into);
        self.peer.send(v5::ConnectAck { reason_code, reason_string, ..Default::default() });
    }
}

fn will(will: &v5::LastWill) -> Result<Will, Fault> {
    refuse_nul([&*will.topic])?;
    Ok(Will {
        topic: topic_name(&will.topic)?.to_owned(),
        content: Content::new(&wire::will_properties(will)?, &will.message),
        qos: wire::qos_from_codec(will.qos),
        retain: will.retain,
        lifetime: will
            .message_expiry_interval
            .map(|seconds| Duration::from_secs(seconds.get().into())),
        delay: will.will_delay_interval_sec.unwrap_or(0),
    })
}
