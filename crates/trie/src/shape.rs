//! The eight forms that the end of a filter can take.

/// Which of a filter's last two levels are `+`, and whether `#` follows them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape(u8);

impl Shape {
    const FIRST_IS_PLUS: u8 = 1;
    const SECOND_IS_PLUS: u8 = 2;
    const ENDS_IN_HASH: u8 = 4;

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

    #[inline(always)]
    pub(crate) fn number(self) -> u64 {
        self.0.into()
    }
}

/// A set of shapes, a bit for each.
#[derive(Clone, Copy)]
pub(crate) struct Shapes(pub(crate) u8);

impl Shapes {
    pub(crate) fn only(shape: Shape) -> Self {
        Self(1 << shape.0)
    }

    /// Those that can match a name with this many levels to go, which is two or more.
    #[inline(always)]
    pub(crate) fn fitting(self, levels_left: usize) -> Self {
        let ending_in_hash = u8::MAX << Shape::ENDS_IN_HASH;
        Self(self.0 & if levels_left == 2 { u8::MAX } else { ending_in_hash })
    }
}

impl Iterator for Shapes {
    type Item = Shape;

    #[inline(always)]
    fn next(&mut self) -> Option<Shape> {
        if self.0 == 0 {
            return None;
        }
        let shape = Shape(self.0.trailing_zeros() as u8);
        self.0 &= self.0 - 1;
        Some(shape)
    }
}
