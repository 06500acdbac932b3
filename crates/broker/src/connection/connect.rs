//! CONNECT, and its CONNACK.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use topicroute::{InboundAliases, OutboundAliases, OverBudget, Session};
use topicroute_cluster as cluster;
use topicroute_wire::v5::{self, ConnectAckReason as Code};
use topicroute_wire::{Connect, Dialect, Fault, LARGEST_PACKET, Publish, Reason, Version};

use super::Connection;
use super::gates::store_failed;
use super::publish::RECEIVE_MAXIMUM;
use super::state::{Claiming, Client, Login, Refusal, Request, State, fault};
use crate::clients::Claim;
use crate::content::Content;
use crate::log::Event;
use crate::metrics;
use crate::wills::Will;

/// The most aliases taught to one client, whatever it allows.
const MOST_ALIASES: u16 = 1024;

impl Connection {
    /// Reads CONNECT, and answers it once the client is known and no older connection has its id.
    pub(super) fn poll_connect(
        &mut self,
        context: &mut Context<'_>,
        now: Instant,
    ) -> Result<(), Fault> {
        if let State::Connected(_) = self.state {
            return Ok(());
        }
        self.advance(context, now).map_err(|refusal| self.refuse(refusal))
    }

    /// Claims the client id last, so that a CONNECT that is refused before takes nobody over.
    fn advance(&mut self, context: &mut Context<'_>, now: Instant) -> Result<(), Refusal> {
        loop {
            let (state, is_waiting) = match std::mem::replace(&mut self.state, State::Connecting) {
                State::Connecting => match self.read_connect()? {
                    Some(request) => (State::LoggingIn(request.into()), false),
                    None => return Ok(()),
                },
                State::LoggingIn(mut request) => {
                    match self.poll_login(&mut request.login, context)? {
                        true => {
                            let claim = self.broker.clients.claim(
                                &request.client_id,
                                self.number,
                                self.peer.address,
                            );
                            (
                                State::Claiming(
                                    Claiming { request: *request, claim, pending: None }.into(),
                                ),
                                false,
                            )
                        }
                        false => (State::LoggingIn(request), true),
                    }
                }
                State::Claiming(mut waiting) => {
                    waiting.claim.register(context);
                    self.check_proof()?;
                    let granted = match self.broker.cluster.get() {
                        _ if !waiting.claim.is_granted() => Poll::Pending,
                        Some(cluster) => {
                            self.poll_cluster_claim(cluster, &mut waiting, context)?.map(Some)
                        }
                        None => Poll::Ready(None),
                    };
                    if let Poll::Ready(cluster_claim) = granted {
                        return Ok(self.admit(*waiting, cluster_claim, now)?);
                    }
                    (State::Claiming(waiting), true)
                }
                state => (state, true),
            };
            self.state = state;
            if is_waiting {
                return Ok(());
            }
        }
    }

    fn read_connect(&mut self) -> Result<Option<Request>, Refusal> {
        if self.input.unhandled().first().is_some_and(|&first| first != 0x10) {
            return Err(Fault::protocol("the first packet is not CONNECT").into());
        }
        let Some(frame) = self.input.first()? else { return Ok(None) };
        let (Dialect { version, is_mqtt_31, is_bridge }, connect) =
            frame.connect().ok_or_else(|| {
                let fault = Fault::protocol("the protocol is not MQTT 5.0, 3.1.1 or 3.1");
                Refusal(Code::UnsupportedProtocolVersion, fault)
            })?;
        (self.peer.version, self.peer.is_mqtt_31, self.peer.is_bridge) =
            (version, is_mqtt_31, is_bridge);
        let connect = connect?;
        let largest = connect.largest_packet.map_or(LARGEST_PACKET, |size| size.get() as usize);
        self.peer.largest_packet = largest.min(LARGEST_PACKET);
        self.asked_id = Some(connect.client_id.into());
        let request = self.check(&connect)?;
        self.asked_id = Some(Arc::clone(&request.client_id));

        let secrets =
            connect.user_name.map_or(0, str::len) + connect.password.map_or(0, <[u8]>::len);
        let bytes = self.fixed_bytes + request.client_id.len() + secrets;
        match &mut self.memory {
            Some(memory) => memory.resize(bytes).map_err(no_room)?,
            None => self.memory = Some(self.broker.router.reserve_state(bytes).map_err(no_room)?),
        }
        self.input.consume(frame.size());
        Ok(Some(request))
    }

    fn check(&self, connect: &Connect<'_>) -> Result<Request, Refusal> {
        if connect.has_authentication_method {
            let detail = "this broker has no enhanced authentication";
            return Err(Fault::new(Reason::BadAuthenticationMethod, detail).into());
        }
        if let Some(Err(cause)) = self.broker.router.confirmation().blocking_wait(Duration::ZERO) {
            return Err(Refusal(Code::ServerUnavailable, store_failed(cause)));
        }
        let is_v5 = self.peer.version == Version::V5;
        let client_id: Arc<str> = match connect.client_id {
            "" if self.peer.is_mqtt_31 || !(is_v5 || connect.clean_start) => {
                let fault =
                    Fault::protocol("an empty client id needs a clean session, and MQTT 3.1.1");
                return Err(Refusal(Code::ClientIdentifierNotValid, fault));
            }
            "" => format!("auto-{:032x}", fastrand::u128(..)).into(),
            client_id => client_id.into(),
        };
        let (args, expiry) = (&self.broker.args, connect.session_expiry);
        let imposed =
            args.max_keep_alive.filter(|&most| is_v5 && !(1..=most).contains(&connect.keep_alive));
        let answer = v5::ConnectAck {
            assigned_client_id: connect.client_id.is_empty().then(|| (*client_id).into()),
            session_expiry_interval_secs: Some(args.max_session_expiry.limit(expiry).seconds())
                .filter(|&granted| granted != expiry),
            server_keepalive_sec: imposed,
            receive_max: RECEIVE_MAXIMUM,
            max_packet_size: Some(self.broker.largest_publish(&client_id) as u32),
            topic_alias_max: InboundAliases::default().maximum(),
            ..Default::default()
        };
        self.peer.check_fit("CONNACK", || answer.clone().into())?;
        let login = self.begin_login(connect)?;
        let will =
            connect.will.as_ref().map(|it| self.will(it, connect.will_delay, &client_id, &login));
        Ok(Request {
            will: will.transpose()?,
            client_id,
            login,
            answer,
            clean_start: connect.clean_start,
            expiry,
            keep_alive: imposed.unwrap_or(connect.keep_alive),
            receive_maximum: connect.receive_maximum,
            alias_maximum: connect.alias_maximum,
        })
    }

    fn will(
        &self,
        will: &Publish<'_>,
        delay: u32,
        client_id: &Arc<str>,
        Login { principal, .. }: &Login,
    ) -> Result<Box<Will>, Fault> {
        let topic = self.broker.topics.name(will.topic)?.to_owned();
        let content = Content::new(&will.forwarded, will.payload);
        self.broker.topics.check_response_topic(will.response_topic)?;
        let cost = Will::cost(client_id, principal.as_deref(), &topic, &content);
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        Ok(Box::new(Will {
            _memory: self.broker.router.reserve_state(cost).map_err(no_room)?,
            client_id: Arc::clone(client_id),
            principal: principal.clone(),
            topic,
            content,
            qos: will.qos,
            retain: will.retain,
            lifetime: will.expiry.map(seconds),
            delay: seconds(delay),
            owner: None,
        }))
    }

    fn admit(
        &mut self,
        Claiming { request, claim, .. }: Claiming,
        cluster_claim: Option<cluster::Claim>,
        now: Instant,
    ) -> Result<(), Fault> {
        let has_displaced = claim.has_displaced()
            || cluster_claim.as_ref().is_some_and(cluster::Claim::is_takeover);
        Arc::clone(&self.broker).router.together(|| {
            match self.open_session(&request, &claim, has_displaced) {
                Ok(session) => self.accept(request, (claim, cluster_claim), session, now),
                Err(fault) => {
                    cluster_claim.into_iter().for_each(|mut claim| claim.cancel_will());
                    return Err(fault);
                }
            }
            Ok(())
        })
    }

    /// Counts the connection as connected if it succeeds.
    fn open_session(
        &self,
        request: &Request,
        claim: &Claim,
        has_displaced: bool,
    ) -> Result<Session<Content>, Fault> {
        let (broker, client_id) = (&*self.broker, claim.client_id());
        self.count_in(claim, 1)?;
        let expiry = broker.args.max_session_expiry.limit(request.expiry).duration();
        let options = broker.session_options().session_expiry(expiry);
        let options = options.principal(request.login.principal.as_deref());
        let options = options.counts_as_takeover(has_displaced);
        let session = match request.clean_start {
            true => broker.router.open(client_id, options),
            false => broker.router.resume(client_id, options),
        };
        session.map_err(|cause| {
            broker.connected.fetch_sub(1, Relaxed);
            fault(cause.reason_code(), cause)
        })
    }

    fn accept(
        &mut self,
        request: Request,
        (claim, cluster_claim): (Claim, Option<cluster::Claim>),
        mut session: Session<Content>,
        now: Instant,
    ) {
        let Request { answer, expiry, keep_alive, mut will, .. } = request;
        let (broker, is_resumed) = (&*self.broker, session.is_resumed());
        metrics::count_connect();
        broker.wills.client_returned(claim.client_id(), is_resumed, now);
        let awaits_will = broker.wills.is_pending(claim.client_id());
        if awaits_will {
            broker.publish_will_soon(now);
        }

        let inbound_aliases = InboundAliases::default();
        self.peer.send(v5::ConnectAck {
            session_present: is_resumed && !self.peer.is_mqtt_31,
            ..answer
        });
        let lifetime = broker.args.max_session_expiry.limit(expiry).duration();
        let mut handshakes = claim.inherit().map(|it| it.handshakes).unwrap_or_default();
        if !is_resumed {
            std::mem::take(&mut handshakes).erase();
        }
        handshakes.store(|| broker.owner().filter(|_| !lifetime.is_zero()));
        if cluster_claim.is_some() {
            handshakes.prepare_to_move();
        }
        if let Some(will) = &mut will {
            will.owner = broker.owner();
            will.save(lifetime, None);
        }
        let window = request.receive_maximum.map_or(u16::MAX, NonZeroU16::get);
        (self.last_heard, self.asked_id) = (now, None);
        // If the handle has failed already, this turn's receive says so.
        _ = broker.workers.add(&mut session, self.number);
        self.state = State::Connected(Box::new(Client {
            session,
            claim,
            cluster_claim: cluster_claim.map(Box::new),
            is_paused: false,
            handshakes,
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
    pub(super) fn refuse(&mut self, Refusal(reason_code, fault): Refusal) -> Fault {
        let client_id = self.asked_id.take();
        self.broker.log.event(
            Event::RefusedConnection,
            self.peer.about(client_id.as_deref(), &fault.detail),
            1,
        );
        let breaks_rules = matches!(
            reason_code,
            Code::MalformedPacket
                | Code::ProtocolError
                | Code::TopicNameInvalid
                | Code::PacketTooLarge
        );
        if self.peer.version == Version::V5 || !breaks_rules {
            let reason_string = self.peer.reason_string(&fault).map(Into::into);
            self.peer.send_unconfirmed(v5::ConnectAck {
                reason_code,
                reason_string,
                ..Default::default()
            });
        }
        fault
    }
}

fn no_room(_: OverBudget) -> Fault {
    Fault::new(Reason::QuotaExceeded, "the memory budget has no room for another client")
}
