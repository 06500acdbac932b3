//! One client's connection as a state machine: bytes and the time go in, and bytes come out.

mod connect;
mod deliver;
mod forward;
mod publish;
mod subscribe;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use topicroute::{InboundAliases, OutboundAliases, SessionEnded};
use topicroute_common::wire::{
    self, Control, Fault, Frame, LARGEST_PACKET, Packet, Reason, Version, v5,
};

use self::forward::Waits;
use crate::broker::Broker;
use crate::clients::Tenancy;
use crate::handshakes::Handshakes;
use crate::output::Output;
use crate::status;

/// The packets and copies after which a connection lets others have a turn.
const TURN: usize = 1024;

/// The largest packet other than PUBLISH, which bounds a will and the work of one SUBSCRIBE.
const LARGEST_CONTROL: usize = 256 << 10;

/// A client is not read from while this many bytes of replies wait for it to read.
const MOST_UNREAD: usize = 256 << 10;

pub(crate) struct Connection {
    broker: Arc<Broker>,
    peer: Peer,
    state: State,
    /// When the client last sent a packet, or when it connected.
    last_heard: Instant,
}

enum State {
    Connecting,
    Connected(Box<Client>),
    /// With the client's id if it had one, and why.
    Closed(Option<String>, Ending),
}

/// The writing side.
struct Peer {
    version: Version,
    /// The client's Maximum Packet Size.
    largest_packet: usize,
    output: Output,
    /// What it waits for from NATS, if anything.
    waits: Option<Box<Waits>>,
}

/// What a connection has once its CONNECT is accepted.
struct Client {
    tenancy: Tenancy,
    keep_alive: Option<Duration>,
    /// The most unacknowledged messages that it may be sent.
    window: usize,
    /// How many copies to take from its inbox at once.
    batch: usize,
    inbound_aliases: InboundAliases,
    outbound_aliases: OutboundAliases,
}

/// All that handling a packet may need.
struct Turn<'a> {
    broker: &'a Broker,
    peer: &'a mut Peer,
    client: &'a mut Client,
    handshakes: &'a mut Handshakes,
    work: usize,
}

/// Why a connection closes.
pub(crate) enum Ending {
    /// The client sent DISCONNECT.
    Goodbye {
        keeps_will: bool,
    },
    /// The network closed it.
    Lost,
    Fault(Fault),
}

impl From<Fault> for Ending {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<SessionEnded> for Ending {
    fn from(ended: SessionEnded) -> Self {
        let reason = ended.reason_code().try_into().unwrap_or(Reason::UnspecifiedError);
        Fault::new(reason, ended.to_string()).into()
    }
}

impl Connection {
    pub(crate) fn new(broker: Arc<Broker>, now: Instant) -> Self {
        let peer = Peer {
            version: Version::V311,
            largest_packet: LARGEST_PACKET,
            output: Output::default(),
            waits: None,
        };
        Self { broker, peer, state: State::Connecting, last_heard: now }
    }

    pub(crate) fn output(&mut self) -> &mut Output {
        &mut self.peer.output
    }

    pub(crate) fn wants_input(&self) -> bool {
        self.peer.output.tail_len() < MOST_UNREAD && !self.peer.is_paused()
    }

    /// Once it has closed, the client's id if it had one, and why. Its output is still to be written.
    pub(crate) fn ending(&self) -> Option<(Option<&str>, &Ending)> {
        let State::Closed(client_id, ending) = &self.state else { return None };
        Some((client_id.as_deref(), ending))
    }

    /// Takes whole packets off the front of `input`. Says whether it stopped only to give others a turn.
    pub(crate) fn receive(&mut self, input: &mut BytesMut, now: Instant) -> bool {
        let unread = input.len();
        let has_more = self.read_packets(input, now).map_err(|ending| self.close(ending, now));
        if input.len() < unread {
            self.last_heard = now;
        }
        has_more == Ok(true)
    }

    /// Moves copies from the inbox to the output. Says whether there may be more when that has
    /// been written; if not, `context` will be woken for the next, or for a takeover.
    pub(crate) fn deliver(&mut self, context: &mut Context<'_>, now: Instant) -> bool {
        self.take_turn(|turn| turn.deliver(context, now)).map_err(|ending| self.close(ending, now))
            == Ok(true)
    }

    /// Sends the acknowledgements that NATS has confirmed. Says whether that lets the client be
    /// read from again. `context` will be woken for the next.
    pub(crate) fn hear_cluster(&mut self, context: &mut Context<'_>, now: Instant) -> bool {
        self.peer.waits.is_some()
            && self
                .take_turn(|turn| turn.hear_cluster(context))
                .map_err(|ending| self.close(ending, now))
                == Ok(true)
    }

    /// When the client will have been silent for too long.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let patience = match &self.state {
            State::Connecting => Duration::from_secs(self.broker.args.connect_timeout.into()),
            State::Connected(client) => client.keep_alive? * 3 / 2,
            State::Closed(..) => return None,
        };
        Some(self.last_heard + patience)
    }

    pub(crate) fn check_deadline(&mut self, now: Instant) {
        // Its pings are not read while it waits for NATS.
        if self.peer.is_paused() {
            self.last_heard = now;
        }
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            let fault = match self.state {
                State::Connecting => {
                    Fault::new(Reason::MaximumConnectTime, "no CONNECT came in time")
                }
                _ => Fault::new(Reason::KeepAliveTimeout, "nothing came within the keep-alive"),
            };
            self.close(fault.into(), now);
        }
    }

    pub(crate) fn close(&mut self, ending: Ending, now: Instant) {
        if self.ending().is_some() {
            return;
        }
        let mut client_id = None;
        if let State::Connected(client) = std::mem::replace(&mut self.state, State::Connecting) {
            if let Ending::Fault(fault) = &ending {
                self.peer.send_disconnect(fault);
            }
            let keeps_will = !matches!(ending, Ending::Goodbye { keeps_will: false });
            client_id = Some(client.tenancy.session.client_id().to_owned());
            self.broker.clients.lock().disconnect(client.tenancy, keeps_will, &self.broker, now);
            self.broker.connected.fetch_sub(1, Relaxed);
        }
        status::count_close(match &ending {
            Ending::Goodbye { .. } => Some(Reason::NormalDisconnection),
            Ending::Lost => None,
            Ending::Fault(fault) => Some(fault.reason),
        });
        self.state = State::Closed(client_id, ending);
    }

    fn read_packets(&mut self, input: &mut BytesMut, now: Instant) -> Result<bool, Ending> {
        if let State::Connecting = self.state {
            self.read_connect(input, now)?;
        }
        if input.is_empty() {
            return Ok(false);
        }
        self.take_turn(|turn| {
            while let Some(frame) = first_frame(input, turn.broker)? {
                if turn.work >= TURN || turn.peer.is_paused() {
                    return Ok(true);
                }
                turn.work += 1;
                turn.handle(frame.decode(turn.peer.version)?)?;
                input.advance(frame.size());
            }
            Ok(false)
        })
    }

    fn take_turn(
        &mut self,
        act: impl FnOnce(&mut Turn<'_>) -> Result<bool, Ending>,
    ) -> Result<bool, Ending> {
        let State::Connected(client) = &mut self.state else { return Ok(false) };
        let handshakes = Arc::clone(&client.tenancy.handshakes);
        let handshakes = &mut *handshakes.lock();
        client.tenancy.session.queued()?;
        act(&mut Turn { broker: &self.broker, peer: &mut self.peer, client, handshakes, work: 0 })
    }
}

impl Turn<'_> {
    fn handle(&mut self, packet: Packet<'_>) -> Result<(), Ending> {
        let control = match packet {
            Packet::Publish(publish) => return self.publish(publish),
            Packet::Control(control) => control,
        };
        match control {
            Control::PublishRelease(release) => self.release(release.packet_id),
            Control::PublishAck(ack) => self.acknowledged(ack.packet_id)?,
            Control::PublishReceived(ack) => self.received(&ack)?,
            Control::PublishComplete(ack) => self.completed(ack.packet_id),
            Control::Subscribe(subscribe) => self.subscribe(subscribe)?,
            Control::Unsubscribe(unsubscribe) => self.unsubscribe(unsubscribe)?,
            Control::PingRequest => self.peer.send(Control::PingResponse),
            Control::Disconnect(disconnect) => return Err(self.disconnect(&disconnect)),
            other => {
                let detail =
                    format!("a client cannot send packet type {} now", other.packet_type() >> 4);
                return Err(Fault::protocol(detail).into());
            }
        }
        Ok(())
    }

    fn disconnect(&mut self, disconnect: &v5::Disconnect) -> Ending {
        let expiry = &mut self.client.tenancy.expiry;
        match disconnect.session_expiry_interval_secs {
            Some(1..) if *expiry == 0 => {
                return Fault::protocol("a session with no expiry interval cannot be given one")
                    .into();
            }
            new => *expiry = new.unwrap_or(*expiry),
        }
        Ending::Goodbye { keeps_will: disconnect.reason_code != Reason::NormalDisconnection }
    }
}

impl Peer {
    /// A packet over the client's maximum is left out [MQTT-3.1.2-24].
    fn send(&mut self, packet: impl Into<Control>) {
        let tail = self.output.tail();
        let start = tail.len();
        if wire::encode(packet.into(), self.version, tail).is_err()
            || tail.len() - start > self.largest_packet
        {
            tail.truncate(start);
        }
    }

    fn send_disconnect(&mut self, fault: &Fault) {
        self.send(v5::Disconnect {
            reason_string: self.reason_string(fault).map(Into::into),
            ..v5::Disconnect::new(fault.reason)
        });
    }

    /// The fault's detail, if the client's packets surely have room for it.
    fn reason_string<'a>(&self, fault: &'a Fault) -> Option<&'a str> {
        Some(&*fault.detail).filter(|detail| detail.len() + 32 <= self.largest_packet)
    }
}

fn first_frame<'a>(input: &'a [u8], broker: &Broker) -> Result<Option<Frame<'a>>, Fault> {
    let (limit, is_publish) = (broker.args.max_packet_size, matches!(input, [0x30..0x40, ..]));
    Frame::first(input, if is_publish { limit } else { limit.min(LARGEST_CONTROL) })
}

/// The codec lets U+0000 through [MQTT-1.5.4-2].
fn refuse_nul<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<(), Fault> {
    let is_clean = texts.into_iter().all(|text| !text.contains('\0'));
    if is_clean { Ok(()) } else { Err(Fault::malformed("a string holds U+0000")) }
}

/// The names and values of user properties.
fn texts(properties: &v5::UserProperties) -> impl Iterator<Item = &str> {
    properties.iter().flat_map(|(name, value)| [&**name, &**value])
}
