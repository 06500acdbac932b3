//! Matching names against the tree, in rounds whose cache misses overlap.

use smallvec::SmallVec;

use super::Tree;
use super::branch::BranchRef;
use super::step::{Mark, STRIDE, Step, Then, node_hash};
use crate::key::Selection;
use crate::lookups::Lookups;
use crate::raw::{Buffer, Ref, Values};
use crate::split::Split;
use crate::sync::Guard;

/// The most lookups of each kind in one round.
const ROUND: usize = if cfg!(topicroute_loom) { 16 } else { 96 };

/// The most leaves that one branch can have for one name: seven with `#`, and four without.
const MOST_LEAVES: usize = 11;

/// A branch that a name has reached, with at least one level left.
#[derive(Clone, Copy)]
struct Visit<'g> {
    branch: BranchRef<'g>,
    /// The sum of the hashes of the literal levels on the way.
    path: u32,
    depth: u16,
    name: u8,
}

/// A child that its parent's summary admits.
#[derive(Clone, Copy)]
struct Child<'g> {
    parent: BranchRef<'g>,
    hash: u32,
    /// Of the parent.
    depth: u16,
    name: u8,
    step: Step,
}

type Children<'g> = Buffer<Child<'g>, ROUND>;

impl<V: Copy> Tree<V> {
    /// Gives `found` each matching filter's values and its name's index. Every level of up to 256
    /// names must be hashed. Filters that were added after `generation` are left out.
    #[inline(never)]
    pub(crate) fn walk<'g>(
        &'g self,
        names: &[&[u8]],
        splits: &[Split],
        generation: u64,
        guard: &'g Guard,
        found: &mut impl FnMut(usize, Values<'g, V>),
    ) {
        // Taking the newest visits first keeps this as short as the tree is deep, however wide.
        let mut visits =
            SmallVec::<[Visit<'g>; if cfg!(topicroute_loom) { 4 } else { 512 }]>::new();
        let root = Ref::new(&self.root);
        (0..names.len()).for_each(|name| {
            visits.push(Visit { branch: root, path: 0, depth: 0, name: name as u8 })
        });
        let levels = |child: Child<'_>| Selection {
            text: names[usize::from(child.name)],
            levels: &splits[usize::from(child.name)].levels()[child.depth.into()..],
            chosen: child.step.literals(),
        };
        let (mut branches, mut leaves) =
            (Lookups::<_, _, ROUND>::new(), Lookups::<_, _, ROUND>::new());
        let (mut next_branches, mut next_leaves) = (Children::new(), Children::new());

        while !visits.is_empty() {
            while next_branches.room().min(next_leaves.room()) >= MOST_LEAVES
                && let Some(visit) = visits.pop()
            {
                let name = usize::from(visit.name);
                visit.list_children(
                    names[name],
                    &splits[name],
                    &mut next_branches,
                    &mut next_leaves,
                );
            }
            next_branches
                .iter()
                .for_each(|&it| branches.add(self.branches.probe(it.hash, guard), it));
            next_leaves.iter().for_each(|&it| leaves.add(self.leaves.probe(it.hash, guard), it));
            next_branches.truncate(0);
            next_leaves.truncate(0);

            branches.guess();
            leaves.guess();
            branches.confirm(
                #[inline(always)]
                |child, branch| branch.is(child.parent, child.step, levels(child)),
                #[inline(always)]
                |Child { hash, depth, name, .. }, branch| {
                    let depth = depth + STRIDE as u16;
                    let path = hash.wrapping_sub(node_hash(0, depth.into(), Then::More));
                    visits.push(Visit { branch, path, depth, name });
                },
            );
            leaves.confirm(
                #[inline(always)]
                |child, leaf| leaf.is(child.parent, child.step, levels(child)),
                #[inline(always)]
                |child, leaf| {
                    if leaf.place().generation <= generation {
                        found(child.name.into(), leaf.values());
                    }
                },
            );
        }
    }
}

impl<'g> Visit<'g> {
    #[inline(always)]
    fn list_children(
        self,
        name: &[u8],
        split: &Split,
        branches: &mut Children<'g>,
        leaves: &mut Children<'g>,
    ) {
        let left = &split.levels()[self.depth.into()..];
        let (first, second) = (left[0].hash, left.get(1).map_or(0, |level| level.hash));
        // The path's sum for each choice of literal levels.
        let paths =
            [0, first, second, first.wrapping_add(second)].map(|sum| sum.wrapping_add(self.path));
        let is_hidden = self.depth == 0 && name.starts_with(b"$");
        let visible = if is_hidden { Mark::LITERAL_FIRST } else { u64::MAX };
        let (Self { branch: parent, depth, name, .. }, summary) =
            (self, |then| self.branch.summary(then) & visible);

        let offer = |children: &mut Children<'g>, summary: u64, length: usize, then: Then| {
            for (literals, &path) in (0..).zip(&paths[..1 << length]) {
                let step = Step::new(length, literals, then);
                let hash = node_hash(path, usize::from(depth) + length, then);
                let is_admitted = summary & step.mark(hash).bit() != 0;
                children.push_if(is_admitted, Child { parent, hash, depth, name, step });
            }
        };
        let with_hash = summary(Then::Hash);
        if with_hash != 0 {
            offer(leaves, with_hash, 0, Then::Hash);
            offer(leaves, with_hash, 1, Then::Hash);
            if left.len() >= 2 {
                offer(leaves, with_hash, 2, Then::Hash);
            }
        }
        match left.len() {
            1 => offer(leaves, summary(Then::End), 1, Then::End),
            2 => offer(leaves, summary(Then::End), 2, Then::End),
            _ => offer(branches, summary(Then::More), STRIDE, Then::More),
        }
    }
}
