//! One stripe of a table: a lock for its writers, and then its buckets, in one allocation.

use std::alloc::{self, Layout};
use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::ops::AddAssign;
use std::ptr::{self, NonNull};

use super::bucket::{Bucket, SLOTS, tag};
use super::hint::{prefetch, prefetch_to_write};
use super::pointer::{Node, Ref, prefetch_node};
use crate::sync::{Guard, SpinMutex};

/// What a table holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) nodes: usize,
    pub(crate) values: usize,
    pub(crate) bytes: usize,
    pub(crate) contended_locks: u64,
}

/// A segment's values and bytes may wrap, since a split leaves them all with one half.
impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.values = self.values.wrapping_add(other.values);
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.contended_locks += other.contended_locks;
    }
}

pub(super) struct State {
    pub(super) usage: Usage,
    /// Set when a copy takes its place. It never changes again.
    pub(super) is_replaced: bool,
}

/// In a cache line of its own, so that writers do not take the buckets' lines from readers.
#[repr(align(64))]
pub(super) struct Header {
    pub(super) state: SpinMutex<State>,
    /// How many leading bits its nodes' hashes share.
    pub(super) depth: u32,
}

/// The bits of a segment's address that alignment leaves free. They hold its size.
const SIZE_BITS: usize = align_of::<Bucket>() - 1;

/// A power of two of buckets, which live for `'g`, as do the nodes found in them.
pub(super) struct Segment<'g, P>(NonNull<Bucket>, PhantomData<&'g P>);

/// Where a node is: how many buckets on from its own, and in which slot.
#[derive(Clone, Copy)]
pub(super) struct Position {
    distance: usize,
    slot: usize,
}

fn layout(buckets: usize) -> Layout {
    let buckets = Layout::array::<Bucket>(buckets);
    buckets.and_then(|it| Layout::new::<Header>().extend(it)).expect("a segment fits in memory").0
}

impl<'g, P: Node> Segment<'g, P> {
    /// An empty segment. It leaks unless it is retired or freed.
    pub(super) fn new(buckets: usize, depth: u32, usage: Usage) -> Self {
        let buckets = buckets.next_power_of_two();
        let state = SpinMutex::new(State { usage, is_replaced: false });
        // SAFETY: the layout is not empty, and has room for the header and then the buckets.
        let first = unsafe {
            let Some(header) = NonNull::new(alloc::alloc(layout(buckets)).cast::<Header>()) else {
                alloc::handle_alloc_error(layout(buckets))
            };
            header.write(Header { state, depth });
            let first = header.add(1).cast::<Bucket>();
            (0..buckets).for_each(|index| first.add(index).write(Bucket::new()));
            first
        };
        Self(first.map_addr(|address| address | buckets.ilog2() as usize), PhantomData)
    }

    /// # Safety
    ///
    /// `pointer` must be from `as_ptr` of a segment that, like its nodes, is not freed during `'g`.
    #[inline(always)]
    pub(super) unsafe fn from_ptr(pointer: *mut Bucket) -> Self {
        // SAFETY: `as_ptr` never gives null.
        Self(unsafe { NonNull::new_unchecked(pointer) }, PhantomData)
    }

    pub(super) fn as_ptr(self) -> *mut Bucket {
        self.0.as_ptr()
    }

    #[inline(always)]
    fn first(self) -> *mut Bucket {
        self.0.as_ptr().map_addr(|address| address & !SIZE_BITS)
    }

    #[inline(always)]
    pub(super) fn bucket_count(self) -> usize {
        1 << (self.0.addr().get() & SIZE_BITS)
    }

    pub(super) fn bytes(self) -> usize {
        layout(self.bucket_count()).size()
    }

    #[inline]
    pub(super) fn header(self) -> &'g Header {
        // SAFETY: `new` wrote it just before the first bucket, in the same allocation.
        unsafe { &*self.first().cast::<Header>().sub(1) }
    }

    /// The bucket `distance` on from the one that `hash` belongs in.
    #[inline(always)]
    fn bucket(self, hash: u32, distance: usize) -> &'g Bucket {
        let index = (hash as usize).wrapping_add(distance) & (self.bucket_count() - 1);
        // SAFETY: the mask keeps the index among the buckets that `new` wrote.
        unsafe { &*self.first().add(index) }
    }

    #[inline(always)]
    fn node(bucket: &Bucket, slot: usize) -> Option<Ref<'g, P>> {
        // SAFETY: a slot is null or holds one of the segment's nodes.
        unsafe { Ref::from_ptr(bucket.get(slot)) }
    }

    /// The first node that `accept` takes, of those whose tag fits `hash`.
    #[inline(always)]
    pub(super) fn find(
        self,
        hash: u32,
        mut accept: impl FnMut(Ref<'g, P>) -> bool,
    ) -> Option<(Ref<'g, P>, Position)> {
        for distance in 0..self.bucket_count() {
            let bucket = self.bucket(hash, distance);
            let tags = bucket.tags();
            for slot in tags.matching(tag(hash)) {
                if let Some(node) = Self::node(bucket, slot)
                    && accept(node)
                {
                    return Some((node, Position { distance, slot }));
                }
            }
            if !tags.has_overflowed() {
                break;
            }
        }
        None
    }

    #[cold]
    #[inline(never)]
    fn guess_further(self, hash: u32) -> (bool, Option<Ref<'g, P>>) {
        let node = self.find(hash, |_| true).map(|(node, _)| node);
        (node.inspect(|node| prefetch_node::<P>(node.as_ptr())).is_some(), node)
    }

    /// What is in each slot of each bucket.
    pub(super) fn slots(self) -> impl Iterator<Item = Option<Ref<'g, P>>> {
        let buckets = (0..self.bucket_count()).map(move |index| self.bucket(0, index));
        buckets.flat_map(|bucket| (0..SLOTS).map(|slot| Self::node(bucket, slot)))
    }

    pub(super) fn nodes(self) -> impl Iterator<Item = Ref<'g, P>> {
        self.slots().flatten()
    }

    /// For the one writer, in a segment that has room.
    #[inline]
    pub(super) fn insert(self, hash: u32, node: Ref<'g, P>) {
        let offer = |distance| self.bucket(hash, distance).offer(node.as_ptr(), tag(hash));
        assert!((0..self.bucket_count()).any(offer), "a segment grows before it is full");
    }

    /// For the one writer. Readers find the old node or the new.
    pub(super) fn replace(self, hash: u32, Position { distance, slot }: Position, new: Ref<'g, P>) {
        self.bucket(hash, distance).set(slot, new.as_ptr());
    }

    /// For the one writer.
    #[inline]
    pub(super) fn remove(self, hash: u32, Position { distance, slot }: Position) {
        self.bucket(hash, distance).clear(slot);
        (0..distance).for_each(|distance| self.bucket(hash, distance).forget_passed());
    }

    /// Takes ownership of the allocation, but not of the nodes.
    ///
    /// # Safety
    ///
    /// This must be done only once, and the result not dropped while the segment can be reached.
    pub(super) unsafe fn into_allocation(self) -> Allocation {
        Allocation(self.first().cast::<Header>().wrapping_sub(1), self.bucket_count())
    }

    /// Frees the segment, but not its nodes, once no thread can hold it.
    ///
    /// # Safety
    ///
    /// It must have just been unlinked, and not be retired again.
    pub(super) unsafe fn retire(self, guard: &Guard) {
        // SAFETY: only threads that are pinned now can hold it, and the guard waits for them.
        guard.drop_later(unsafe { self.into_allocation() }, self.bytes());
    }
}

impl<P> Clone for Segment<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Segment<'_, P> {}

/// A segment's memory, and its number of buckets.
pub(super) struct Allocation(*mut Header, usize);

// SAFETY: it owns its memory, which holds only a lock and numbers.
unsafe impl Send for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this is the pointer and the layout that `Segment::new` allocated.
        unsafe {
            self.0.drop_in_place();
            alloc::dealloc(self.0.cast(), layout(self.1));
        }
    }
}

/// A search that has asked for its bucket, and reads it later, so that the cache misses of many
/// searches overlap.
pub(crate) struct Probe<'g, P> {
    bucket: &'g Bucket,
    segment: Segment<'g, P>,
    hash: u32,
}

impl<'g, P: Node> Probe<'g, P> {
    #[inline(always)]
    pub(super) fn new(segment: Segment<'g, P>, hash: u32) -> Self {
        let bucket = segment.bucket(hash, 0);
        prefetch(bucket);
        Self { bucket, segment, hash }
    }

    /// Also asks for the lock, which a writer will need.
    #[inline(always)]
    pub(crate) fn prefetch_lock(&self) {
        prefetch_to_write(ptr::from_ref(self.segment.header()).addr());
    }

    /// Whether any node may have the hash, and if so the likeliest, which starts loading.
    ///
    /// Half the guesses of a wide match come up empty, so this does not branch on whether one does.
    #[inline(always)]
    pub(crate) fn guess(&self) -> (bool, Option<Ref<'g, P>>) {
        let tags = self.bucket.tags();
        let matches = tags.matching(tag(self.hash));
        if tags.has_overflowed() && !matches.is_any() {
            return self.segment.guess_further(self.hash);
        }
        let node = self.bucket.get(matches.first_or_last_slot());
        /// What is asked for when there is no node, since it stays in the cache.
        static NO_NODE: [u8; 128] = [0; 128];
        let loaded = NO_NODE.as_ptr().cast();
        prefetch_node::<P>(select_unpredictable(matches.is_any(), node.cast_const(), loaded));
        // SAFETY: a slot is null or holds one of the segment's nodes.
        (matches.is_any(), unsafe { Ref::from_ptr(node) })
    }

    /// The same for a search by itself, whose caller would branch on the answer at once.
    #[inline(always)]
    pub(crate) fn guess_alone(&self) -> (bool, Option<Ref<'g, P>>) {
        let tags = self.bucket.tags();
        match tags.matching(tag(self.hash)).next() {
            Some(slot) => {
                let node = Segment::<P>::node(self.bucket, slot);
                (true, node.inspect(|node| prefetch_node::<P>(node.as_ptr())))
            }
            None if tags.has_overflowed() => self.segment.guess_further(self.hash),
            None => (false, None),
        }
    }

    /// The first node that `accept` takes, of those that may have the hash.
    #[inline(always)]
    pub(crate) fn find(&self, accept: impl FnMut(Ref<'g, P>) -> bool) -> Option<Ref<'g, P>> {
        self.segment.find(self.hash, accept).map(|(node, _)| node)
    }
}

impl<P> Clone for Probe<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Probe<'_, P> {}
