//! A concurrent set of nodes by hash. It owns them, and retires each that it unlinks.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::block::{Block, Head, Node};
use super::hint::prefetch_to_write;
use super::table::{Bucket, Table};
use crate::sync::{AtomicPtr, Guard, Mutex, MutexGuard};

const STRIPES: usize = if cfg!(topicroute_loom) { 1 } else { 256 };

/// `S` is further state for the writers of each stripe.
pub(crate) struct Index<H: Head, S = ()> {
    /// Apart from the locks, so that writers do not take these cache lines from readers.
    tables: [AtomicPtr<Bucket<H>>; STRIPES],
    stripes: Box<[CachePadded<Mutex<Stripe<S>>>]>,
    owns: PhantomData<(H, H::Item)>,
}

#[derive(Default)]
struct Stripe<S> {
    usage: Usage,
    state: S,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) nodes: usize,
    pub(crate) bytes: usize,
    pub(crate) contended_locks: u64,
}

/// The whole path's hash picks the stripe, so a common prefix does not put writers on one lock.
#[inline(always)]
#[cfg_attr(topicroute_loom, expect(clippy::modulo_one))]
fn stripe_of(hash: u64) -> usize {
    (hash >> 56) as usize % STRIPES
}

impl<H: Head, S: Default> Index<H, S> {
    pub(crate) fn new() -> Self {
        Self {
            tables: std::array::from_fn(|_| AtomicPtr::new(Table::<H>::sized_for(0).pack())),
            stripes: (0..STRIPES).map(|_| CachePadded::default()).collect(),
            owns: PhantomData,
        }
    }
}

impl<H: Head, S> Index<H, S> {
    #[inline(always)]
    fn table<'g>(&'g self, stripe: usize, _: &'g Guard) -> Table<'g, H> {
        // SAFETY: what is linked now is freed only after this pin, or with the index. `Acquire`
        // pairs with the store in `resize`, which follows the filling of the table.
        unsafe { Table::unpack(self.tables[stripe].load(Acquire)) }
    }

    /// Starts loading the bucket that a search for `hash` reads first.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u64) {
        Table::prefetch(self.tables[stripe_of(hash)].load(Relaxed), hash);
    }

    /// The same for a writer, who will need the stripe's lock too.
    #[inline(always)]
    pub(crate) fn prefetch_to_write(&self, hash: u64) {
        self.prefetch(hash);
        prefetch_to_write(std::ptr::from_ref(&self.stripes[stripe_of(hash)]).addr());
    }

    /// The first node that `accept` takes, of those that may have this hash.
    #[inline(always)]
    pub(crate) fn find<'g>(
        &'g self,
        hash: u64,
        guard: &'g Guard,
        accept: impl FnMut(Node<'g, H>) -> bool,
    ) -> Option<Node<'g, H>> {
        self.table(stripe_of(hash), guard).find(hash, accept)
    }

    /// A node that may have this hash, if any may. It starts loading, for `confirm` to read later.
    #[inline(always)]
    pub(crate) fn guess<'g>(&'g self, hash: u64, guard: &'g Guard) -> Option<Node<'g, H>> {
        self.table(stripe_of(hash), guard).guess(hash)
    }

    /// What `find` would give, at once if the guess was right.
    #[inline(always)]
    pub(crate) fn confirm<'g>(
        &'g self,
        guess: Option<Node<'g, H>>,
        hash: u64,
        guard: &'g Guard,
        accept: impl Fn(Node<'g, H>) -> bool,
    ) -> Option<Node<'g, H>> {
        #[cold]
        #[inline(never)]
        fn rarely<T>(search: impl FnOnce() -> T) -> T {
            search()
        }
        if accept(guess?) { guess } else { rarely(move || self.find(hash, guard, accept)) }
    }

    /// Visits each node that stays linked meanwhile once, pinning for a stripe at a time.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Node<'_, H>)) {
        for stripe in 0..STRIPES {
            self.table(stripe, &crate::sync::pin()).nodes().for_each(&mut visit);
        }
    }

    /// Locks the stripe that holds nodes with this hash.
    pub(crate) fn lock<'g>(&'g self, hash: u64, guard: &'g Guard) -> Locked<'g, H, S> {
        let number = stripe_of(hash);
        let stripe = self.stripes[number].try_lock().unwrap_or_else(|| {
            let mut stripe = self.stripes[number].lock();
            stripe.usage.contended_locks += 1;
            stripe
        });
        Locked { index: self, number, stripe, guard }
    }

    /// Adds up the stripes, and shows `inspect` the state of each.
    pub(crate) fn usage(&self, guard: &Guard, mut inspect: impl FnMut(&S)) -> Usage {
        let mut total = Usage { bytes: size_of_val(&*self.stripes), ..Usage::default() };
        for (number, stripe) in self.stripes.iter().enumerate() {
            let stripe = stripe.lock();
            total.nodes += stripe.usage.nodes;
            total.bytes += stripe.usage.bytes + self.table(number, guard).bytes();
            total.contended_locks += stripe.usage.contended_locks;
            inspect(&stripe.state);
        }
        total
    }
}

impl<H: Head, S> Drop for Index<H, S> {
    fn drop(&mut self) {
        for table in &self.tables {
            // SAFETY: handles borrow the index, so none is left, and each node is linked once.
            unsafe {
                let table = Table::unpack(table.load(Acquire));
                table.nodes().for_each(|node| drop(Block::reclaim(node)));
                table.free();
            }
        }
    }
}

/// The right to change one stripe and the nodes in it. It dereferences to the stripe's state.
pub(crate) struct Locked<'g, H: Head, S> {
    index: &'g Index<H, S>,
    number: usize,
    stripe: MutexGuard<'g, Stripe<S>>,
    guard: &'g Guard,
}

impl<'g, H: Head, S> Locked<'g, H, S> {
    fn table(&self) -> Table<'g, H> {
        self.index.table(self.number, self.guard)
    }

    /// Whether nodes with this hash belong to the locked stripe.
    pub(super) fn covers(&self, hash: u64) -> bool {
        stripe_of(hash) == self.number
    }

    pub(crate) fn find(
        &self,
        hash: u64,
        accept: impl FnMut(Node<'g, H>) -> bool,
    ) -> Option<Node<'g, H>> {
        self.table().find(hash, accept)
    }

    pub(crate) fn insert(&mut self, block: Block<H>) -> Node<'g, H> {
        let node = block.share(self.guard);
        self.stripe.usage.nodes += 1;
        self.stripe.usage.bytes += node.bytes();
        self.resize();
        self.table().insert(node);
        node
    }

    /// Puts `block`, which has the same hash, in the place of `old`.
    pub(crate) fn replace(&mut self, old: Node<'g, H>, block: Block<H>) -> Node<'g, H> {
        let new = block.share(self.guard);
        self.table().replace(old, new);
        self.stripe.usage.bytes += new.bytes();
        self.stripe.usage.bytes -= old.bytes();
        // SAFETY: the table held `old`, or `replace` would have panicked, and no longer does.
        unsafe { old.retire(self.guard) };
        new
    }

    pub(crate) fn remove(&mut self, node: Node<'g, H>) {
        self.table().remove(node);
        self.stripe.usage.nodes -= 1;
        self.stripe.usage.bytes -= node.bytes();
        // SAFETY: the table held `node`, or `remove` would have panicked, and no longer does.
        unsafe { node.retire(self.guard) };
        self.resize();
    }

    /// Copies the table if it no longer suits. Readers in the old one see it as it last was.
    fn resize(&mut self) {
        /// How many nodes ahead the copy loads, since each node's hash is a cache miss.
        const AHEAD: usize = 16;

        let old = self.table();
        if old.suits(self.stripe.usage.nodes) {
            return;
        }
        let new = Table::sized_for(self.stripe.usage.nodes + self.stripe.usage.nodes / 2);
        let mut ahead = old.nodes().skip(AHEAD);
        for node in old.nodes() {
            ahead.next().into_iter().for_each(Node::prefetch);
            new.insert(node);
        }
        self.index.tables[self.number].store(new.pack(), Release);
        // SAFETY: the store has just unlinked it, and the lock keeps other writers out.
        unsafe { old.retire(self.guard) };
    }
}

impl<H: Head, S> Deref for Locked<'_, H, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.stripe.state
    }
}

impl<H: Head, S> DerefMut for Locked<'_, H, S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.stripe.state
    }
}
