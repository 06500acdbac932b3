//! One filter and its values in one allocation, so that reading both costs one cache miss.
//!
//! ```text
//! header | key text | values | when each value ended | long levels | positions
//!                              if room for two or more               if room for many
//! ```
//!
//! Values are only appended, and a written one never changes. A reader takes the length once, and
//! skips the values that had ended by then. A replacement appends the new value and ends the old
//! one at that same length, so each reader sees just one of the two.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::locked::Occupied;
use super::pointer::{Node, Ref, Thin};
use crate::sync::{AtomicU32, UnsafeCell};

/// The `until` of a value that has not ended.
const STANDING: u32 = u32::MAX;

/// The `until` of a value that no reader should see.
const REMOVED: u32 = 0;

/// Set in a leaf's length once any of its values has ended.
const HAS_GAPS: u32 = 1 << 31;

/// The most values that a leaf has room for.
pub(crate) const MAX_CAPACITY: usize = HAS_GAPS as usize / 2;

/// A leaf with room for more values than this has [`Positions`].
const SCANNED: usize = if cfg!(any(topicroute_loom, fuzzing)) { 4 } else { 32 };

const CAPACITY_BITS: u32 = 5;

/// Each standing value's hash and position. Only writers use it.
pub(crate) type Positions = hashbrown::HashTable<(u32, u32)>;

#[repr(C)]
struct Header<K> {
    hash: u32,
    length: AtomicU32,
    /// The length of the text, over the logarithm of the capacity.
    sizes: u16,
    symbols: u8,
    place: K,
}

/// `K` says where the leaf hangs, and `S` is a long level that its text refers to.
#[repr(transparent)]
pub(crate) struct Leaf<K, S, V>(NonNull<Header<K>>, PhantomData<(K, S, V)>);

// SAFETY: it is transparent over a `NonNull`, which never changes.
unsafe impl<K, S, V> Thin for Leaf<K, S, V> {}
// SAFETY: it owns its parts, as a box would.
unsafe impl<K: Send, S: Send, V: Send> Send for Leaf<K, S, V> {}
// SAFETY: a value is written only while the length hides it. That and the positions take the lock.
unsafe impl<K: Sync, S: Sync, V: Send + Sync> Sync for Leaf<K, S, V> {}

/// Where each part of a leaf starts.
struct Offsets {
    values: usize,
    untils: usize,
    symbols: usize,
    positions: usize,
    layout: Layout,
}

impl<K, S, V> Leaf<K, S, V> {
    #[inline(always)]
    fn values_offset(text: usize) -> usize {
        let spare = align_of::<UnsafeCell<V>>() - 1;
        (size_of::<Header<K>>() + text + spare) & !spare
    }

    #[inline(always)]
    fn offsets_for(text: usize, capacity: usize, symbols: usize) -> Offsets {
        #[inline(always)]
        fn part<T>(layout: &mut Layout, count: usize) -> usize {
            let grown = Layout::array::<T>(count).and_then(|part| layout.extend(part));
            let (grown, offset) = grown.expect("a leaf fits in memory");
            *layout = grown;
            offset
        }
        let mut layout = Layout::new::<Header<K>>();
        part::<u8>(&mut layout, text);
        Offsets {
            values: part::<UnsafeCell<V>>(&mut layout, capacity),
            untils: part::<AtomicU32>(&mut layout, Self::until_count(capacity)),
            symbols: part::<S>(&mut layout, symbols),
            positions: part::<Positions>(&mut layout, usize::from(capacity > SCANNED)),
            layout,
        }
    }

    /// A leaf's only value ends with the leaf.
    #[inline(always)]
    fn until_count(capacity: usize) -> usize {
        if capacity > 1 { capacity } else { 0 }
    }

    #[inline(always)]
    fn offsets(&self) -> Offsets {
        Self::offsets_for(self.text().len(), self.capacity(), self.header().symbols.into())
    }

    /// The layout of a leaf with one value and no long level. Most are so, and it takes few steps.
    #[inline(always)]
    fn layout_if_plain(&self) -> Option<Layout> {
        let is_plain = self.capacity() == 1 && self.header().symbols == 0;
        is_plain.then(|| Self::offsets_for(self.text().len(), 1, 0).layout)
    }

    #[inline(always)]
    fn header(&self) -> &Header<K> {
        // SAFETY: `new` wrote it, and it lives as long as the leaf.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn at<T>(&self, offset: usize) -> *mut T {
        self.0.as_ptr().wrapping_byte_add(offset).cast()
    }

    #[inline(always)]
    pub(crate) fn place(&self) -> &K {
        &self.header().place
    }

    #[inline(always)]
    pub(crate) fn capacity(&self) -> usize {
        1 << (self.header().sizes % (1 << CAPACITY_BITS))
    }

    #[inline(always)]
    pub(crate) fn text(&self) -> &[u8] {
        let length = usize::from(self.header().sizes >> CAPACITY_BITS);
        // SAFETY: `new` wrote this many bytes after the header.
        unsafe { slice::from_raw_parts(self.at(size_of::<Header<K>>()), length) }
    }

    #[inline(always)]
    pub(crate) fn symbols(&self) -> &[S] {
        match self.header().symbols {
            0 => &[],
            // SAFETY: `new` wrote this many at this offset.
            count => unsafe {
                slice::from_raw_parts(self.at(self.offsets().symbols), count.into())
            },
        }
    }

    #[inline]
    fn untils(&self) -> &[AtomicU32] {
        let count = Self::until_count(self.capacity());
        // SAFETY: `new` wrote this many at this offset.
        unsafe { slice::from_raw_parts(self.at(self.offsets().untils), count) }
    }

    /// Whether a leaf of this capacity has [`Positions`].
    pub(crate) fn has_positions(capacity: usize) -> bool {
        capacity > SCANNED
    }
}

impl<K, S: Clone, V: Copy> Leaf<K, S, V> {
    /// A leaf with one or more `values`, and room for `capacity`, which is a power of two. Its text
    /// is the `pieces`, which are one or more, joined by `/`.
    #[inline(always)]
    pub(crate) fn new<'t>(
        hash: u32,
        place: K,
        (pieces, symbols): (impl Iterator<Item = &'t [u8]> + Clone, &[S]),
        (values, positions): (&[V], Positions),
        capacity: usize,
    ) -> Self {
        assert!(values.len() <= MAX_CAPACITY, "one filter has over a billion values");
        assert!(
            capacity.is_power_of_two()
                && capacity <= MAX_CAPACITY
                && (1..=capacity).contains(&values.len())
        );
        let mut text = usize::MAX;
        for piece in pieces.clone() {
            text = text.wrapping_add(piece.len() + 1);
        }
        assert!(text < 1 << (u16::BITS - CAPACITY_BITS), "long levels are interned");
        let header = Header {
            hash,
            length: AtomicU32::new(values.len() as u32),
            sizes: (text as u16) << CAPACITY_BITS | capacity.ilog2() as u16,
            symbols: symbols.len().try_into().expect("a leaf has few levels"),
            place,
        };
        let offsets = Self::offsets_for(text, capacity, symbols.len());
        // SAFETY: the layout is not empty, and has room for each part at its offset. A panic in a
        // `clone` or in `join` leaks the allocation, which nothing else has seen.
        unsafe {
            let Some(start) = NonNull::new(alloc::alloc(offsets.layout)) else {
                alloc::handle_alloc_error(offsets.layout)
            };
            start.cast().write(header);
            let room = start.add(size_of::<Header<K>>()).cast().as_ptr();
            join(pieces, slice::from_raw_parts_mut(room, text));
            for index in 0..capacity {
                let value = UnsafeCell::new(*values.get(index).unwrap_or(&values[0]));
                start.add(offsets.values).cast::<UnsafeCell<V>>().add(index).write(value);
            }
            for index in 0..Self::until_count(capacity) {
                start
                    .add(offsets.untils)
                    .cast::<AtomicU32>()
                    .add(index)
                    .write(AtomicU32::new(STANDING));
            }
            for (index, symbol) in symbols.iter().enumerate() {
                start.add(offsets.symbols).cast::<S>().add(index).write(symbol.clone());
            }
            if capacity > SCANNED {
                start.add(offsets.positions).cast().write(positions);
            }
            Self(start.cast(), PhantomData)
        }
    }
}

/// Fills all of `room` with the pieces and a `/` between each two, or panics.
#[inline(always)]
fn join<'t>(pieces: impl Iterator<Item = &'t [u8]>, mut room: &mut [MaybeUninit<u8>]) {
    for piece in pieces {
        let (own, rest) = room.split_at_mut(piece.len());
        own.write_copy_of_slice(piece);
        let [separator, rest @ ..] = rest else { return };
        separator.write(b'/');
        room = rest;
    }
    unreachable!("the pieces have been measured");
}

impl<K, S, V> Node for Leaf<K, S, V> {
    #[inline(always)]
    fn hash(&self) -> u32 {
        self.header().hash
    }

    #[inline(always)]
    fn bytes(&self) -> usize {
        if let Some(layout) = self.layout_if_plain() {
            return layout.size();
        }
        // The capacity stands in for that of the positions, which changes.
        let positions = if self.capacity() > SCANNED { self.capacity() } else { 0 };
        self.offsets().layout.size() + positions * (size_of::<(u32, u32)>() + 1)
    }
}

impl<K, S, V> Drop for Leaf<K, S, V> {
    fn drop(&mut self) {
        let layout = self.layout_if_plain().unwrap_or_else(|| {
            let (offsets, symbols) = (self.offsets(), self.header().symbols.into());
            // SAFETY: the leaf owns these parts. Values are `Copy`.
            unsafe {
                if self.capacity() > SCANNED {
                    self.at::<Positions>(offsets.positions).drop_in_place();
                }
                ptr::slice_from_raw_parts_mut(self.at::<S>(offsets.symbols), symbols)
                    .drop_in_place();
            }
            offsets.layout
        });
        // SAFETY: the leaf owns its header, and the allocation, which `new` made with this layout.
        unsafe {
            self.0.drop_in_place();
            alloc::dealloc(self.0.as_ptr().cast(), layout);
        }
    }
}

impl<'g, K, S, V: Copy> Ref<'g, Leaf<K, S, V>> {
    /// The values as they are now.
    #[inline(always)]
    pub(crate) fn values(self) -> Values<'g, V> {
        // Pairs with the store in `append`, which follows the writing of the value that it covers.
        let length = self.header().length.load(Acquire);
        let first = self.at(Leaf::<K, S, V>::values_offset(self.text().len()));
        let untils =
            if length & HAS_GAPS == 0 { None } else { Some(NonNull::from(self.untils()).cast()) };
        // SAFETY: the length is within the capacity, and the leaf lives for `'g`.
        let written = unsafe { slice::from_raw_parts(first, (length & !HAS_GAPS) as usize) };
        Values { written, untils }
    }
}

impl<K: Send + 'static, S: Send + 'static, V: Copy + Send + 'static>
    Occupied<'_, '_, Leaf<K, S, V>>
{
    /// Adds a value where there is room, and in the same step ends the one that it `replaces`.
    pub(crate) fn append(&mut self, value: V, replaces: Option<usize>) {
        let leaf = self.node();
        let mut length = leaf.header().length.load(Relaxed);
        let position = length & !HAS_GAPS;
        assert!((position as usize) < leaf.capacity());
        // SAFETY: the position is within the capacity. The lock makes this the only writer, and
        // readers stay below the length.
        unsafe {
            let cell = &*leaf.at::<UnsafeCell<V>>(leaf.offsets().values).add(position as usize);
            cell.with_mut(|free| *free = value);
        }
        if let Some(replaced) = replaces {
            leaf.untils()[replaced].store(position, Relaxed);
            length |= HAS_GAPS;
        }
        leaf.header().length.store(length + 1, Release);
    }

    /// Hides a value from readers, in a leaf with room for two or more.
    pub(crate) fn end(&mut self, position: usize) {
        let leaf = self.node();
        leaf.untils()[position].store(REMOVED, Relaxed);
        leaf.header().length.store(leaf.header().length.load(Relaxed) | HAS_GAPS, Release);
    }

    #[inline]
    pub(crate) fn positions(&mut self) -> Option<&mut Positions> {
        let leaf = self.node();
        // SAFETY: `new` wrote them at this offset, and only the holder of the lock reaches them.
        (leaf.capacity() > SCANNED).then(|| unsafe { &mut *leaf.at(leaf.offsets().positions) })
    }
}

/// The values that a leaf had at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Values<'g, V> {
    written: &'g [UnsafeCell<V>],
    /// If any has ended: for each, the greatest length at which readers see it.
    untils: Option<NonNull<AtomicU32>>,
}

impl<V: Copy> Values<'_, V> {
    /// How many values there are, ended ones included.
    pub(crate) fn written(self) -> usize {
        self.written.len()
    }

    /// The value at a position, whether or not it has ended.
    #[inline(always)]
    pub(crate) fn get(self, position: usize) -> V {
        // SAFETY: the leaf's length covers this value, so it is never written again.
        self.written[position].with(|value| unsafe { *value })
    }

    #[inline(always)]
    fn stands(self, position: usize) -> bool {
        let Some(untils) = self.untils else { return true };
        // SAFETY: only a leaf with an `until` for each value has gaps, and callers stay in range.
        let until = unsafe { untils.add(position).as_ref() };
        until.load(Relaxed) as usize >= self.written()
    }

    /// Each value that stands, with its position.
    #[inline]
    pub(crate) fn entries(self) -> impl Iterator<Item = (usize, V)> {
        (0..self.written()).filter(move |&at| self.stands(at)).map(move |at| (at, self.get(at)))
    }

    /// Visits each value that stands.
    #[inline(always)]
    pub(crate) fn for_each(self, mut visit: impl FnMut(V)) {
        if self.written() == 1 && self.untils.is_none() {
            // Most filters have one, and a loop takes several steps to start.
            visit(self.get(0));
        } else if self.untils.is_none() {
            (0..self.written()).for_each(|position| visit(self.get(position)));
        } else {
            self.entries().for_each(|(_, value)| visit(value));
        }
    }
}
