//! The part of a walk that is in the tree: down the branches, and then to their leaves.

use smallvec::SmallVec;
use topicroute_topic::TopicName;

use super::GROUP;
use super::hits::Found;
use crate::level::{self, LeafHash, Level};
use crate::raw::{self, Appender, Borrowing, Branch, Leaf, LeafSummary, Node, Tail};
use crate::shape::Shape;
use crate::sync::Guard;
use crate::tree::{LEAF_LEVELS, Tree};

/// Levels ahead of the first name's, which stand in for padding and for the way to an anchor.
const LEAD: usize = LEAF_LEVELS + 1;

/// The levels of each name, after the lead.
pub(super) type Levels<'g> = SmallVec<[Level<'g>; 24]>;

/// A branch that one name has reached, and the two or more levels that the name has left.
#[derive(Clone, Copy)]
struct Visit<'g> {
    branch: Node<'g, Branch>,
    /// For a branch that is only a guess so far, the one that it should be a child of.
    guessed_from: Option<Node<'g, Branch>>,
    /// Starts with the level that led here.
    levels: &'g [Level<'g>],
    name: u8,
}

/// A leaf that its parent's summary admits.
#[derive(Clone, Copy)]
struct Probe<'g, V> {
    parent: Node<'g, Branch>,
    levels: &'g [Level<'g>; 2],
    hash: u64,
    guess: Option<Node<'g, Leaf<Tail, V>>>,
    shape: Shape,
    name: u8,
}

/// What the walk through the tree has yet to do.
pub(super) struct Search<'g, V> {
    visits: SmallVec<[Visit<'g>; 64]>,
    probes: SmallVec<[Probe<'g, V>; 128]>,
}

impl<'g, V: Copy> Search<'g, V> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { visits: SmallVec::new(), probes: SmallVec::new() }
    }

    /// Goes down the branches, a level of every name at a time, and gathers the probes.
    #[inline(never)]
    pub(super) fn descend(
        &mut self,
        tree: &'g Tree<V>,
        names: &[&'g TopicName],
        levels: &'g [Level<'g>],
        ends: &[usize; GROUP],
        guard: &'g Guard,
    ) {
        let (mut visits, mut start) = (Appender::new(&mut self.visits), LEAD);
        for ((name, topic), &end) in (0..).zip(names).zip(ends) {
            // Padding is all `+`, so the levels that stand in for it are never compared.
            for padding in 0..=LEAF_LEVELS {
                let branch = tree.anchor(topic.starts_with_dollar(), padding, guard);
                if branch.has_children() {
                    let levels = &levels[start - padding - 1..end];
                    visits.push(Visit { branch, guessed_from: None, levels, name });
                }
            }
            let root = tree.anchor(topic.starts_with_dollar(), 0, guard);
            tree.branches.prefetch(level::extend(root.path_hash(), levels[start].hash));
            start = end;
        }

        let mut probes = Appender::new(&mut self.probes);
        while let Some(Visit { mut branch, guessed_from, levels, name }) = visits.take() {
            let [led_here, levels @ ..] = levels else { continue };
            let Some(next_two) = levels.first_chunk() else { continue };
            if let Some(parent) = guessed_from
                && !branch.is_child(parent, led_here)
            {
                let Some(child) = find_again(tree, parent, led_here, guard) else { continue };
                branch = child;
            }
            let summary = branch.leaf_summary();
            if summary.has_family(true) {
                gather::<V, true>(branch, &summary, next_two, name, &mut probes);
            }
            if levels.len() == LEAF_LEVELS {
                if summary.has_family(false) {
                    gather::<V, false>(branch, &summary, next_two, name, &mut probes);
                }
                continue;
            }
            // A child's hash is known before the child is, so the bucket that it will search can
            // load while it does.
            let mut go_on = |child: Node<'g, Branch>, hash, guessed_from| {
                child.prefetch();
                if levels.len() > LEAF_LEVELS + 1 {
                    tree.branches.prefetch(level::extend(hash, next_two[1].hash));
                }
                visits.push(Visit { branch: child, guessed_from, levels, name });
            };
            let hash = level::extend(branch.path_hash(), next_two[0].hash);
            if branch.may_have_branch(hash)
                && let Some(guess) = tree.branches.find(hash, guard, |_| true)
            {
                go_on(guess, hash, Some(branch));
            }
            if let Some(plus) = branch.plus() {
                go_on(plus, level::extend(branch.path_hash(), Level::PLUS.hash), None);
            }
        }
        drop(probes);
        self.probes.iter().for_each(|probe| tree.leaves.prefetch(probe.hash));
    }

    #[inline(always)]
    pub(super) fn resolve_probes(
        &mut self,
        tree: &'g Tree<V>,
        found: &mut Found<'_, 'g, V>,
        guard: &'g Guard,
    ) {
        let (probes, mut kept) = (&mut self.probes[..], 0);
        for index in 0..probes.len() {
            let guess = tree.leaves.guess(probes[index].hash, guard);
            probes[kept] = Probe { guess, ..probes[index] };
            kept += usize::from(guess.is_some());
        }
        for &Probe { parent, levels, hash, guess, shape, name } in &probes[..kept] {
            let is_right = move |leaf: Node<'g, Leaf<Tail, V>>| leaf.is(parent, levels, shape);
            if let Some(leaf) = tree.leaves.confirm(guess, hash, guard, is_right) {
                found.add(name, leaf.values());
            }
        }
    }
}

/// Fills `levels`, and notes where each name's end.
#[inline(never)]
pub(super) fn split<'g, V>(
    tree: &Tree<V>,
    names: &[&'g TopicName],
    levels: &'g mut Levels<'g>,
    ends: &mut [usize; GROUP],
) -> &'g [Level<'g>] {
    let (mut appender, mut count) = (Appender::new(levels), LEAD);
    (0..LEAD).for_each(|_| appender.push(Level::PLUS));
    for (name, end) in names.iter().zip(ends) {
        tree.keys.for_each_level(
            name.as_str(),
            name.levels(),
            #[inline(always)]
            |level| {
                appender.push(level);
                count += 1;
            },
        );
        *end = count;
    }
    drop(appender);
    levels
}

#[cold]
#[inline(never)]
fn find_again<'g, V>(
    tree: &'g Tree<V>,
    parent: Node<'g, Branch>,
    level: &Level<'_>,
    guard: &'g Guard,
) -> Option<Node<'g, Branch>> {
    let hash = level::extend(parent.path_hash(), level.hash);
    tree.branches.find(hash, guard, |child| child.is_child(parent, level))
}

/// Adds a probe for each leaf that `parent` may have for these levels, with or without a `#`.
#[inline(always)]
fn gather<'g, V: Copy, const ENDS_IN_HASH: bool>(
    parent: Node<'g, Branch>,
    summary: &LeafSummary,
    levels: &'g [Level<'g>; 2],
    name: u8,
    probes: &mut Appender<'_, [Probe<'g, V>; 128]>,
) {
    let (path, level_hashes) = (parent.path_hash(), [levels[0].hash, levels[1].hash]);
    let mut offer = |pluses| {
        let shape = Shape::new(pluses, ENDS_IN_HASH);
        let hash = LeafHash::new(path, level_hashes, shape);
        let probe = Probe { parent, levels, hash: hash.whole, guess: None, shape, name };
        probes.push_if(summary.admits(hash, shape), probe);
    };
    offer([false, false]);
    offer([true, false]);
    offer([false, true]);
    offer([true, true]);
}

impl Borrowing for Levels<'static> {
    type For<'g> = Levels<'g>;

    #[inline(always)]
    fn empty(&mut self) {
        raw::recycle(self);
    }
}

impl<V: Copy> Borrowing for Search<'static, V> {
    type For<'g> = Search<'g, V>;

    #[inline(always)]
    fn empty(&mut self) {
        raw::recycle(&mut self.visits);
        raw::recycle(&mut self.probes);
    }
}
