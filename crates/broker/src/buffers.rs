//! What all connections' buffers take of the memory budget.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use ahash::AHashMap;
use parking_lot::Mutex;
use topicroute::{Reservation, Router};

use crate::content::Content;

/// A buffer up to this size is counted with its connection, so small packets never wait for room.
pub(crate) const SMALL_BUFFER: usize = 1 << 10;

type PinnedPayloads = Mutex<AHashMap<usize, Weak<PinnedPayload>>>;

pub(crate) struct Buffers {
    router: Router<Content>,
    budget: usize,
    /// The bytes of the input buffers that hold parked packets.
    parked: Total,
    /// The bytes of output that sockets have not taken.
    unwritten: Total,
    /// The connections that wait for room to read a packet.
    waiting: Total,
    pinned: Arc<PinnedPayloads>,
}

/// Counts memory that is in use already, and so cannot be refused.
pub(crate) struct Charge {
    _memory: Reservation,
    share: Share,
}

/// Counts a large payload once, however many connections have yet to write it.
pub(crate) struct PinnedPayload {
    address: usize,
    table: Arc<PinnedPayloads>,
    _charge: Charge,
}

impl Buffers {
    pub(crate) fn new(router: &Router<Content>) -> Self {
        Self {
            router: router.clone(),
            budget: router.memory_budget(),
            parked: Total::default(),
            unwritten: Total::default(),
            waiting: Total::default(),
            pinned: Arc::default(),
        }
    }

    /// Parking takes at most half of the buffers' quarter of the budget.
    pub(crate) fn can_park(&self, more: usize) -> bool {
        self.parked.get() + more <= self.budget / 8
    }

    pub(crate) fn count_parked(&self, bytes: usize) -> Share {
        self.parked.add(bytes)
    }

    pub(crate) fn count_waiting(&self) -> Share {
        self.waiting.add(1)
    }

    /// Whether the buffers' quarter of the budget is spent.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.waiting.get() > 0 || self.unwritten.get() > self.budget / 4
    }

    /// Whether it is spent, and unwritten output has a real part in that.
    pub(crate) fn is_exhausted_by_output(&self) -> bool {
        self.is_exhausted() && self.unwritten.get() > self.budget / 16
    }

    pub(crate) fn charge_output(&self, bytes: usize) -> Charge {
        let mut memory = self.router.reserve_buffer(0).expect("reserving nothing always succeeds");
        memory.force_resize(bytes);
        Charge { _memory: memory, share: self.unwritten.add(bytes) }
    }

    /// The caller keeps the payload at `address` alive for as long as it keeps the result.
    pub(crate) fn pin(&self, address: usize, bytes: usize) -> Arc<PinnedPayload> {
        if let Some(known) = self.pinned.lock().get(&address).and_then(Weak::upgrade) {
            return known;
        }
        let table = Arc::clone(&self.pinned);
        let new = Arc::new(PinnedPayload { address, table, _charge: self.charge_output(bytes) });
        self.pinned.lock().insert(address, Arc::downgrade(&new));
        new
    }
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.share.amount
    }
}

impl Drop for PinnedPayload {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        if table.get(&self.address).is_some_and(|known| known.strong_count() == 0) {
            table.remove(&self.address);
        }
    }
}

/// The sum of some [`Share`]s.
#[derive(Default)]
struct Total(Arc<AtomicUsize>);

/// An amount that counts towards a total until it is dropped.
pub(crate) struct Share {
    total: Arc<AtomicUsize>,
    amount: usize,
}

impl Total {
    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn add(&self, amount: usize) -> Share {
        self.0.fetch_add(amount, Relaxed);
        Share { total: Arc::clone(&self.0), amount }
    }
}

impl Share {
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Relaxed);
    }
}
