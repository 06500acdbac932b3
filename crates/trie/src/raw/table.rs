//! A concurrent set of nodes by hash, which owns them. Readers take no lock.
//!
//! It is an extendible hash table: the top bits of a hash choose a segment through a directory.
//! A new table is one segment of one bucket. Segments split as it fills and merge as it empties, so
//! its locks grow in number with use, and no writer copies more than a segment or the directory.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Release};

use triomphe::ThinArc;

use super::bucket::Bucket;
use super::pointer::{Node, Owns, Ref};
use super::segment::{Probe, Segment, State, Usage};
use super::slot::Slot;
use crate::sync::{self, AtomicPtr, Guard, Mutex, SpinGuard};

/// A power of two of entries. A segment of less than the greatest depth has a run of them.
type Directory = ThinArc<(), AtomicPtr<Bucket>>;

pub(crate) struct Table<P: Node> {
    directory: Slot<Directory>,
    /// Held while the directory changes, inside the locks of the segments that are being replaced.
    relinking: Mutex<()>,
    owns: Owns<P>,
}

/// The entry for `hash`, in a directory of this many.
#[inline(always)]
fn entry_for(hash: u32, entries: usize) -> usize {
    ((u64::from(hash) * entries as u64) >> 32) as usize
}

fn directory_of(segments: impl ExactSizeIterator<Item = *mut Bucket>) -> Option<Directory> {
    Some(ThinArc::from_header_and_iter((), segments.map(AtomicPtr::new)))
}

/// The lowest hash of the segment after the one of this depth that holds `hash`.
fn next_start(hash: u32, depth: u32) -> Option<u32> {
    (hash | u32::MAX >> depth).checked_add(1)
}

impl<P: Node> Table<P> {
    pub(crate) fn new() -> Self {
        let segment = Segment::<P>::new(1, 0, Usage::default()).as_ptr();
        let directory = Slot::new(directory_of([segment].into_iter()));
        Self { directory, relinking: Mutex::new(()), owns: PhantomData }
    }

    #[inline(always)]
    fn entries<'g>(&'g self, guard: &'g Guard) -> &'g [AtomicPtr<Bucket>] {
        // SAFETY: the slot is never emptied.
        unsafe { self.directory.load(guard).unwrap_unchecked() }.items()
    }

    #[inline(always)]
    pub(super) fn segment<'g>(&'g self, hash: u32, guard: &'g Guard) -> Segment<'g, P> {
        let entries = self.entries(guard);
        // SAFETY: there is an entry at least, and `entry_for` gives less than their number. What it
        // links was still linked when the directory was, and so is freed only after this pin, or
        // with the table. `Acquire` pairs with the store in `relink`.
        unsafe {
            Segment::from_ptr(entries.get_unchecked(entry_for(hash, entries.len())).load(Acquire))
        }
    }

    /// Whether it has so many segments that a bucket is unlikely to be in the processor's cache.
    #[inline(always)]
    pub(crate) fn is_large(&self, guard: &Guard) -> bool {
        /// Half a MiB of buckets.
        const SEGMENTS: usize = if cfg!(any(test, fuzzing)) { 2 } else { 32 };

        self.entries(guard).len() >= SEGMENTS
    }

    /// Starts a search.
    #[inline(always)]
    pub(crate) fn probe<'g>(&'g self, hash: u32, guard: &'g Guard) -> Probe<'g, P> {
        Probe::new(self.segment(hash, guard), hash)
    }

    /// Locks the segment that holds `hash` now.
    #[inline(always)]
    pub(super) fn lock_segment<'g>(
        &'g self,
        hash: u32,
        guard: &'g Guard,
    ) -> (Segment<'g, P>, SpinGuard<'g, State>) {
        let mut waits = 0;
        loop {
            let segment = self.segment(hash, guard);
            let lock = &segment.header().state;
            let mut state = lock.try_lock().unwrap_or_else(|| {
                waits = 1;
                lock.lock()
            });
            if !state.is_replaced {
                state.usage.contended_locks += waits;
                return (segment, state);
            }
        }
    }

    /// Gives `new` segments of equal depth the hashes from `start` on, in order. The caller holds
    /// the locks of the segments that had just those hashes.
    pub(super) fn relink(&self, start: u32, new: &[Segment<'_, P>], guard: &Guard) {
        let _relinking = self.relinking.lock();
        let (depth, mut entries) = (new[0].header().depth, self.entries(guard));
        if entries.len() < 1 << depth {
            let doubled = (0..2 * entries.len()).map(|index| entries[index / 2].load(Acquire));
            self.directory.store(directory_of(doubled), guard);
            entries = self.entries(guard);
        }
        let runs = entries[entry_for(start, entries.len())..].chunks(entries.len() >> depth);
        for (run, segment) in runs.zip(new) {
            run.iter().for_each(|entry| entry.store(segment.as_ptr(), Release));
        }
        let is_doubled = |pair: &[AtomicPtr<_>]| pair[0].load(Acquire) == pair[1].load(Acquire);
        if entries.len() > 1 << depth && entries.chunks(2).all(is_doubled) {
            let halved = entries.iter().step_by(2).map(|entry| entry.load(Acquire));
            self.directory.store(directory_of(halved), guard);
        }
    }

    /// Visits each node that stays linked meanwhile once, pinning for a segment at a time.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Ref<'_, P>)) {
        let mut next = Some(0);
        while let Some(start) = next {
            let guard = &sync::pin();
            let segment = self.segment(start, guard);
            // It may have merged with a segment that has been visited.
            segment.nodes().filter(|node| node.hash() >= start).for_each(&mut visit);
            next = next_start(start, segment.header().depth);
        }
    }

    /// Adds up the segments, locking each in turn.
    pub(crate) fn usage(&self, guard: &Guard) -> Usage {
        // The segments of one moment, so that a split or a merge counts nothing twice.
        let segments = {
            let _relinking = self.relinking.lock();
            let mut pointers =
                Vec::from_iter(self.entries(guard).iter().map(|it| it.load(Acquire)));
            pointers.dedup();
            pointers
        };
        let mut total = Usage { bytes: size_of_val(self.entries(guard)), ..Usage::default() };
        for pointer in segments {
            // SAFETY: it was linked during this pin.
            let segment = unsafe { Segment::<P>::from_ptr(pointer) };
            total += segment.header().state.lock().usage;
            total.bytes = total.bytes.wrapping_add(segment.bytes());
        }
        total
    }
}

impl<P: Node> Drop for Table<P> {
    fn drop(&mut self) {
        let entries = self.directory.get().expect("the slot is never emptied").items();
        for run in entries.chunk_by(|one, other| one.load(Acquire) == other.load(Acquire)) {
            // SAFETY: handles borrow the table, so none is left. Each node is in one segment, and
            // each segment has one run.
            unsafe {
                let segment = Segment::<P>::from_ptr(run[0].load(Acquire));
                segment.nodes().for_each(|node| drop(node.into_owner()));
                drop(segment.into_allocation());
            }
        }
    }
}
