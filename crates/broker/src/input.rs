//! What a connection has read and not yet handled, in a buffer that the memory budget counts.
//!
//! The buffer holds the parked packets, which are whole and wait their turn, and then what has not
//! been looked at. Room for a packet is reserved whole once its header is there: if uploads grew
//! bit by bit, they could fill the budget with none of them able to finish.

use std::pin::Pin;
use std::task::Context;

use bytes::BufMut;
use topicroute::{Backpressure, OverBudget, Reservation};
use topicroute_wire::{Fault, Frame};

use crate::broker::Broker;
use crate::buffers::{SMALL_BUFFER, Share};

/// The largest packet other than PUBLISH, which bounds a will and the work of one SUBSCRIBE.
const LARGEST_CONTROL: usize = 256 << 10;

/// A read starts with a small buffer's room, which grows up to this while reads fill it.
const MOST_READ: usize = 64 << 10;

/// A buffer up to this size may be counted as client state when the buffers' share is spent.
const MEDIUM_BUFFER: usize = 2 * MOST_READ;

/// The largest buffer for parked packets.
const MOST_PARKED: usize = 16 << 20;

const DISCONNECT: u8 = 14;

pub(crate) struct Input {
    bytes: Vec<u8>,
    /// Where the unhandled bytes start, and how many of them are parked.
    start: usize,
    parked: usize,
    read_size: usize,
    largest_publish: usize,
    /// `None` for a small buffer.
    memory: Option<Box<Memory>>,
    /// What to wait for before asking for room again.
    room_wait: Option<Box<(Backpressure, Share)>>,
    is_full: bool,
    has_ended: bool,
}

struct Memory {
    reservation: Reservation,
    is_client_state: bool,
    parking: Option<Share>,
}

/// How far the buffer may grow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Growth {
    WithinParking,
    WithinBudget,
}

impl Input {
    pub(crate) fn new(largest_publish: usize) -> Self {
        Self {
            bytes: Vec::new(),
            start: 0,
            parked: 0,
            read_size: SMALL_BUFFER,
            largest_publish,
            memory: None,
            room_wait: None,
            is_full: false,
            has_ended: false,
        }
    }

    pub(crate) fn unhandled(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// The next packet, once all of it is there.
    #[inline]
    pub(crate) fn first(&self) -> Result<Option<Frame<'_>>, Fault> {
        Frame::first(self.unhandled(), self.size_limit(self.start))
    }

    /// Whether there is a whole packet to handle, or a fault.
    pub(crate) fn has_packet(&self) -> bool {
        !matches!(self.first(), Ok(None))
    }

    pub(crate) fn has_parked(&self) -> bool {
        self.parked > 0
    }

    /// Whether nothing can be read until there is more room.
    pub(crate) fn is_full(&self) -> bool {
        self.is_full
    }

    /// Whether the client's last packet has been read.
    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(crate) fn end(&mut self) {
        self.has_ended = true;
    }

    /// The room that is reserved for a packet which only the client can finish.
    pub(crate) fn upload_bytes(&self) -> usize {
        let is_uploading = self.memory.is_some() && !self.is_full && !self.has_packet();
        if is_uploading { self.bytes.capacity() } else { 0 }
    }

    /// Lets go of the first packet.
    #[inline]
    pub(crate) fn consume(&mut self, size: usize) {
        self.start += size;
        self.parked = self.parked.saturating_sub(size);
        self.is_full = self.is_full && !self.is_worth_compacting();
    }

    /// Shows `handle` each whole packet after the parked ones, and parks those for which it says
    /// `false`. Says whether there were any.
    pub(crate) fn park<E>(
        &mut self,
        mut handle: impl FnMut(Frame<'_>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let first = self.start + self.parked;
        let (mut from, mut to) = (first, first);
        loop {
            let frame = Frame::first(&self.bytes[from..], self.size_limit(from));
            // A fault is raised when its turn comes.
            self.has_ended |= frame.is_err();
            let Ok(Some(frame)) = frame else { break };
            let (size, is_last) = (frame.size(), frame.packet_type() == DISCONNECT);
            if !handle(frame)? {
                if from > to {
                    self.bytes.copy_within(from..from + size, to);
                }
                to += size;
            }
            from += size;
            if is_last {
                self.bytes.truncate(from);
                self.has_ended = true;
            }
        }
        self.bytes.drain(to..from);
        self.parked = to - self.start;
        Ok(from > first)
    }

    /// Makes room for the next read, and says whether there is any. If the budget refuses room for
    /// the first packet, `context` is woken when it is worth asking again.
    pub(crate) fn make_room(
        &mut self,
        growth: Growth,
        broker: &Broker,
        context: &mut Context<'_>,
    ) -> bool {
        if let Some(wait) = &mut self.room_wait
            && Pin::new(&mut wait.0).poll(context).is_pending()
        {
            return false;
        }
        // It counts as waiting until the answer is known.
        let _waiting = self.room_wait.take();
        let outcome = self.grow(growth, broker);
        self.is_full = !matches!(outcome, Ok(true));
        if let Err(refusal) = outcome
            && !self.has_parked()
        {
            self.release_while_waiting(broker);
            self.room_wait = Some((refusal.backpressure(), broker.buffers.count_waiting()).into());
            context.waker().wake_by_ref();
        }
        !self.is_full
    }

    /// Where to read to, after [`Self::make_room`].
    pub(crate) fn room(&mut self) -> impl BufMut {
        let size = self.spare().min(self.missing().max(MOST_READ));
        (&mut self.bytes).limit(size)
    }

    pub(crate) fn record_read(&mut self, count: usize) {
        // The buffer grows when it lacks half of this, so a read that filled it must ask for more.
        let factor = if self.spare() == 0 { 4 } else { 2 };
        self.read_size = (factor * count).clamp(SMALL_BUFFER, MOST_READ);
    }

    /// Frees the room that is not needed. A busy connection keeps enough for its next read.
    pub(crate) fn trim(&mut self, is_busy: bool, broker: &Broker) {
        if self.unhandled().is_empty() {
            self.compact();
        }
        if self.memory.is_none() {
            return;
        }
        let needed = self.unhandled().len() + self.missing();
        if self.bytes.capacity() > 2 * needed + if is_busy { MEDIUM_BUFFER } else { 0 } {
            self.shrink_to(needed);
        }
        let parking = self.has_parked().then_some(self.bytes.capacity());
        if let Some(memory) = &mut self.memory
            && memory.parking.as_ref().map(Share::amount) != parking
        {
            memory.parking = parking.map(|bytes| broker.buffers.count_parked(bytes));
        }
    }

    /// Frees everything. Gives the number of whole PUBLISH packets that were not handled.
    pub(crate) fn close(&mut self) -> u64 {
        let mut publishes = 0;
        while let Ok(Some(frame)) = self.first() {
            publishes += u64::from(frame.packet_type() == 3);
            self.consume(frame.size());
        }
        *self = Self { has_ended: true, ..Self::new(self.largest_publish) };
        publishes
    }

    #[inline]
    fn size_limit(&self, at: usize) -> usize {
        let is_publish = matches!(self.bytes.get(at), Some(0x30..0x40));
        if is_publish { self.largest_publish } else { self.largest_publish.min(LARGEST_CONTROL) }
    }

    /// The size of the packet that starts at `at`, or 0 if that is not known.
    fn size_at(&self, at: usize) -> usize {
        let sizes = Frame::measure(&self.bytes[at..], self.size_limit(at));
        sizes.ok().flatten().map_or(0, |(_, size)| size)
    }

    /// The bytes that the packet after the parked ones still lacks, and at least 1.
    fn missing(&self) -> usize {
        let at = self.start + self.parked;
        (at + self.size_at(at)).saturating_sub(self.bytes.len()).max(1)
    }

    fn spare(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Parked packets are moved only when that frees an eighth as much, which amortizes the cost.
    fn is_worth_compacting(&self) -> bool {
        !self.has_parked() || 8 * self.start >= self.parked
    }

    fn compact(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.start));
    }

    /// `Ok(false)` if the parking limits allow no more.
    fn grow(&mut self, growth: Growth, broker: &Broker) -> Result<bool, OverBudget> {
        let missing = self.missing();
        let is_large = !self.has_parked() && self.unhandled().len() > MOST_READ;
        let enough = if is_large { missing } else { missing.max(self.read_size / 2) };
        if self.spare() < enough && self.is_worth_compacting() {
            self.compact();
        }
        if self.spare() >= enough {
            return Ok(true);
        }
        let step = if self.has_parked() { (self.bytes.len() / 2).min(1 << 20) } else { 0 };
        let least = self.bytes.len() + missing;
        let ample = least.max(self.bytes.len() + self.read_size.max(step));
        let is_allowed =
            |capacity| growth == Growth::WithinBudget || self.can_park(capacity, broker);
        let (allows_ample, allows_least) = (is_allowed(ample), is_allowed(least));
        if ample > least && allows_ample && self.grow_to(ample, broker).is_ok()
            || self.spare() >= missing
        {
            return Ok(true);
        } else if !allows_least {
            return Ok(false);
        }
        match self.grow_to(least.max(SMALL_BUFFER), broker) {
            Err(_) if least <= MEDIUM_BUFFER && self.count_as_client_state(least, broker) => {
                self.bytes.reserve_exact(missing);
                Ok(true)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Whatever the others have parked, there is room to read a little past the first packet.
    fn can_park(&self, capacity: usize, broker: &Broker) -> bool {
        let first = if self.has_parked() { self.size_at(self.start) } else { 0 };
        capacity <= first + MOST_READ
            || capacity <= MOST_PARKED
                && broker.buffers.can_park(capacity.saturating_sub(self.bytes.capacity()))
    }

    fn grow_to(&mut self, capacity: usize, broker: &Broker) -> Result<(), OverBudget> {
        match &mut self.memory {
            _ if capacity <= SMALL_BUFFER.max(self.bytes.capacity()) => {}
            Some(memory) if !memory.is_client_state => memory.reservation.resize(capacity)?,
            _ => {
                let reservation = broker.router.reserve_buffer(capacity)?;
                self.memory =
                    Some(Memory { reservation, is_client_state: false, parking: None }.into());
            }
        }
        self.bytes.reserve_exact(capacity - self.bytes.len());
        Ok(())
    }

    fn shrink_to(&mut self, capacity: usize) {
        self.compact();
        self.bytes.shrink_to(if self.bytes.is_empty() { 0 } else { capacity });
        self.memory.take_if(|_| self.bytes.capacity() <= SMALL_BUFFER);
        if let Some(memory) = &mut self.memory {
            // Shrinking is never refused.
            _ = memory.reservation.resize(self.bytes.capacity());
        }
    }

    /// Connections that kept a part of the buffers' share while they wait for more could deadlock.
    fn release_while_waiting(&mut self, broker: &Broker) {
        self.shrink_to(0);
        if self.memory.as_ref().is_some_and(|memory| !memory.is_client_state) {
            self.count_as_client_state(self.bytes.capacity(), broker);
        }
    }

    fn count_as_client_state(&mut self, capacity: usize, broker: &Broker) -> bool {
        let Ok(reservation) = broker.router.reserve_state(capacity) else { return false };
        self.memory = Some(Memory { reservation, is_client_state: true, parking: None }.into());
        true
    }
}
