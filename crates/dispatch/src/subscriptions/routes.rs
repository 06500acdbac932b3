//! The trie of routes. Nothing here is generic, so it is compiled once and not for each type of payload.

use topicroute_topic::{TopicFilter, TopicName};
use topicroute_trie::{CacheStats, Matcher, Trie, TrieStats};

use crate::types::route::{Route, Routes, arrange};

pub(crate) struct RouteTrie(Trie<Route>);

/// One publisher's way into the trie.
#[derive(Debug)]
pub(crate) struct RouteMatcher(Matcher<Route>);

impl RouteTrie {
    pub(super) fn new() -> Self {
        Self(Trie::new())
    }

    pub(super) fn insert(&self, filter: &TopicFilter, route: Route) {
        self.0.insert(filter, route);
    }

    pub(super) fn remove(&self, filter: &TopicFilter, route: Route) {
        self.0.remove(filter, &route);
    }

    /// Adds those that match `topic` to `routes`, in no set order.
    pub(crate) fn collect(&self, topic: &TopicName, routes: &mut Routes) {
        self.0.for_each_match(topic, |route| routes.push(route));
    }

    /// Fills `routes` with those that match `topic`, and gives what [`arrange`] says of them.
    pub(crate) fn find(&self, topic: &TopicName, routes: &mut Routes) -> bool {
        self.collect(topic, routes);
        arrange(routes)
    }

    pub(crate) fn matcher(&self) -> RouteMatcher {
        RouteMatcher(self.0.matcher())
    }

    pub(crate) fn reclaim(&self) {
        self.0.reclaim();
    }

    pub(crate) fn stats(&self) -> TrieStats {
        self.0.stats()
    }
}

impl RouteMatcher {
    /// As [`RouteTrie::find`], with each topic's arrangement kept in the cache.
    pub(crate) fn find(&mut self, topic: &TopicName, routes: &mut Routes) -> bool {
        let (found, overlaps) = self.0.arranged_matches(topic, arrange);
        routes.extend_from_slice(found);
        overlaps
    }

    /// Adds the routes of one topic after another, not arranged, and counts each topic's.
    pub(crate) fn find_all(
        &mut self,
        topics: &[&TopicName],
        routes: &mut Routes,
        counts: &mut [usize],
    ) {
        self.0.for_each_match_in_batch(topics, |index, route| {
            routes.push(route);
            counts[index] += 1;
        });
    }

    pub(crate) fn cache_stats(&self) -> CacheStats {
        self.0.cache_stats()
    }
}
