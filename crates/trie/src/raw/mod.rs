//! All of the crate's unsafe code: nodes, and the tables that readers search without a lock.
//!
//! Two rules make it sound.
//!
//! 1. A node is written whole before a `Release` store links it, and changes after that only
//!    through atomics or in entries that its length does not yet cover.
//! 2. A node is freed only once it is unlinked and every thread pinned at that time has unpinned.
//!    Whatever it points to, its parent and its long levels, is unlinked after it.
//!
//! A [`Node`] handle lives no longer than the pin under which it was found.

#![allow(unsafe_code)]

mod append;
mod block;
mod branch;
mod hint;
mod index;
mod leaf;
mod reuse;
mod shared;
mod symbol;
mod table;
mod tail;

pub(crate) use append::Appender;
pub(crate) use block::{Block, Node};
pub(crate) use branch::{Anchor, Branch, LeafSummary};
pub use hint::prefetch_to_write;
pub(crate) use index::{Index, Locked};
pub(crate) use leaf::{Key, Leaf, Values};
pub(crate) use reuse::{Borrowing, Reusable, recycle};
pub(crate) use symbol::Text;
pub(crate) use tail::Tail;
