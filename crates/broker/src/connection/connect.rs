//! CONNECT, and its CONNACK.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;
use std::time::{Duration, Instant};

use topicroute::{InboundAliases, OutboundAliases, OverBudget, Payload, Session};
use topicroute_wire::v5::{self, ConnectAckReason as Refusal};
use topicroute_wire::{self as wire, Control, Fault, LARGEST_PACKET, Packet, Reason, Version};

use super::Connection;
use super::memory::CONNECTION_BYTES;
use super::publish::RECEIVE_MAXIMUM;
use super::receive::{refuse_nul, texts};
use super::state::{Client, Request, State, fault};
use crate::content::Content;
use crate::metrics;
use crate::wills::Will;

/// The most aliases taught to one client, whatever it allows.
const MOST_ALIASES: u16 = 1024;

impl Connection {
    /// Reads CONNECT, and answers it once no older connection has the client id.
    pub(super) fn poll_connect(
        &mut self,
        context: &Context<'_>,
        now: Instant,
    ) -> Result<(), Fault> {
        if let State::Connecting = self.state {
            self.read_connect()?;
        }
        let State::Claiming(request) = &self.state else { return Ok(()) };
        request.claim.register(context);
        if request.claim.is_granted()
            && let State::Claiming(request) = std::mem::replace(&mut self.state, State::Connecting)
        {
            let session = self.open_session(&request).inspect_err(|fault| self.refuse(fault))?;
            self.accept(*request, session, now);
        }
        Ok(())
    }

    fn read_connect(&mut self) -> Result<(), Fault> {
        if self.input.unhandled().first().is_some_and(|&first| first != 0x10) {
            return Err(Fault::protocol("the first packet is not CONNECT"));
        }
        let Some(frame) = self.input.first()? else { return Ok(()) };
        let Some(version) = frame.version() else {
            self.peer.send(v5::ConnectAck {
                reason_code: Refusal::UnsupportedProtocolVersion,
                ..Default::default()
            });
            let fault = Fault::protocol("the protocol is neither MQTT 5.0 nor 3.1.1");
            self.broker.log.refused(&fault.detail);
            return Err(fault);
        };
        self.peer.version = version;
        let connect = frame.decode(version).map(|packet| match packet {
            Packet::Control(Control::Connect(connect)) => connect,
            _ => unreachable!("the first byte is CONNECT's"),
        });
        let will_expiry = frame.will_expiry();
        self.input.consume(frame.size());
        let request = connect.and_then(|connect| self.check(&connect, will_expiry));
        self.state = State::Claiming(request.inspect_err(|fault| self.refuse(fault))?.into());
        Ok(())
    }

    /// Claims the client id last, so that a CONNECT that is refused here takes nobody over.
    fn check(&mut self, connect: &v5::Connect, will_expiry: Option<u32>) -> Result<Request, Fault> {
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
        let is_id_assigned = connect.client_id.is_empty();
        let client_id: Arc<str> = match is_id_assigned {
            true => format!("auto-{:032x}", fastrand::u128(..)).into(),
            false => (*connect.client_id).into(),
        };
        let will = connect.last_will.as_ref().map(|will| self.will(will, will_expiry, &client_id));
        let will = will.transpose()?;
        let bytes = CONNECTION_BYTES + client_id.len();
        match &mut self.memory {
            Some(memory) => memory.resize(bytes).map_err(no_room)?,
            None => self.memory = Some(self.broker.router.reserve_state(bytes).map_err(no_room)?),
        }
        Ok(Request {
            claim: self.broker.clients.claim(&client_id, self.number),
            is_id_assigned,
            clean_start: connect.clean_start,
            expiry: connect.session_expiry_interval_secs,
            keep_alive: connect.keep_alive,
            receive_maximum: connect.receive_max,
            alias_maximum: connect.topic_alias_max,
            will,
        })
    }

    fn will(
        &self,
        will: &v5::LastWill,
        expiry: Option<u32>,
        client_id: &Arc<str>,
    ) -> Result<Box<Will>, Fault> {
        refuse_nul([&*will.topic])?;
        let topic = self.broker.topics.name(&will.topic)?.to_owned();
        let content = Content::new(&wire::will_properties(will)?, &will.message);
        self.broker.topics.check_response_topic(will.response_topic.as_deref())?;
        let bytes = Will::OVERHEAD + client_id.len() + will.topic.len() + content.size();
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        Ok(Box::new(Will {
            _memory: self.broker.router.reserve_state(bytes).map_err(no_room)?,
            client_id: Arc::clone(client_id),
            topic,
            content,
            qos: wire::qos_from_codec(will.qos),
            retain: will.retain,
            lifetime: expiry.map(seconds),
            delay: seconds(will.will_delay_interval_sec.unwrap_or(0)),
        }))
    }

    /// Counts the connection as connected if it succeeds.
    fn open_session(&self, request: &Request) -> Result<Session<Content>, Fault> {
        let (broker, client_id) = (&*self.broker, request.claim.client_id());
        let limit = broker.args.max_connections;
        let count_in = |count| (count < limit || request.claim.is_takeover()).then_some(count + 1);
        if broker.connected.fetch_update(Relaxed, Relaxed, count_in).is_err() {
            let detail = format!("the broker has reached its limit of {limit} connections");
            return Err(Fault::new(Reason::QuotaExceeded, detail));
        }
        let expiry = broker.args.max_session_expiry.limit(request.expiry).duration();
        let options = broker.session_options().session_expiry(expiry);
        let session = match request.clean_start {
            true => broker.router.open(client_id, options),
            false => broker.router.resume(client_id, options),
        };
        session.map_err(|cause| {
            broker.connected.fetch_sub(1, Relaxed);
            fault(cause.reason_code(), cause)
        })
    }

    fn accept(&mut self, request: Request, mut session: Session<Content>, now: Instant) {
        let Request { claim, expiry, keep_alive, will, .. } = request;
        let (broker, is_resumed) = (&*self.broker, session.is_resumed());
        metrics::count_connect();
        broker.wills.client_returned(claim.client_id(), is_resumed, now);
        let awaits_will = broker.wills.is_pending(claim.client_id());
        if awaits_will {
            broker.publish_will_soon(now);
        }

        let is_v5 = self.peer.version == Version::V5;
        let imposed =
            broker.args.max_keep_alive.filter(|&most| is_v5 && !(1..=most).contains(&keep_alive));
        let keep_alive = imposed.unwrap_or(keep_alive);
        let granted_expiry = broker.args.max_session_expiry.limit(expiry).seconds();
        let inbound_aliases = InboundAliases::default();
        self.peer.send(v5::ConnectAck {
            session_present: is_resumed,
            assigned_client_id: request.is_id_assigned.then(|| (**claim.client_id()).into()),
            session_expiry_interval_secs: (granted_expiry != expiry).then_some(granted_expiry),
            server_keepalive_sec: imposed,
            receive_max: RECEIVE_MAXIMUM,
            max_packet_size: Some(broker.args.max_packet_size as u32),
            topic_alias_max: inbound_aliases.maximum(),
            ..Default::default()
        });
        let unfinished = claim.inherit().filter(|_| is_resumed);
        let window = request.receive_maximum.map_or(u16::MAX, NonZeroU16::get);
        self.last_heard = now;
        // If the handle has failed already, this turn's receive says so.
        _ = broker.workers.add(&mut session, self.number);
        self.state = State::Connected(Box::new(Client {
            session,
            claim,
            handshakes: unfinished.map(|it| it.handshakes).unwrap_or_default(),
            expiry,
            will,
            awaits_will,
            takeover: None,
            keep_alive: (keep_alive > 0).then(|| Duration::from_secs(keep_alive.into())),
            window: window.into(),
            busy_until: None,
            batch: 1,
            counted_alias_bytes: inbound_aliases.bytes(),
            inbound_aliases,
            outbound_aliases: OutboundAliases::new(request.alias_maximum.min(MOST_ALIASES)),
        }));
        if let Some((mut packets, _)) = self.packet_context() {
            let released = packets.client.handshakes.resume();
            released.into_iter().for_each(|id| packets.send_release(id, true));
        }
    }

    /// MQTT 3.1.1 has no CONNACK for a packet that breaks the rules [MQTT-3.1.4-1 of 3.1.1].
    fn refuse(&mut self, fault: &Fault) {
        self.broker.log.refused(&fault.detail);
        let reason_code = match fault.reason {
            Reason::NotAuthorized => Refusal::ClientIdentifierNotValid,
            Reason::QuotaExceeded => Refusal::QuotaExceeded,
            Reason::ServerShuttingDown => Refusal::ServerUnavailable,
            _ if self.peer.version == Version::V311 => return,
            reason => u8::from(reason).try_into().unwrap_or(Refusal::UnspecifiedError),
        };
        let reason_string = self.peer.reason_string(fault).map(Into::into);
        self.peer.send(v5::ConnectAck { reason_code, reason_string, ..Default::default() });
    }
}

fn no_room(_: OverBudget) -> Fault {
    Fault::new(Reason::QuotaExceeded, "the memory budget has no room for another client")
}
