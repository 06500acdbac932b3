//! Whether a cache is worth using: a hit earns credit, and a miss costs some.

use crate::stats::CacheStats;

/// A hit saves more for a topic with many subscribers, and so earns one more for every few.
const HIT: i32 = 2;
const VALUES_FOR_ONE: usize = 4;

const MAX_CREDIT: i32 = 16_384;

/// With no credit left, the cache lets this many topics pass, and then tries again with a little.
const NAP_TOPICS: u32 = 32_768;
const TRIAL_CREDIT: i32 = 512;

/// What a miss costs.
#[derive(Clone, Copy)]
pub(crate) enum Miss {
    Alone = 3,
    /// It also waits for memory by itself, where a batch would have overlapped the waits.
    InBatch = 12,
}

pub(crate) struct Credit {
    left: i32,
    nap: u32,
    is_enabled: bool,
    pub(crate) stats: CacheStats,
}

impl Credit {
    pub(crate) fn new(is_enabled: bool) -> Self {
        Self { left: MAX_CREDIT, nap: 0, is_enabled, stats: CacheStats::default() }
    }

    /// Whether the next `topics` should be looked up at all.
    #[inline(always)]
    pub(crate) fn allows(&mut self, topics: usize) -> bool {
        if self.nap == 0 && self.is_enabled {
            return true;
        }
        self.nap = self.nap.saturating_sub(topics as u32);
        self.stats.bypassed += topics as u64;
        false
    }

    #[inline(always)]
    pub(crate) fn count_hit(&mut self, values: usize) {
        self.left = (self.left + HIT + (values / VALUES_FOR_ONE) as i32).min(MAX_CREDIT);
        self.stats.hits += 1;
    }

    pub(crate) fn count_miss(&mut self, miss: Miss) {
        self.stats.misses += 1;
        self.left -= miss as i32;
        if self.left <= 0 {
            (self.left, self.nap) = (TRIAL_CREDIT, NAP_TOPICS);
        }
    }
}
