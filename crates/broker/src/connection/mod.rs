//! One client's connection as a state machine: a transport and the time are passed in.

mod claiming;
mod connect;
mod deliver;
mod gates;
mod lifecycle;
mod login;
mod memory;
mod progress;
mod publish;
mod receive;
mod state;
mod subscribe;
mod waits;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Buf;
use smallvec::SmallVec;
use topicroute_cluster::Standing;
use topicroute_wire::{Fault, Reason};

use self::gates::LOOK_EVERY;
use self::progress::Progress;
pub(crate) use self::state::Ending;
use self::state::{Client, PacketContext, Peer, State};
use crate::access::Proof;
use crate::broker::Broker;
use crate::input::Input;
use crate::output::Output;
use crate::prefetch::prefetch;
use crate::transport::Transport;

/// What any connection costs: its task, its socket's registration, its client id's entry, and two
/// small buffers.
const CONNECTION_BYTES: usize = 3 << 10;

/// What a CONNECT may wait in a cluster, besides two failure timeouts.
const CLAIM_PATIENCE: Duration = Duration::from_secs(10);

/// What a client is credited with while the disk or the cluster holds its copies up, so that it does not stall.
const EXCUSED_BYTES: usize = 256 << 10;

/// The packets and copies after which a connection lets others have a turn.
pub(crate) const TURN: usize = 1024;

/// How often a connection looks at a condition that cannot wake it.
const RECHECK: Duration = Duration::from_millis(50);

pub(crate) struct Connection {
    broker: Arc<Broker>,
    /// Counts up in the order in which sockets are accepted.
    number: usize,
    input: Input,
    peer: Peer,
    state: State,
    /// When the client last sent anything, or when it connected.
    last_heard: Instant,
    /// The client id that it has asked for, until that is granted.
    asked_id: Option<Arc<str>>,
    /// Unless it is anonymous.
    proof: Option<Box<Proof>>,
    /// What it costs in any state, with its transport.
    fixed_bytes: usize,
    /// Counts all that it holds but its buffers. `None` if the budget had no room for it.
    memory: Option<topicroute::Reservation>,
    /// While it holds a buffer that only the client can free.
    progress: Option<Progress>,
}

impl Connection {
    pub(crate) fn new(
        broker: Arc<Broker>,
        address: SocketAddr,
        transport_bytes: usize,
        now: Instant,
    ) -> Self {
        let fixed_bytes = CONNECTION_BYTES + transport_bytes;
        Self {
            number: broker.accepted.fetch_add(1, Relaxed) + 1,
            input: Input::new(broker.args.largest_publish()),
            peer: Peer::new(
                address,
                broker.args.data_dir.is_some() || broker.cluster.get().is_some(),
            ),
            state: State::Connecting,
            last_heard: now,
            asked_id: None,
            proof: None,
            fixed_bytes,
            memory: broker.router.reserve_state(fixed_bytes).ok(),
            progress: None,
            broker,
        }
    }

    pub(crate) fn number(&self) -> usize {
        self.number
    }

    /// Whether the memory budget had room for it.
    pub(crate) fn is_counted(&self) -> bool {
        self.memory.is_some()
    }

    /// Whether the socket took less than all of the last write.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.peer.is_backed_up
    }

    pub(crate) fn output(&mut self) -> &mut Output {
        &mut self.peer.output
    }

    /// Why it has closed, if it has. Its output is still to be written.
    pub(crate) fn ending(&self) -> Option<&Ending> {
        if let State::Closed(ending) = &self.state { Some(ending) } else { None }
    }

    /// Ready once all that is left of a closed connection's output may be written.
    pub(crate) fn poll_output(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Peer { gates, output, .. } = &mut self.peer;
        match gates.as_mut().map(|gates| gates.poll(output, context)) {
            Some(Ok(Some(_))) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    /// Takes one turn: reads once, handles packets, delivers, and writes all that came of it
    /// together. Says whether there is more to do at once. If not, call it again when `context` is
    /// woken, when a worker yields its number, or at the [deadline](Self::deadline).
    pub(crate) fn poll(
        &mut self,
        transport: &mut impl Transport,
        context: &mut Context<'_>,
        now: Instant,
    ) -> bool {
        if self.ending().is_some() {
            return false;
        }
        self.take_turn(transport, context, now).unwrap_or_else(|ending| {
            self.close(ending, now);
            false
        })
    }

    pub(crate) fn deadline(&self, now: Instant) -> Option<Instant> {
        if let Some(client) = self.state.client().filter(|client| client.is_paused) {
            return client.session.is_behind().then(|| now + LOOK_EVERY);
        }
        let needs_recheck = self.state.client().is_some_and(|client| {
            client.takeover.is_some()
                || client.awaits_will && self.input.has_parked()
                || self.input.is_full() && client.handshakes.in_flight() > 0
        });
        let progress = self.progress.as_ref().map(Progress::deadline);
        let gates = self.peer.gates.as_ref().and_then(|gates| gates.deadline());
        [self.silence_deadline(), progress, gates, needs_recheck.then(|| now + RECHECK)]
            .into_iter()
            .flatten()
            .min()
    }

    fn take_turn(
        &mut self,
        transport: &mut impl Transport,
        context: &mut Context<'_>,
        now: Instant,
    ) -> Result<bool, Ending> {
        if let Some(client) = self.state.client() {
            prefetch(client);
            self.check_proof()?;
        }
        // Replies that are free to go leave before the next publish can start another wait.
        if let Some((mut packets, _)) = self.packet_context() {
            packets.poll_waits(context)?;
        }
        let read = self.read(transport, context);
        self.poll_connect(context, now)?;
        match self.standing(context, now)? {
            Standing::Paused => return Ok(false),
            standing => self.notice_takeover(context, standing == Standing::Wanted, now),
        }

        let (mut is_busy, mut has_more_copies) = (false, false);
        if let Some((mut packets, input)) = self.packet_context() {
            let received = packets.receive(input)?;
            is_busy = received.has_more | packets.poll_waits(context)?;
            packets.work = 0;
            let has_left = input.has_ended() && !input.has_packet() && !received.has_heard;
            has_more_copies = !has_left && packets.deliver(input.has_parked(), now)?;
            packets.client.save_handshakes();
            if received.has_heard || read > 0 {
                self.last_heard = now;
            }
        }
        let written = self.write(transport, context, now)?;
        is_busy |= has_more_copies && !self.peer.output.has_remaining();
        is_busy |= self.wants_input() && !self.input.is_full() && transport.poll_readable(context);

        self.check_end_of_input(transport, now)?;
        self.check_silence(now)?;
        self.account(is_busy, read + written, now)?;
        Ok(is_busy)
    }

    fn packet_context(&mut self) -> Option<(PacketContext<'_>, &mut Input)> {
        let State::Connected(client) = &mut self.state else { return None };
        let packets = PacketContext {
            broker: &self.broker,
            peer: &mut self.peer,
            client,
            work: 0,
            acknowledged: SmallVec::new(),
        };
        Some((packets, &mut self.input))
    }

    /// Gives the bytes written.
    fn write(
        &mut self,
        transport: &mut impl Transport,
        context: &mut Context<'_>,
        now: Instant,
    ) -> Result<usize, Fault> {
        let Peer { output, is_backed_up, gates, waits, .. } = &mut self.peer;
        let (mut free, mut is_delayed) = (None, false);
        if let Some(gates) = gates {
            gates.end_turn(&self.broker.router, now);
            is_delayed = gates.take_delay(now) && !*is_backed_up;
            free = gates.poll(output, context).inspect_err(|_| *waits = None)?;
        }
        let before = output.remaining();
        match free {
            None => transport.write(context, output),
            Some(free) => transport.write(context, &mut (&mut *output).take(free)),
        }
        let written = before - output.remaining();
        gates.iter_mut().for_each(|gates| gates.written += written as u64);
        // A client that is working through a large packet takes no copy meanwhile, yet has not stalled.
        let was_backed_up = std::mem::replace(is_backed_up, written < free.unwrap_or(before));
        if (was_backed_up && written > 0 || is_delayed)
            && let Some(Client { session, .. }) = self.state.client()
        {
            session.report_progress(if is_delayed { EXCUSED_BYTES } else { written });
        }
        Ok(written)
    }

    /// When the client will have been silent for too long.
    fn silence_deadline(&self) -> Option<Instant> {
        let patience = match &self.state {
            State::Connecting | State::LoggingIn(_) => {
                Duration::from_secs(self.broker.args.connect_timeout.into())
            }
            State::Connected(client) => client.keep_alive? * 3 / 2,
            State::Claiming(_) if self.broker.cluster.get().is_some() => {
                2 * self.broker.args.nats.nats_failure_timeout + CLAIM_PATIENCE
            }
            State::Claiming(_) | State::Closed(_) => return None,
        };
        Some(self.last_heard + patience)
    }

    fn check_silence(&mut self, now: Instant) -> Result<(), Fault> {
        // Its pings may be there, unread through no fault of its own.
        if self.state.client().is_some() && (self.input.is_full() || self.input.has_ended()) {
            self.last_heard = now;
        }
        match self.state {
            _ if self.silence_deadline().is_none_or(|deadline| deadline > now) => Ok(()),
            State::Connecting => {
                Err(Fault::new(Reason::MaximumConnectTime, "no CONNECT came in time"))
            }
            State::LoggingIn(_) => {
                let fault = Fault::new(Reason::ServerBusy, "the password was not checked in time");
                Err(self.refuse(fault.into()))
            }
            State::Claiming(_) => {
                let fault = Fault::new(
                    Reason::ServerBusy,
                    "the cluster did not free the client id in time",
                );
                Err(self.refuse(fault.into()))
            }
            _ => Err(Fault::new(Reason::KeepAliveTimeout, "nothing came within the keep-alive")),
        }
    }
}
