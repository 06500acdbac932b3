//! What a connection holds at each stage of its life.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use smallvec::SmallVec;
use topicroute::{InboundAliases, OutboundAliases, Receipt, Session, SessionEnded};
use topicroute_cluster as cluster;
use topicroute_wire::{self as wire, Control, Fault, LARGEST_PACKET, Reason, Version, v5};

use super::gates::Gates;
use super::waits::Waits;
use crate::access::Check;
use crate::broker::Broker;
use crate::clients::Claim;
use crate::content::Content;
use crate::handshakes::Handshakes;
use crate::log::About;
use crate::output::Output;
use crate::wills::Will;

pub(super) enum State {
    /// No whole CONNECT has come.
    Connecting,
    /// Its password has yet to be checked.
    LoggingIn(Box<Request>),
    /// An older connection with the same client id has yet to close, here or on another node.
    Claiming(Box<Claiming>),
    Connected(Box<Client>),
    Closed(Ending),
}

impl State {
    pub(super) fn client(&self) -> Option<&Client> {
        if let Self::Connected(client) = self { Some(client) } else { None }
    }
}

/// What a valid CONNECT asks for.
pub(super) struct Request {
    pub(super) client_id: Arc<str>,
    pub(super) login: Login,
    /// What it is told if it is accepted, but for Session Present.
    pub(super) answer: v5::ConnectAck,
    pub(super) clean_start: bool,
    /// In seconds.
    pub(super) expiry: u32,
    pub(super) keep_alive: u16,
    pub(super) receive_maximum: Option<NonZeroU16>,
    pub(super) alias_maximum: u16,
    pub(super) will: Option<Box<Will>>,
}

pub(super) struct Claiming {
    pub(super) request: Request,
    pub(super) claim: Claim,
    /// In a cluster, once `claim` has been granted.
    pub(super) pending: Option<cluster::PendingClaim>,
}

pub(super) struct Login {
    /// Who the client is, if `check` passes.
    pub(super) principal: Option<Arc<str>>,
    pub(super) check: Option<Arc<Check>>,
}

/// Why a CONNECT is refused, with the code for its CONNACK.
pub(super) struct Refusal(pub(super) v5::ConnectAckReason, pub(super) Fault);

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let code = match fault.reason {
            Reason::ServerShuttingDown => Ok(v5::ConnectAckReason::ServerUnavailable),
            reason => u8::from(reason).try_into(),
        };
        Self(code.unwrap_or(v5::ConnectAckReason::UnspecifiedError), fault)
    }
}

/// What a connection has once its CONNECT is accepted.
pub(super) struct Client {
    pub(super) session: Session<Content>,
    pub(super) claim: Claim,
    /// It has the will, in a cluster.
    pub(super) cluster_claim: Option<Box<cluster::Claim>>,
    pub(super) is_paused: bool,
    pub(super) handshakes: Handshakes,
    /// The Session Expiry Interval that it asked for, in seconds.
    pub(super) expiry: u32,
    pub(super) will: Option<Box<Will>>,
    /// Whether the will of an earlier connection has yet to be published.
    pub(super) awaits_will: bool,
    pub(super) takeover: Option<Box<Takeover>>,
    pub(super) keep_alive: Option<Duration>,
    /// The most unacknowledged messages that it allows.
    pub(super) window: usize,
    /// While copies wait only for its socket: when it will have taken none at QoS 1 or 2 for a while.
    pub(super) busy_until: Option<Instant>,
    /// How many copies to take from its inbox at once.
    pub(super) batch: usize,
    pub(super) inbound_aliases: InboundAliases,
    /// The size of those when the budget last had room for them.
    pub(super) counted_alias_bytes: usize,
    pub(super) outbound_aliases: OutboundAliases,
}

/// The limits on a connection's last reads, while a newer one waits for its client id.
pub(super) struct Takeover {
    pub(super) not_before: Instant,
    pub(super) deadline: Instant,
    pub(super) bytes_left: usize,
}

/// The writing side.
pub(super) struct Peer {
    pub(super) address: SocketAddr,
    pub(super) version: Version,
    pub(super) is_mqtt_31: bool,
    pub(super) is_bridge: bool,
    /// The client's Maximum Packet Size.
    pub(super) largest_packet: usize,
    pub(super) output: Output,
    /// Whether the last write left some of the output.
    pub(super) is_backed_up: bool,
    pub(super) waits: Option<Box<Waits>>,
    /// With a store, or in a cluster.
    pub(super) gates: Option<Box<Gates>>,
}

/// All that handling a packet may need.
pub(super) struct PacketContext<'a> {
    pub(super) broker: &'a Broker,
    pub(super) peer: &'a mut Peer,
    pub(super) client: &'a mut Client,
    /// The packets and copies so far in this turn.
    pub(super) work: usize,
    /// Copies whose acknowledgements came in a row, to be settled together.
    pub(super) acknowledged: SmallVec<[Receipt; 32]>,
}

impl PacketContext<'_> {
    /// Has one commit take what `act` changes, and the handshakes as they then are.
    #[inline]
    pub(super) fn with_handshakes<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> T {
        if !self.client.handshakes.is_stored() {
            return act(self);
        }
        self.broker.router.together(|| {
            let outcome = act(self);
            self.client.save_handshakes();
            outcome
        })
    }
}

impl Client {
    #[inline]
    pub(super) fn save_handshakes(&mut self) {
        self.handshakes.save(self.claim.client_id());
    }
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
        fault(ended.reason_code(), ended).into()
    }
}

/// For one of the router's errors, and its reason code.
pub(super) fn fault(reason_code: u8, cause: impl ToString) -> Fault {
    Fault::new(reason_code.try_into().unwrap_or(Reason::UnspecifiedError), cause.to_string())
}

impl Peer {
    pub(super) fn new(address: SocketAddr, has_gates: bool) -> Self {
        Self {
            address,
            version: Version::V311,
            is_mqtt_31: false,
            is_bridge: false,
            largest_packet: LARGEST_PACKET,
            output: Output::default(),
            is_backed_up: false,
            waits: None,
            gates: has_gates.then(Box::default),
        }
    }

    #[inline]
    pub(super) fn is_pressed(&self) -> bool {
        self.waits.as_deref().is_some_and(Waits::is_pressed)
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.waits.as_deref().is_some_and(Waits::is_blocked)
    }

    /// For the log.
    pub(super) fn about<'a>(&self, client_id: Option<&'a str>, reason: &'a str) -> About<'a> {
        About { client_id, address: Some(self.address), reason, ..About::default() }
    }

    pub(super) fn waits(&mut self) -> &mut Waits {
        self.waits.get_or_insert_default()
    }

    /// Has the next packet wait until all changes so far are on the disk, if there is a store.
    #[inline]
    pub(super) fn withhold_next(&mut self) {
        if let Some(gates) = &mut self.gates {
            gates.withhold_next(&self.output);
        }
    }

    /// For a packet that acknowledges something, or takes a handshake a step on.
    pub(super) fn send(&mut self, packet: impl Into<Control>) {
        self.withhold_next();
        self.send_unconfirmed(packet);
    }

    /// For one that promises nothing. A packet over the client's maximum is left out [MQTT-3.1.2-24].
    pub(super) fn send_unconfirmed(&mut self, packet: impl Into<Control>) {
        let tail = self.output.tail();
        let start = tail.len();
        if wire::encode(packet.into(), self.version, tail).is_err()
            || tail.len() - start > self.largest_packet
        {
            tail.truncate(start);
        }
    }

    /// For an answer that the client cannot do without, before what it answers is done.
    pub(super) fn check_fit(
        &self,
        name: &str,
        answer: impl FnOnce() -> Control,
    ) -> Result<(), Fault> {
        let mut bytes = BytesMut::new();
        if self.largest_packet < LARGEST_PACKET {
            wire::encode(answer(), self.version, &mut bytes)?;
        }
        let detail = || format!("{name} would be over the client's Maximum Packet Size");
        if bytes.len() <= self.largest_packet {
            Ok(())
        } else {
            Err(Fault::new(Reason::PacketTooLarge, detail()))
        }
    }

    pub(super) fn send_disconnect(&mut self, fault: &Fault) {
        self.send_unconfirmed(v5::Disconnect {
            reason_string: self.reason_string(fault).map(Into::into),
            ..v5::Disconnect::new(fault.reason)
        });
    }

    /// The fault's detail, if the client's packets surely have room for it.
    pub(super) fn reason_string<'a>(&self, fault: &'a Fault) -> Option<&'a str> {
        Some(&*fault.detail).filter(|detail| detail.len() + 32 <= self.largest_packet)
    }
}
