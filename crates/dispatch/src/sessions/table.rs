//! Which sessions exist, and the slot where each one's inbox and record are.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ahash::{AHashMap, RandomState};
use arcstr::ArcStr;

use super::record::Record;
use super::slot::Slot;
use crate::inbox::Inbox;
use crate::types::error::OpenError;
use crate::types::heap;
use crate::types::sync::{Mutex, MutexGuard, SpinMutex};

/// A stripe's table is copied when it doubles, and whoever opens a session in it waits meanwhile.
const STRIPES: usize = if cfg!(topicroute_loom) { 1 } else { 1024 };

/// Slots are added this many at a time. Small pages would lie between the trie's nodes in the heap,
/// and slow its matches.
const PAGE: usize = if cfg!(topicroute_loom) { 2 } else { 2048 };

/// The slot of each client id in one stripe.
pub(crate) type Names = AHashMap<ArcStr, u32>;

struct Page<P> {
    slots: Box<[Slot<P>]>,
    /// Apart from the inboxes, since publishers never read them.
    records: Box<[Mutex<Record>]>,
}

pub(crate) struct Sessions<P> {
    /// Pages never move, so a publisher reaches an inbox without a shared lock. Their list is small
    /// enough to stay in the cache, so it knows an inbox's address before any of its lines arrive.
    pages: boxcar::Vec<Page<P>>,
    /// Pages are added under this lock too.
    free_slots: Mutex<Vec<u32>>,
    names: Box<[Mutex<Names>]>,
    keys: RandomState,
    limit: usize,
    pub(crate) count: AtomicUsize,
    pub(crate) detached: AtomicUsize,
}

impl<P> Sessions<P> {
    /// Leaves slot numbers to spare for the sessions that are ending.
    const MOST: usize = 1 << 30;

    /// The memory of an idle session: its slot, its record, its id, and its name and timer in tables.
    pub(crate) fn cost(client_id: &str) -> usize {
        size_of::<(Slot<P>, Mutex<Record>)>()
            + heap::shared_allocation(client_id.len())
            + 2 * heap::element::<(ArcStr, u32)>()
    }

    pub(crate) fn new(limit: usize) -> Self {
        Self {
            pages: boxcar::Vec::new(),
            free_slots: Mutex::default(),
            names: (0..STRIPES).map(|_| Mutex::default()).collect(),
            keys: RandomState::new(),
            limit: limit.min(Self::MOST),
            count: AtomicUsize::new(0),
            detached: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub(crate) fn inbox(&self, slot: u32) -> &SpinMutex<Inbox<P>> {
        &self.slot(slot).inbox
    }

    #[inline]
    pub(crate) fn slot(&self, slot: u32) -> &Slot<P> {
        &self.pages[slot as usize / PAGE].slots[slot as usize % PAGE]
    }

    /// Looks up one slot after another, sooner when they are in one page.
    #[inline(always)]
    pub(crate) fn slot_finder<'a>(&'a self) -> impl FnMut(u32) -> &'a Slot<P> {
        let (mut first, mut page) = (0, &[][..]);
        move |slot| {
            page.get((slot as usize).wrapping_sub(first)).unwrap_or_else(|| {
                (first, page) =
                    (slot as usize / PAGE * PAGE, &self.pages[slot as usize / PAGE].slots);
                &page[slot as usize % PAGE]
            })
        }
    }

    pub(crate) fn record(&self, slot: u32) -> MutexGuard<'_, Record> {
        self.pages[slot as usize / PAGE].records[slot as usize % PAGE].lock()
    }

    /// For a slot number that may have come from another router.
    pub(crate) fn has_slot(&self, slot: u32) -> bool {
        self.pages.get(slot as usize / PAGE).is_some()
    }

    /// The stripe that `client_id` belongs in.
    pub(crate) fn names(&self, client_id: &str) -> MutexGuard<'_, Names> {
        self.names[self.keys.hash_one(client_id) as usize % self.names.len()].lock()
    }

    /// Locks each stripe in turn.
    pub(crate) fn stripes(&self) -> impl Iterator<Item = MutexGuard<'_, Names>> {
        self.names.iter().map(|names| names.lock())
    }

    /// Runs `finish` while no slot can be added, unless there are more than `count` already.
    pub(crate) fn unless_grown<T>(&self, count: u32, finish: impl FnOnce() -> T) -> Option<T> {
        let _no_growth = self.free_slots.lock();
        (!self.has_slot(count)).then(finish)
    }

    /// Counts one more client id, if the limit allows.
    pub(crate) fn count_in(&self) -> Result<(), OpenError> {
        let more = |count: usize| (count < self.limit).then_some(count + 1);
        match self.count.fetch_update(Relaxed, Relaxed, more) {
            Ok(_) => Ok(()),
            Err(_) => Err(OpenError::TooManySessions { limit: self.limit }),
        }
    }

    pub(crate) fn count_out(&self) {
        self.count.fetch_sub(1, Relaxed);
    }

    pub(crate) fn forget(&self, mut names: MutexGuard<'_, Names>, client_id: &str) {
        names.remove(client_id);
        if names.len() * 8 < names.capacity() {
            names.shrink_to_fit();
        }
        self.count_out();
    }

    pub(crate) fn take_slot(&self) -> u32 {
        let mut free_slots = self.free_slots.lock();
        free_slots.pop().unwrap_or_else(|| {
            let first = (self.pages.count() * PAGE) as u32;
            let numbers = first..first + PAGE as u32;
            self.pages.push(Page {
                slots: numbers.clone().map(Slot::vacant).collect(),
                records: numbers.clone().map(|_| Mutex::default()).collect(),
            });
            free_slots.extend(numbers.skip(1).rev());
            first
        })
    }

    pub(crate) fn free_slot(&self, slot: u32) {
        self.free_slots.lock().push(slot);
    }
}
