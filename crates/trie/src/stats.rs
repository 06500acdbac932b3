/// What a [`Trie`](crate::Trie) holds. While it is being written to, the figures are approximate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrieStats {
    /// Pairs of a filter and a value.
    pub subscriptions: usize,
    /// Different filters.
    pub filters: usize,
    /// One for each filter, and the inner nodes that lead to them.
    pub nodes: usize,
    /// Different levels that are long enough to be stored once, apart.
    pub interned_levels: usize,
    /// Bytes in use, without the allocator's overhead, what serves matchers' caches, and what waits
    /// for [`Trie::reclaim`](crate::Trie::reclaim).
    pub bytes: usize,
    /// How often a writer has had to wait for another.
    pub contended_locks: u64,
}

/// How one [`Matcher`](crate::Matcher)'s cache has done. Each topic counts under one field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Topics answered from the cache.
    pub hits: u64,
    /// Topics looked up and found absent or out of date.
    pub misses: u64,
    /// Topics not looked up, because the cache was off or had stepped aside.
    pub bypassed: u64,
}
