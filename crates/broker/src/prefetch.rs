//! With many connections, each one's state has left the cache by its next turn.

use topicroute::trie::prefetch_to_write;

/// Asks for all of `value` at once, so that its cache misses overlap.
#[inline]
pub(crate) fn prefetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).addr();
    (start / 64 * 64..start + size_of::<T>()).step_by(64).for_each(prefetch_to_write);
}
