//! Which sessions exist, and the slot where each one's inbox and record are.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ahash::{AHashMap, RandomState};

use super::record::Record;
use super::slot::Slot;
use crate::inbox::Inbox;
use crate::types::error::OpenError;
use crate::types::heap;
use crate::types::identity::{ByClientId, Identity};
use crate::types::keys::SessionKey;
use crate::types::sync::{Mutex, MutexGuard, SpinMutex};

/// A stripe's table is copied when it doubles, and whoever opens a session in it waits meanwhile.
const STRIPES: usize = if cfg!(topicroute_loom) { 1 } else { 1024 };

/// Stripes are made this many at a time, when one is first used, so that a small router stays small.
const BLOCK: usize = STRIPES.isqrt();

/// Slots are added this many at a time. Small pages would lie between the trie's nodes in the heap,
/// and slow its matches.
const PAGE: usize = if cfg!(topicroute_loom) { 2 } else { 2048 };

/// The first `PAGE` slots are added this many at a time instead, for the same reason as `BLOCK`.
const SMALL_PAGE: usize = if cfg!(topicroute_loom) { 2 } else { 32 };

/// The page that has `slot`, and its place there.
#[inline(always)]
fn locate(slot: u32) -> (usize, usize) {
    match slot as usize {
        slot @ ..PAGE => (slot / SMALL_PAGE, slot % SMALL_PAGE),
        slot => (slot / PAGE + (PAGE / SMALL_PAGE - 1), slot % PAGE),
    }
}

/// The slot of each client id in one stripe.
pub(crate) type Names = AHashMap<ByClientId, u32>;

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
    names: [OnceLock<Box<[Mutex<Names>]>>; STRIPES / BLOCK],
    keys: RandomState,
    pub(crate) limit: usize,
    pub(crate) count: AtomicUsize,
    pub(crate) detached: AtomicUsize,
}

impl<P> Sessions<P> {
    /// Leaves slot numbers to spare for the sessions that are ending.
    const MOST: usize = 1 << 30;

    /// The memory of an idle session: its slot, its record, its id, and its name and timer in tables.
    pub(crate) fn cost(identity: &Identity) -> usize {
        size_of::<(Slot<P>, Mutex<Record>)>()
            + identity.memory()
            + 2 * heap::element::<(ByClientId, u32)>()
    }

    pub(crate) fn new(limit: usize) -> Self {
        Self {
            pages: boxcar::Vec::new(),
            free_slots: Mutex::default(),
            names: std::array::from_fn(|_| OnceLock::new()),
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
        let (page, place) = locate(slot);
        &self.pages[page].slots[place]
    }

    /// Looks up one slot after another, sooner when they are in one page.
    #[inline(always)]
    pub(crate) fn slot_finder<'a>(&'a self) -> impl FnMut(u32) -> &'a Slot<P> {
        let (mut first, mut page) = (0, &[][..]);
        move |slot| {
            page.get((slot as usize).wrapping_sub(first)).unwrap_or_else(|| {
                let (number, place) = locate(slot);
                (first, page) = (slot as usize - place, &self.pages[number].slots);
                &page[place]
            })
        }
    }

    pub(crate) fn record(&self, slot: u32) -> MutexGuard<'_, Record> {
        let (page, place) = locate(slot);
        self.pages[page].records[place].lock()
    }

    /// For a slot number that may have come from another router.
    pub(crate) fn has_slot(&self, slot: u32) -> bool {
        self.pages.get(locate(slot).0).is_some()
    }

    /// The number of each slot, those that are added meanwhile included.
    pub(crate) fn slots_from(&self, first: u32) -> impl Iterator<Item = u32> {
        (first..u32::MAX).take_while(|&slot| self.has_slot(slot))
    }

    /// The slot and the record of the session that `client_id` has.
    pub(crate) fn find(&self, client_id: &str) -> Option<(u32, MutexGuard<'_, Record>)> {
        let names = self.names(client_id);
        names.get(client_id).map(|&slot| (slot, self.record(slot)))
    }

    /// Unless the session has ended.
    pub(crate) fn identity(&self, session: SessionKey) -> Option<Identity> {
        let inbox = self.inbox(session.slot).lock();
        (inbox.key() == session).then(|| inbox.identity().clone())
    }

    /// The stripe that `client_id` belongs in.
    #[cfg_attr(topicroute_loom, expect(clippy::modulo_one, reason = "a model has one stripe"))]
    pub(crate) fn names(&self, client_id: &str) -> MutexGuard<'_, Names> {
        self.stripe(self.keys.hash_one(client_id) as usize % STRIPES)
    }

    #[cfg_attr(topicroute_loom, expect(clippy::modulo_one, reason = "a model has one stripe"))]
    fn stripe(&self, number: usize) -> MutexGuard<'_, Names> {
        let make = || (0..BLOCK).map(|_| Mutex::default()).collect();
        self.names[number / BLOCK].get_or_init(make)[number % BLOCK].lock()
    }

    /// Locks each stripe in turn.
    pub(crate) fn stripes(&self) -> impl Iterator<Item = MutexGuard<'_, Names>> {
        (0..STRIPES).map(|number| self.stripe(number))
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
            let (first, size) = match self.pages.count().checked_sub(PAGE / SMALL_PAGE) {
                None => ((self.pages.count() * SMALL_PAGE) as u32, SMALL_PAGE),
                Some(large) => (((large + 1) * PAGE) as u32, PAGE),
            };
            let numbers = first..first + size as u32;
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
