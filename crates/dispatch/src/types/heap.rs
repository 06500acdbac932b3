//! Estimates of the memory that allocations really take, for the budget.

/// The bytes that an allocation of `size` takes from a typical allocator: a word of header, rounded
/// up to 16, and 32 at least.
#[inline]
pub(crate) const fn allocation(size: usize) -> usize {
    match size {
        0 => 0,
        1..=24 => 32,
        _ => (size + 8).next_multiple_of(16),
    }
}

/// The same behind an `Arc`, with its two counts.
#[inline]
pub(crate) const fn shared_allocation(size: usize) -> usize {
    allocation(size + 2 * size_of::<usize>())
}

/// One `T` in a ring, hash table or B-tree, which is about two thirds full on average.
pub(crate) const fn element<T>() -> usize {
    size_of::<T>() * 3 / 2
}

/// An owned topic name or filter.
#[inline]
pub(crate) const fn text(text: &str) -> usize {
    allocation(text.len())
}
