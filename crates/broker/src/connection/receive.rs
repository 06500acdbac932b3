//! Reading packets, and parking them while the client has to wait.
//!
//! A client that waits is still read, so that its pings and its acknowledgements get through. Its
//! other packets are parked in order. When the parking is full it is no longer read, and TCP slows it.
//!
//! That could deadlock two clients that flood each other, since the acknowledgements that would free
//! each one's inbox are behind its own publishes. So a client whose own inbox is behind is read on.
//! Its parked publishes are routed in spite of the backpressure, which the router allows while the
//! budget has room, and their acknowledgements still wait.
//!
//! Reaching the acknowledgements lets in a socketful of publishes, and they must free more than that.
//! So the client is first sent all that it will take, through a wider window.

use std::task::{Context, Poll};

use topicroute_wire::{Control, Fault, Frame, Packet, Reason, v5};

use super::state::{Client, Ending, PacketContext, State};
use super::{Connection, TURN};
use crate::input::{Growth, Input};
use crate::transport::Transport;

/// A client is not read from while this many bytes of replies wait for it to read.
const MOST_UNREAD: usize = 256 << 10;

const PUBLISH: u8 = 3;

/// The types of packet that are never parked: PUBACK, PUBREC, PUBCOMP and PINGREQ. PUBREL is not
/// among them, since a repeated PUBLISH that it passed would be routed twice.
const URGENT: [u8; 4] = [4, 5, 7, 12];

pub(super) struct Received {
    /// Whether any new packet was seen.
    pub(super) has_heard: bool,
    /// Whether it stopped only to give others a turn.
    pub(super) has_more: bool,
}

impl Connection {
    pub(super) fn wants_input(&self) -> bool {
        let client = match &self.state {
            _ if self.input.has_ended() => return false,
            State::Connecting => return true,
            State::Connected(client) => client,
            State::LoggingIn(_) | State::Claiming(_) | State::Closed(..) => return false,
        };
        let may_read = match &client.takeover {
            Some(takeover) => takeover.bytes_left > 0,
            None => self.peer.output.tail_len() < MOST_UNREAD,
        };
        // Parking that is draining is topped up only for the sake of acknowledgements.
        let reads_past = || self.is_waiting() || client.handshakes.in_flight() > 0;
        may_read && (!self.input.has_packet() || self.input.has_parked() && reads_past())
    }

    /// Reads once if there is room, and gives the bytes read.
    pub(super) fn read(
        &mut self,
        transport: &mut impl Transport,
        context: &mut Context<'_>,
    ) -> usize {
        if !self.wants_input()
            || !transport.poll_readable(context)
            || !self.input.make_room(self.growth(), &self.broker, context)
        {
            return 0;
        }
        let Poll::Ready(count) = transport.poll_read(context, &mut self.input.room()) else {
            return 0;
        };
        match count {
            0 => self.input.end(),
            _ => self.input.record_read(count),
        }
        if let State::Connected(client) = &mut self.state
            && let Some(takeover) = &mut client.takeover
        {
            takeover.bytes_left = takeover.bytes_left.saturating_sub(count);
        }
        count
    }

    fn is_waiting(&self) -> bool {
        self.peer.is_pressed()
            || self.peer.is_blocked()
            || self.state.client().is_some_and(|client| client.awaits_will)
    }

    fn growth(&self) -> Growth {
        if !self.input.has_parked() && !self.peer.is_pressed() && !self.peer.is_blocked() {
            return Growth::WithinBudget;
        }
        let can_route_on = self.input.has_parked() && !self.peer.is_blocked();
        let is_stuck = self.input.is_full() && !can_route_on;
        match self.state.client() {
            Some(client) if is_stuck && client.must_be_read() => Growth::WithinBudget,
            _ => Growth::WithinParking,
        }
    }
}

impl Client {
    /// Whether its unread acknowledgements may be holding up its own inbox.
    pub(super) fn is_held_up(&self) -> bool {
        self.handshakes.in_flight() > 0 && self.session.is_behind()
    }

    fn must_be_read(&self) -> bool {
        self.busy_until.is_none() && self.is_held_up()
    }
}

impl PacketContext<'_> {
    pub(super) fn receive(&mut self, input: &mut Input) -> Result<Received, Ending> {
        let received = self.handle_all(input);
        let settled = self.settle();
        received.and_then(|received| settled.map(|()| received))
    }

    fn handle_all(&mut self, input: &mut Input) -> Result<Received, Ending> {
        let mut received = Received { has_heard: false, has_more: false };
        let mut is_waiting = false;
        while let Some(frame) = input.first()? {
            is_waiting = self.must_wait(&frame, input);
            received.has_more = !is_waiting && self.work >= TURN;
            if is_waiting || received.has_more {
                break;
            }
            self.work += 1;
            received.has_heard = true;
            let (size, outcome) = (frame.size(), self.handle(frame));
            if !matches!(outcome, Ok(false)) {
                input.consume(size);
            }
            outcome?;
        }
        if is_waiting || input.has_parked() {
            let had_ended = input.has_ended();
            received.has_heard |= input.park(|frame| {
                if URGENT.contains(&frame.packet_type()) { self.handle(frame) } else { Ok(false) }
            })?;
            received.has_more |= input.has_ended() && !had_ended;
        }
        Ok(received)
    }

    #[inline]
    fn must_wait(&mut self, frame: &Frame<'_>, input: &Input) -> bool {
        let client = &mut *self.client;
        if client.awaits_will && frame.packet_type() == PUBLISH {
            client.awaits_will = self.broker.wills.is_pending(client.claim.client_id());
            if client.awaits_will {
                return true;
            }
        }
        // Slowing a connection that is about to close would gain nothing.
        let is_ending = || input.has_ended() || client.takeover.is_some();
        self.peer.is_blocked()
            || self.peer.is_pressed() && !is_ending() && !(input.is_full() && client.must_be_read())
    }

    /// `false` for a PUBLISH that is to be tried again after a wait.
    fn handle(&mut self, frame: Frame<'_>) -> Result<bool, Ending> {
        let packet = match self.peer.is_mqtt_31 {
            true => frame.decode_mqtt_31(),
            false => frame.decode(self.peer.version),
        };
        let control = match packet? {
            // The message may be for this client too, and must find the room that it has made.
            Packet::Publish(publish) => {
                return self.settle().and_then(|()| self.publish_and_save(publish));
            }
            Packet::Control(control) => control,
        };
        match control {
            Control::PublishRelease(release) => self.release(release.packet_id),
            Control::PublishAck(ack) => self.acknowledged(ack.packet_id),
            Control::PublishReceived(ack) => self.received(&ack),
            Control::PublishComplete(ack) => self.completed(ack.packet_id),
            Control::Subscribe(subscribe) => self.subscribe(subscribe)?,
            Control::Unsubscribe(unsubscribe) => self.unsubscribe(unsubscribe)?,
            Control::PingRequest => self.peer.send_unconfirmed(Control::PingResponse),
            Control::Disconnect(disconnect) => return Err(self.disconnect(&disconnect)),
            _ => {
                let detail =
                    format!("a client cannot send packet type {} now", frame.packet_type());
                return Err(Fault::protocol(detail).into());
            }
        }
        Ok(true)
    }

    fn disconnect(&mut self, disconnect: &v5::Disconnect) -> Ending {
        let expiry = &mut self.client.expiry;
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
