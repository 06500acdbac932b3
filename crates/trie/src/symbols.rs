//! Long levels, each stored once however many filters have it.
//!
//! Only writers use the table. A match reads a symbol through the node that holds it, and interns
//! nothing, so memory does not follow traffic.

use std::sync::atomic::Ordering::Relaxed;

use triomphe::ThinArc;

use crate::hash::Keys;
use crate::raw::{Node, Ref, Table, Usage};
use crate::sync::{AtomicU64, Guard};

/// A level of this many bytes is interned. A shorter one, such as a UUID, stays in its node, where
/// comparing it takes no further cache miss.
pub(crate) const LONG_LEVEL: usize = 40;

pub(crate) type Symbol = ThinArc<Interned, u8>;

pub(crate) struct Interned {
    hash: u32,
    /// How often linked nodes hold it. This changes under its segment's lock, and says only when
    /// to unlink it: the pointer's own count keeps it allocated.
    uses: AtomicU64,
}

impl Node for Symbol {
    fn hash(&self) -> u32 {
        self.header.header.hash
    }

    fn bytes(&self) -> usize {
        size_of::<usize>() + size_of_val(&**self)
    }
}

pub(crate) struct Symbols(Table<Symbol>);

impl Symbols {
    pub(crate) fn new() -> Self {
        Self(Table::new())
    }

    /// Starts loading the bucket that a writer of this level will need.
    pub(crate) fn prefetch(&self, level: &[u8], keys: &Keys, guard: &Guard) {
        self.0.probe(keys.text(level), guard).prefetch_lock();
    }

    /// Takes one use of the level's symbol, which [`release`](Self::release) gives up.
    pub(crate) fn intern(&self, level: &[u8], keys: &Keys, guard: &Guard) -> Symbol {
        let hash = keys.text(level);
        let mut locked = self.0.lock(hash, guard);
        let symbol = match locked.find(|symbol| symbol.slice == *level) {
            Some(entry) => entry.node(),
            None => {
                let header = Interned { hash, uses: AtomicU64::new(0) };
                locked.insert(ThinArc::from_header_and_slice(header, level))
            }
        };
        symbol.header.header.uses.fetch_add(1, Relaxed);
        Symbol::clone(&symbol)
    }

    /// For the symbols of a node that has just been unlinked for good.
    #[inline(always)]
    pub(crate) fn release(&self, symbols: &[Symbol], guard: &Guard) {
        symbols.iter().for_each(|symbol| self.release_one(symbol, guard));
    }

    #[inline(never)]
    fn release_one(&self, symbol: &Symbol, guard: &Guard) {
        let mut locked = self.0.lock(symbol.hash(), guard);
        if symbol.header.header.uses.fetch_sub(1, Relaxed) == 1 {
            let entry = locked.find(|linked| linked == Ref::new(symbol));
            entry.expect("a symbol in use is linked").remove();
        }
    }

    pub(crate) fn usage(&self, guard: &Guard) -> Usage {
        self.0.usage(guard)
    }
}
