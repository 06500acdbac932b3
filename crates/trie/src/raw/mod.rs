//! All of the crate's unsafe code: the tables that readers search without a lock, the leaves in
//! them, their writers' lock, and reading text without bounds checks. No use of what it exports can
//! be unsound.
//!
//! 1. A node is written whole before a `Release` store links it. After that it changes only
//!    through atomics, or in values that its length does not yet cover.
//! 2. Whatever unlinks a node drops it only after every thread pinned at that time has unpinned,
//!    and a [`Ref`] lives no longer than the pin under which it was found.
//! 3. A node owns a counted reference to whatever else it needs, so no order of removal can free
//!    that early.
//! 4. To change a node takes an [`Occupied`], which proves that it is linked and locked.

#![allow(unsafe_code)]

mod bucket;
mod buffer;
mod hint;
mod leaf;
mod levels;
mod locked;
mod padded;
mod pieces;
mod pointer;
mod segment;
mod separators;
mod slot;
#[cfg(not(topicroute_loom))]
pub(crate) mod spin;
mod split;
mod table;
pub(crate) mod vector;

pub(crate) use buffer::{Buffer, Storage};
pub use hint::prefetch_to_write;
pub(crate) use leaf::{Leaf, MAX_CAPACITY, Positions, Values};
pub(crate) use levels::{Levels, Run};
pub(crate) use locked::{Locked, Occupied};
pub(crate) use padded::{Padded, Tail};
pub(crate) use pieces::are_equal;
pub(crate) use pointer::{Node, Ref};
pub(crate) use segment::{Probe, Usage};
pub(crate) use separators::count_levels;
pub(crate) use slot::Slot;
#[cfg(not(topicroute_loom))]
pub use spin::{SpinGuard, SpinMutex};
pub(crate) use split::{Level, Split};
pub(crate) use table::Table;
