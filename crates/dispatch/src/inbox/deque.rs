//! Appending to a deque with no detour through the stack.

use std::collections::VecDeque;

/// `push_back` builds its value on the stack, since growing may unwind, and then copies it. That
/// wide load of narrow stores stalls the processor for as long as the rest of a delivery takes.
#[inline(always)]
pub(super) fn push_in_place<T>(deque: &mut VecDeque<T>, build: impl FnOnce() -> T) {
    while deque.len() == deque.capacity() {
        grow(deque);
    }
    deque.push_back(build());
}

#[cold]
fn grow<T>(deque: &mut VecDeque<T>) {
    deque.reserve(1);
}
