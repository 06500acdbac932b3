//! A name or filter that has been cut into hashed levels.

/// The place before a level, or after the last as if a separator followed it.
#[derive(Clone, Copy, Default)]
pub(super) struct Edge {
    pub(super) offset: u32,
    /// The sum of the hashes of the levels before it.
    pub(super) sum: u32,
}

/// The levels of a text, or those from some depth on.
#[derive(Clone, Copy)]
pub(crate) struct Levels<'a> {
    text: &'a [u8],
    /// One more than there are levels.
    edges: &'a [Edge],
}

/// One level, or several that are adjacent.
pub(crate) struct Run<'a> {
    pub(crate) text: &'a [u8],
    /// The sum of their hashes.
    pub(crate) hash: u32,
    /// Whether no selected level comes after them.
    pub(crate) is_last: bool,
}

impl<'a> Levels<'a> {
    /// # Safety
    ///
    /// Each edge's offset must be above the one before it, and at most one past the text's length.
    #[inline(always)]
    pub(super) unsafe fn new(text: &'a [u8], edges: &'a [Edge]) -> Self {
        debug_assert!(edges.is_sorted_by(|one, next| one.offset < next.offset));
        debug_assert!(edges.iter().all(|edge| edge.offset as usize <= text.len() + 1));
        Self { text, edges }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.edges.len() - 1
    }

    #[inline(always)]
    pub(crate) fn skip(self, count: usize) -> Self {
        Self { edges: &self.edges[count..], ..self }
    }

    #[inline(always)]
    pub(crate) fn take(self, count: usize) -> Self {
        Self { edges: &self.edges[..=count], ..self }
    }

    #[inline(always)]
    pub(crate) fn starts_with_dollar(self) -> bool {
        self.text.starts_with(b"$")
    }

    /// The text of the whole name or filter.
    #[inline(always)]
    pub(crate) fn whole(self) -> &'a [u8] {
        self.text
    }

    /// The text of one level.
    #[inline(always)]
    pub(crate) fn get(self, position: usize) -> &'a [u8] {
        self.text(position, position + 1)
    }

    /// The text of the levels from `first` to just before `past`, which are one or more.
    #[inline(always)]
    pub(crate) fn text(self, first: usize, past: usize) -> &'a [u8] {
        assert!(first < past);
        // SAFETY: they are in order.
        unsafe { self.between(self.edges[first], self.edges[past]) }
    }

    /// # Safety
    ///
    /// These must be two of its edges, and `start` the earlier.
    #[inline(always)]
    unsafe fn between(self, start: Edge, end: Edge) -> &'a [u8] {
        // SAFETY: offsets rise, and the last is at most one past the length.
        unsafe { self.text.get_unchecked(start.offset as usize..end.offset as usize - 1) }
    }

    /// The sum of the hashes of the levels from `first` to just before `past`.
    #[inline(always)]
    pub(crate) fn hash(self, first: usize, past: usize) -> u32 {
        self.edges[past].sum.wrapping_sub(self.edges[first].sum)
    }

    /// Each run of adjacent levels, among those that have a bit in `selected`.
    #[inline(always)]
    pub(crate) fn runs(self, selected: u32) -> impl Iterator<Item = Run<'a>> + Clone {
        let mut left = u64::from(selected);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                if left == 0 {
                    return None;
                }
                // Filling the bits below a run and adding one carries to the bit just past it.
                let carried = (left | (left - 1)) + 1;
                let [first, past] = [left, carried].map(|bits| bits.trailing_zeros() as usize);
                left &= carried;
                let end = self.edges[past];
                // SAFETY: the carry stops above the lowest bit, so `first` is under `past`.
                let (start, text) = unsafe {
                    let start = *self.edges.get_unchecked(first);
                    (start, self.between(start, end))
                };
                Some(Run { text, hash: end.sum.wrapping_sub(start.sum), is_last: left == 0 })
            },
        )
    }
}
