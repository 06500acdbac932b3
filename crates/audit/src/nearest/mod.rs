//! Finds the filter that a topic was most likely meant for.
//!
//! It is a cheapest-first walk of the filters beside the topic, in which a slip has a price. The
//! work depends on the filters that are near, and hardly on how many there are.

mod mistake;
mod spelling;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ahash::AHashSet;
use topicroute::{TopicFilter, TopicName};

use self::mistake::Mistake;
pub use self::mistake::Slip;
use crate::sorted::{Node, Sorted};

/// After this many steps, the best that has been found is the answer.
const STEPS: usize = 100_000;

/// Nothing is near at a higher price, which is that of two unrelated levels.
const HIGHEST_PRICE: usize = 12;

pub(crate) struct Nearest<'a> {
    pub(crate) filter: &'a TopicFilter,
    pub(crate) slips: Vec<Slip>,
    pub(crate) reason: String,
}

/// For a topic that matches no filter. One that has no level in common with it is not near.
pub(crate) fn nearest<'a>(sorted: &'a Sorted, topic: &TopicName) -> Option<Nearest<'a>> {
    let levels: Vec<&str> = topic.levels().collect();
    let mut search = Search { sorted, levels, queue: BinaryHeap::new(), steps: STEPS };
    let (node, slips) = (sorted.root(), Vec::new());
    search.push(Path {
        price: 0,
        taken: Reverse(0),
        pluses: 0,
        next: Next::Level,
        node,
        agrees: false,
        slips,
    });
    let mut seen = AHashSet::new();
    while let Some(Reverse(path)) = search.queue.pop() {
        if path.next == Next::Done {
            let reasons: Vec<_> =
                path.slips.iter().map(|slip| slip.describe(&search.levels)).collect();
            return Some(Nearest {
                filter: &sorted.filters()[path.node.start],
                slips: path.slips.iter().map(Mistake::slip).collect(),
                reason: reasons.join(", and "),
            });
        }
        if search.steps > 0 && seen.insert((path.node, path.taken, path.next, path.agrees)) {
            search.steps -= 1;
            match path.next {
                Next::AnyChild => search.any_child(&path),
                _ => search.level(&path),
            }
        }
    }
    None
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Next {
    /// The node's first filter is the answer.
    Done,
    Level,
    /// Try the node's first child, however unlike. There may be a million, so they come singly.
    AnyChild,
}

/// Paths go by price, and then by how far they have come.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Path<'a> {
    price: usize,
    /// How many of the topic's levels are behind it.
    taken: Reverse<usize>,
    /// How many of those a `+` took, since a filter that spells them out is the likelier.
    pluses: usize,
    next: Next,
    node: Node,
    /// Whether any level was the same, or nearly.
    agrees: bool,
    slips: Vec<Mistake<'a>>,
}

impl<'a> Path<'a> {
    fn to(&self, node: Node, levels: usize) -> Self {
        Self { node, taken: Reverse(self.taken.0 + levels), next: Next::Level, ..self.clone() }
    }

    fn agreeing(self) -> Self {
        Self { agrees: true, ..self }
    }

    fn then(self, next: Next) -> Self {
        Self { next, ..self }
    }

    fn paying(mut self, price: usize, mistake: impl Into<Option<Mistake<'a>>>) -> Self {
        self.price += price;
        self.slips.extend(mistake.into());
        self
    }
}

struct Search<'a, 't> {
    sorted: &'a Sorted,
    levels: Vec<&'t str>,
    queue: BinaryHeap<Reverse<Path<'a>>>,
    steps: usize,
}

impl<'a> Search<'a, '_> {
    fn push(&mut self, path: Path<'a>) {
        let is_worth_it =
            if path.next == Next::Done { path.agrees } else { path.price <= HIGHEST_PRICE };
        if is_worth_it && path.node.start < path.node.end {
            self.queue.push(Reverse(path));
        }
    }

    fn level(&mut self, path: &Path<'a>) {
        let (sorted, node, index) = (self.sorted, path.node, path.taken.0);
        let is_hidden = index == 0 && node == sorted.root() && self.levels[0].starts_with('$');
        let by_wildcard = |path: Path<'a>| {
            if is_hidden { path.paying(3, Mistake::Dollar) } else { path }
        };
        if let Some(hash) = sorted.child(node, "#") {
            let path = by_wildcard(path.to(hash, 0)).then(Next::Done);
            self.push(Path { agrees: path.agrees || is_hidden, ..path });
        }
        if let Some(empty) = sorted.child(node, "") {
            self.push(path.to(empty, 0).paying(2, Mistake::EmptyInFilter));
        }
        self.push(path.to(node, 0).paying(6, None).then(Next::AnyChild));

        let done = path.to(node, 0).then(Next::Done);
        let Some(&level) = self.levels.get(index) else {
            return self.push(match sorted.rest(node).filter(|&level| level != "#").count() {
                0 => done,
                missing => done.paying((4 + missing).min(HIGHEST_PRICE), Mistake::TooFew(missing)),
            });
        };
        let left = self.levels.len() - index;
        self.push(match sorted.ends_at(node) {
            true => done.paying((4 + left).min(HIGHEST_PRICE), Mistake::TooMany(left)),
            // The last resort is the filter with the longest start in common.
            false => done.paying(2 * HIGHEST_PRICE, Mistake::RestDiffers(index)),
        });

        if let Some(same) = sorted.child(node, level) {
            self.push(path.to(same, 1).agreeing());
        }
        if let Some(plus) = sorted.child(node, "+") {
            // After a slip, what a `+` takes is no sign that the filter was meant.
            let agrees = path.agrees || path.slips.is_empty();
            self.push(by_wildcard(Path { pluses: path.pluses + 1, agrees, ..path.to(plus, 1) }));
        }
        self.push(match level {
            "" => path.to(node, 1).paying(2, Mistake::EmptyInTopic(index)),
            _ => path.to(node, 1).paying(6, Mistake::Extra(index)),
        });
        for (slip, other, child) in spelling::similar(sorted, node, level, &mut self.steps) {
            let price = match slip {
                Slip::Case | Slip::Space => 2,
                Slip::Misspelling => 3,
                _ => 5,
            };
            self.push(
                path.to(child, 1).agreeing().paying(price, Mistake::InPlaceOf(index, slip, other)),
            );
        }
    }

    /// The path has paid already.
    fn any_child(&mut self, path: &Path<'a>) {
        let Some((other, child)) = self.sorted.first_child(path.node) else { return };
        let index = path.taken.0;
        if other != "#" {
            if index < self.levels.len() && other != "+" {
                self.push(
                    path.to(child, 1).paying(0, Mistake::InPlaceOf(index, Slip::OtherLevel, other)),
                );
            }
            self.push(path.to(child, 0).paying(0, Mistake::Missing(index, other)));
        }
        let mut siblings = path.clone();
        siblings.node.start = child.end;
        self.push(siblings);
    }
}
