//! Filters in the order of their levels, which can be walked as a tree with no memory for one.

use std::cmp::Ordering;

use topicroute::{TopicFilter, TopicFilterBuf};

/// Different filters, in order.
pub(crate) struct Sorted(Vec<TopicFilterBuf>);

/// The filters from `start` to `end`. They share the levels before byte `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Node {
    pub(crate) start: usize,
    pub(crate) end: usize,
    offset: usize,
}

impl Sorted {
    pub(crate) fn new(filters: impl IntoIterator<Item = impl AsRef<TopicFilter>>) -> Self {
        let mut filters: Vec<TopicFilterBuf> =
            filters.into_iter().map(|filter| filter.as_ref().into()).collect();
        filters.sort_unstable_by(|one, other| by_levels(one.as_str(), other.as_str()));
        filters.dedup();
        Self(filters)
    }

    pub(crate) fn filters(&self) -> &[TopicFilterBuf] {
        &self.0
    }

    pub(crate) fn root(&self) -> Node {
        Node { start: 0, end: self.0.len(), offset: 0 }
    }

    /// Whether the node's first filter has no more levels. No other can end there.
    pub(crate) fn ends_at(&self, node: Node) -> bool {
        node.start < node.end && self.0[node.start].as_str().len() < node.offset
    }

    /// The levels that the node's first filter has after the node.
    pub(crate) fn rest(&self, node: Node) -> impl Iterator<Item = &str> {
        self.0[node.start].as_str().get(node.offset..).into_iter().flat_map(|rest| rest.split('/'))
    }

    pub(crate) fn child(&self, node: Node, level: &str) -> Option<Node> {
        let from = self.skip(node, |other| other < level);
        self.first_child(from).filter(|&(found, _)| found == level).map(|(_, child)| child)
    }

    pub(crate) fn first_child(&self, node: Node) -> Option<(&str, Node)> {
        let start = node.start + usize::from(self.ends_at(node));
        let level = level_at(self.0[start..node.end].first()?, node);
        let end = self.skip(node, |other| other == level).start;
        Some((level, Node { start, end, offset: node.offset + level.len() + 1 }))
    }

    /// The node less its first children, for which `is_skipped` must hold and for no later one.
    pub(crate) fn skip(&self, node: Node, is_skipped: impl Fn(&str) -> bool) -> Node {
        let start = node.start + usize::from(self.ends_at(node));
        let (filters, mut reach) = (&self.0[start..node.end], 1);
        // Most skips are short, so the search gallops before it bisects.
        while filters.get(reach).is_some_and(|filter| is_skipped(level_at(filter, node))) {
            reach *= 2;
        }
        let within = &filters[..reach.min(filters.len())];
        Node {
            start: start + within.partition_point(|one| is_skipped(level_at(one, node))),
            ..node
        }
    }
}

fn level_at(filter: &TopicFilter, node: Node) -> &str {
    let rest = &filter.as_str()[node.offset..];
    rest.split_once('/').map_or(rest, |(level, _)| level)
}

/// As bytes compare, but with the slash before all others.
fn by_levels(one: &str, other: &str) -> Ordering {
    match one.bytes().zip(other.bytes()).find(|(ours, theirs)| ours != theirs) {
        Some((ours, theirs)) => (ours != b'/', ours).cmp(&(theirs != b'/', theirs)),
        None => one.len().cmp(&other.len()),
    }
}
