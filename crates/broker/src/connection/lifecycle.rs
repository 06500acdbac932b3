//! The end of a connection: takeover, the session's fate, and the will.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::{Duration, Instant, SystemTime};

use topicroute::SessionEnded;
use topicroute_wire::Reason;

use super::Connection;
use super::state::{Client, Ending, State, Takeover};
use crate::clients::{Claim, Unfinished};
use crate::log::{About, Event};
use crate::metrics::{self, Dropped};
use crate::transport::Transport;

/// The most that a connection reads, and the longest that it takes, once a newer one wants its
/// client id. That is more than a socket's buffer holds.
const TAKEOVER_BYTES: usize = 16 << 20;
const TAKEOVER_TIME: Duration = Duration::from_secs(5);

/// A client that does not wait for CONNACK can have two sockets' CONNECTs read out of order. The
/// newer socket may then be in mid-conversation, and gets this long to finish.
const REORDERING_GRACE: Duration = Duration::from_millis(250);

impl Connection {
    /// `is_wanted` says whether another node has asked for its client id.
    pub(super) fn notice_takeover(&mut self, context: &Context<'_>, is_wanted: bool, now: Instant) {
        let State::Connected(client) = &mut self.state else { return };
        client.claim.register(context);
        let successor = client.claim.successor().or(is_wanted.then_some(usize::MAX));
        let Some(successor) = successor else { return client.takeover = None };
        let grace = if successor < self.number { REORDERING_GRACE } else { Duration::ZERO };
        client.takeover.get_or_insert_with(|| {
            let (not_before, deadline) = (now + grace, now + TAKEOVER_TIME);
            Takeover { not_before, deadline, bytes_left: TAKEOVER_BYTES }.into()
        });
    }

    /// Ends the connection once all that it is going to read has been handled.
    pub(super) fn check_end_of_input(
        &self,
        transport: &impl Transport,
        now: Instant,
    ) -> Result<(), Ending> {
        let is_closing = || self.peer.waits.as_ref().is_some_and(|waits| waits.is_closing());
        let is_handled = || !self.input.has_packet() || is_closing();
        if self.input.has_ended() && is_handled() {
            return Err(Ending::Lost);
        }
        let Some(takeover) = self.state.client().and_then(|client| client.takeover.as_deref())
        else {
            return Ok(());
        };
        let is_read = || takeover.bytes_left == 0 || is_closing() || !transport.has_input();
        let is_done = takeover.not_before <= now && is_handled() && is_read();
        if is_done || takeover.deadline <= now {
            Err(SessionEnded::TakenOver.into())
        } else {
            Ok(())
        }
    }

    pub(crate) fn close(&mut self, ending: Ending, now: Instant) {
        if self.ending().is_some() {
            return;
        }
        // Their messages have been routed, and the client would otherwise send them again.
        if let Some((mut packets, _)) = self.packet_context()
            && let Some(waits) = &mut packets.peer.waits
        {
            waits.stop_waiting_for_subscribers();
            _ = packets.poll_waits(&mut Context::from_waker(Waker::noop()));
        }
        (self.peer.waits, self.progress) = (None, None);
        if let unrouted @ 1.. = self.input.close() {
            metrics::count_dropped(Dropped::ConnectionClosed, unrouted);
        }
        self.log_ending(&ending);
        if let State::Connected(client) = std::mem::replace(&mut self.state, State::Connecting) {
            if let Ending::Fault(fault) = &ending {
                self.peer.send_disconnect(fault);
            }
            let keeps_will = !matches!(ending, Ending::Goodbye { keeps_will: false });
            Arc::clone(&self.broker).router.together(|| self.depart(*client, keeps_will, now));
        }
        self.peer.gates.iter_mut().for_each(|gates| gates.end_turn(&self.broker.router, now));
        metrics::count_close(match &ending {
            Ending::Goodbye { .. } => Some(Reason::NormalDisconnection),
            Ending::Lost => None,
            Ending::Fault(fault) => Some(fault.reason),
        });
        self.state = State::Closed(ending);
    }

    /// A refusal has been logged already.
    fn log_ending(&self, ending: &Ending) {
        let claim = self.state.client().map(|client| &client.claim);
        let (event, reason) = match ending {
            Ending::Goodbye { .. } => (Event::Left, "the client disconnected"),
            Ending::Lost => (Event::Left, "the connection was lost"),
            Ending::Fault(fault) => match fault.reason {
                Reason::SessionTakenOver => (Event::TakenOver, ""),
                _ if claim.is_none() => (Event::Left, &*fault.detail),
                Reason::ServerShuttingDown => (Event::Left, &*fault.detail),
                _ => (Event::Closed, &*fault.detail),
            },
        };
        let by = claim.filter(|_| event == Event::TakenOver).and_then(Claim::yield_to_successor);
        let about = self.peer.about(claim.map(|claim| &**claim.client_id()), reason);
        self.broker.log.event(event, About { by, ..about }, 1);
    }

    /// The claims go last, so that the next connection finds the will.
    fn depart(&mut self, mut client: Client, keeps_will: bool, now: Instant) {
        client.save_handshakes();
        let Client { session, claim, cluster_claim, handshakes, expiry, will, .. } = client;
        let broker = &*self.broker;
        let expiry = broker.args.max_session_expiry.limit(expiry).duration();
        let is_ended = session.set_expiry(expiry) == Err(SessionEnded::ByBroker);
        let expiry = if is_ended { Duration::ZERO } else { expiry };
        broker.connected.fetch_sub(1, Relaxed);
        will.iter().filter(|_| !keeps_will).for_each(|will| will.erase());
        let is_will_due = will.filter(|_| keeps_will).is_some_and(|will| {
            let delay = will.delay.min(expiry);
            will.save(expiry, Some(SystemTime::now() + delay));
            broker.wills.schedule(will, now + delay);
            delay.is_zero()
        });
        if expiry.is_zero() {
            session.end();
            handshakes.erase();
            drop(claim);
        } else {
            let unfinished = if handshakes.is_empty() {
                handshakes.erase();
                None
            } else {
                let (bytes, mut memory) =
                    (Unfinished::cost(claim.client_id(), &handshakes), self.memory.take());
                memory.iter_mut().for_each(|memory| memory.force_resize(bytes));
                Some(Unfinished { session: session.key(), handshakes, _memory: memory })
            };
            claim.leave(session, unfinished);
        }
        match cluster_claim {
            Some(mut claim) if keeps_will => claim.limit_will_delay(expiry),
            Some(mut claim) => claim.cancel_will(),
            None => {}
        }
        if is_will_due {
            broker.publish_will_soon(now);
        }
    }
}
