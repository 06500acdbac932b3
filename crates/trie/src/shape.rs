//! The eight forms that the end of a filter can take.

/// Which of a filter's last two levels are `+`, and whether `#` follows them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape(pub(crate) u8);

impl Shape {
    const FIRST_IS_PLUS: u8 = 1;
    const SECOND_IS_PLUS: u8 = 2;
    const ENDS_IN_HASH: u8 = 4;

    #[inline(always)]
    pub(crate) fn new([first_is_plus, second_is_plus]: [bool; 2], ends_in_hash: bool) -> Self {
        Self(
            u8::from(first_is_plus) * Self::FIRST_IS_PLUS
                + u8::from(second_is_plus) * Self::SECOND_IS_PLUS
                + u8::from(ends_in_hash) * Self::ENDS_IN_HASH,
        )
    }

    #[inline(always)]
    pub(crate) fn pluses(self) -> [bool; 2] {
        [self.0 & Self::FIRST_IS_PLUS != 0, self.0 & Self::SECOND_IS_PLUS != 0]
    }

    pub(crate) fn ends_in_hash(self) -> bool {
        self.0 & Self::ENDS_IN_HASH != 0
    }

    /// Its place in a set of shapes.
    #[inline(always)]
    pub(crate) fn bit(self) -> u32 {
        1 << self.0
    }

    /// The places of the four shapes that end in `#`, or of the four that do not.
    #[inline(always)]
    pub(crate) fn family_bits(ends_in_hash: bool) -> u32 {
        0b1111 * Self::new([false; 2], ends_in_hash).bit()
    }
}
