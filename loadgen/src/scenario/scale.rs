//! How much larger or smaller than its file a scenario is run.

/// A scale multiplies no count past this, which no machine has the memory for.
const MOST_SCALED: f64 = 1e15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scale {
    pub(crate) factor: f64,
    /// A count of clients up to this stays as it is.
    spared: u64,
}

impl Scale {
    pub(crate) fn new(factor: f64) -> Self {
        Self { factor, spared: 0 }
    }

    pub(super) fn sparing(self, spared: u64) -> Self {
        Self { spared, ..self }
    }

    pub(super) fn multiply(self, count: u64) -> u64 {
        (count as f64 * self.factor).round().clamp(1.0, MOST_SCALED) as u64
    }

    /// For a number of subscribers or publishers that the file gives outright.
    pub(super) fn count(self, count: u64) -> u64 {
        if count <= self.spared { count } else { self.multiply(count) }
    }
}
