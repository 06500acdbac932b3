//! A concurrent index for MQTT: [`Trie`] finds the filters that match a topic.
//!
//! ```
//! use topicroute_topic::{TopicFilter, TopicName};
//! use topicroute_trie::Trie;
//!
//! let trie = Trie::new();
//! trie.insert(TopicFilter::new("plant/+/temperature")?, 1_u64);
//! trie.insert(TopicFilter::new("office/#")?, 2);
//!
//! // Each worker keeps a matcher: it holds scratch space and a cache of recent topics.
//! let mut matcher = trie.matcher();
//! let mut found = Vec::new();
//! matcher.for_each_match(TopicName::new("plant/boiler/temperature")?, |value| found.push(value));
//! assert_eq!(found, [1]);
//! # Ok::<(), topicroute_topic::TopicError>(())
//! ```
//!
//! # Consistency
//!
//! A subscription is a filter and a value. Every call takes `&self` or a worker's own [`Matcher`],
//! from any thread.
//!
//! - A match that starts after [`Trie::insert`] returns sees the subscription. One that starts
//!   after [`Trie::remove`] returns does not. The cache changes neither.
//! - A subscription that stands throughout a match is visited exactly once, whatever else changes.
//! - A replacement counts as standing: the match sees the old value or the new, whole.
//! - A subscription added or removed during a match is visited at most once. A match is no
//!   snapshot, so it may see a later change and miss an earlier one.
//!
//! No lock is held while a callback runs, so it may call the trie, or panic. A slow callback only
//! delays the freeing of removed nodes.
//!
//! Sizes, batch widths and counts of nodes or locks describe this release, and may change.

mod batch;
mod bits;
mod cache;
mod counters;
mod credit;
mod edit;
mod hash;
mod index;
mod key;
mod lookups;
mod matcher;
mod pattern;
mod raw;
mod selection;
mod shape;
mod shapes;
mod stats;
mod symbols;
mod sync;
#[cfg(test)]
mod tests;

mod tree;
mod trie;

pub use matcher::Matcher;
pub use raw::prefetch_to_write;
// For the router, which forbids `unsafe`. They are no part of the API.
#[cfg(not(topicroute_loom))]
#[doc(hidden)]
pub use raw::{SpinGuard, SpinMutex};
pub use stats::{CacheStats, TrieStats};
pub use trie::Trie;
