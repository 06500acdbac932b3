//! What one search shares between the sieve, the tables and the tree.

use crate::hash::Keys;
use crate::sync::Guard;

/// What a search needs besides its names.
#[derive(Clone, Copy)]
pub(crate) struct Search<'g> {
    pub(crate) keys: &'g Keys,
    /// Tables and tree leaves from after this one are left out.
    pub(crate) generation: u64,
    /// Whether the tree has filters, and so needs the hash of every level.
    pub(crate) walks_tree: bool,
    pub(crate) guard: &'g Guard,
}
