//! Whether a subscriber that is behind has stalled.

use std::time::{Duration, Instant};

/// A subscriber that takes nothing for this long has stalled.
const SILENCE: Duration = Duration::from_secs(1);

/// So has one that does not take its quota within this long.
const WINDOW: Duration = Duration::from_secs(5);

/// Either of these meets the quota, or a quarter of the inbox's limit if that is less.
pub(super) const QUOTA: Load = Load { copies: 50, bytes: 256 << 10 };

/// Some copies and their bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) copies: usize,
    pub(super) bytes: usize,
}

impl Load {
    #[inline]
    pub(super) fn add(&mut self, copies: usize, bytes: usize) {
        self.copies += copies;
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// This, or `1 / parts` of `whole` where that is less, but never nothing.
    pub(super) fn or_part_of(self, whole: Self, parts: usize) -> Self {
        let least = |most: usize, whole: usize| (whole / parts).clamp(1, most);
        Self { copies: least(self.copies, whole.copies), bytes: least(self.bytes, whole.bytes) }
    }

    /// Roughly the memory that it keeps alive, shared or not.
    #[inline]
    pub(super) fn weight(self) -> usize {
        self.bytes + self.copies * 128
    }
}

/// What a subscriber has taken since it fell behind.
pub(super) struct Pace {
    last_taken_at: Instant,
    window_start: Instant,
    taken_in_window: Load,
    /// Whether it missed its last quota.
    is_too_slow: bool,
    /// What the last review found.
    pub(super) is_stalled: bool,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            last_taken_at: now,
            window_start: now,
            taken_in_window: Load::default(),
            is_too_slow: false,
            is_stalled: false,
        }
    }

    /// One copy ends a silence, but a subscriber that was too slow has to meet a quota.
    pub(super) fn record(&mut self, taken: Load, quota: Load, now: Instant) {
        if self.has_window_passed(now) {
            (self.window_start, self.taken_in_window) = (now, Load::default());
            self.is_too_slow = true;
        }
        self.last_taken_at = now;
        self.taken_in_window.add(taken.copies, taken.bytes);
        if self.taken_in_window.copies >= quota.copies || self.taken_in_window.bytes >= quota.bytes
        {
            (self.window_start, self.taken_in_window) = (now, Load::default());
            self.is_too_slow = false;
        }
        self.is_stalled &= self.is_too_slow;
    }

    /// Says whether it has stalled since the last review.
    pub(super) fn review(&mut self, now: Instant) -> bool {
        let is_silent = now.saturating_duration_since(self.last_taken_at) >= SILENCE;
        let is_new =
            !self.is_stalled && (is_silent || self.is_too_slow || self.has_window_passed(now));
        self.is_stalled |= is_new;
        is_new
    }

    fn has_window_passed(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.window_start) >= WINDOW
    }
}
