//! Matching names against the tree, a stride of every name at a time.

use smallvec::SmallVec;
use triomphe::Arc;

use super::branch::{Branch, BranchRef};
use super::summary::{self, Kind, Mark, STRIDE, child_hash};
use super::{Tree, TreeLeaf};
use crate::bits::bits;
use crate::key::NO_LEVELS;
use crate::lookups::{Check, Lookups, Room};
use crate::raw::{Levels, Node, Ref, Storage, Table, Values, are_equal};
use crate::selection::Selection;
use crate::shape::Shape;
use crate::shapes::Search;
use crate::sync::Guard;

/// The most lookups of each kind that are under way at once.
const ROUND: usize = if cfg!(topicroute_loom) { 16 } else { 96 };

/// The most leaves of a branch that one name can match: seven with `#`, and four others.
const MOST_CHILDREN: usize = 11;

/// The branches that the names have reached at one depth, each with its name's index.
type Frontier<'g> = SmallVec<[(BranchRef<'g>, usize); if cfg!(topicroute_loom) { 4 } else { 256 }]>;

/// What all the visits of one name at one depth share.
#[derive(Clone, Copy)]
struct Stride<'n> {
    /// The name's levels from that depth on. There is one at least.
    levels: Levels<'n>,
    /// For each choice of literal levels among the next two, their text and the sum of their hashes.
    texts: [&'n [u8]; 4],
    sums: [u32; 4],
    /// The marks that children of the first three kinds must have to match.
    marks: [u64; 3],
    /// The name's place in its batch.
    name: usize,
}

impl<'n> Stride<'n> {
    #[inline(always)]
    fn new(names: &[Levels<'n>], name: usize, depth: usize) -> Self {
        let levels = names[name].skip(depth);
        let is_hidden = depth == 0 && levels.starts_with_dollar();
        let past = levels.len().min(STRIDE);
        let sums = [0, levels.hash(0, 1), levels.hash(1, past), levels.hash(0, past)];
        let both = levels.text(0, past);
        let (first, rest) = both.split_at(levels.get(0).len());
        let texts = [NO_LEVELS, first, rest.get(1..).unwrap_or(rest), both];
        let all = summary::marks(sums) & if is_hidden { Mark::LITERAL_FIRST } else { u64::MAX };
        let marks = match levels.len() {
            1 => [0, all & !Mark::TWO_LEVELS, all & Mark::ONE_LEVEL],
            2 => [0, all, all & Mark::TWO_LEVELS],
            _ => [all, all, 0],
        };
        Self { levels, texts, sums, marks, name }
    }
}

/// A child that its parent's summary admits.
#[derive(Clone, Copy)]
struct Child<'n, 'g> {
    parent: BranchRef<'g>,
    stride: &'n Stride<'n>,
    shape: Shape,
}

impl Child<'_, '_> {
    #[inline(always)]
    fn selection(&self) -> Selection<'_> {
        Selection { levels: self.stride.levels, literals: self.shape.literals() }
    }

    #[inline(always)]
    fn spells(&self, text: &[u8]) -> bool {
        match self.stride.texts.get(self.shape.literals() as usize) {
            Some(&own) => are_equal(own, text),
            None => self.selection().spells(text),
        }
    }
}

#[derive(Clone, Copy)]
struct IsChild;

impl Check<Arc<Branch>, Child<'_, '_>> for IsChild {
    fn is(self, child: &Child<'_, '_>, branch: BranchRef<'_>) -> bool {
        branch.hangs_from(child.parent, child.shape) && branch.key.as_key().is(child.selection())
    }

    #[inline(always)]
    fn is_plainly(self, child: &Child<'_, '_>, branch: BranchRef<'_>) -> bool {
        branch.hangs_from(child.parent, child.shape)
            && are_equal(
                child.stride.texts[child.shape.literals() as usize % 4],
                branch.key.as_key().text,
            )
    }
}

impl<V> Check<TreeLeaf<V>, Child<'_, '_>> for IsChild {
    fn is(self, child: &Child<'_, '_>, leaf: Ref<'_, TreeLeaf<V>>) -> bool {
        leaf.hangs_from(child.parent, child.shape) && leaf.key().is(child.selection())
    }

    #[inline(always)]
    fn is_plainly(self, child: &Child<'_, '_>, leaf: Ref<'_, TreeLeaf<V>>) -> bool {
        leaf.hangs_from(child.parent, child.shape) && child.spells(leaf.text())
    }
}

impl<V: Copy> Tree<V> {
    /// Gives `found` each matching filter's values and its name's index, for up to `NAMES` names.
    #[inline(never)]
    pub(crate) fn walk<'g, const NAMES: usize>(
        &'g self,
        Search { generation, guard, .. }: Search<'g>,
        names: &[Levels<'_>],
        found: &mut impl FnMut(usize, Values<'g, V>),
    ) {
        let (mut frontier, mut next) = (&mut Frontier::new(), &mut Frontier::new());
        (0..names.len()).for_each(|name| frontier.push((Ref::new(&self.root), name)));
        let mut depth = 0;
        while !frontier.is_empty() {
            // The frontier is in order of name, and so are these.
            let mut strides = Storage::<_, NAMES>::new();
            let mut strides = strides.buffer();
            for visits in frontier.chunk_by(|one, other| NAMES == 1 || one.1 == other.1) {
                strides.push(Stride::new(names, visits[0].1, depth));
            }
            let (mut waiting, mut strides) = (&frontier[..], &strides[..]);
            while !waiting.is_empty() {
                let (mut branches, mut leaves) = (Room::new(), Room::new());
                let (mut branches, mut leaves) = (branches.lookups(), leaves.lookups());
                while branches.len().max(leaves.len()) + MOST_CHILDREN <= ROUND
                    && let Some(&(parent, name)) = waiting.split_off_first()
                {
                    strides = &strides[usize::from(NAMES > 1 && strides[0].name != name)..];
                    let visit = Child { parent, stride: &strides[0], shape: parent.tail };
                    visit.start_each(Kind::Branch, &self.branches, guard, &mut branches);
                    visit.start_each(Kind::WithHash, &self.leaves, guard, &mut leaves);
                    visit.start_each(Kind::WithoutHash, &self.leaves, guard, &mut leaves);
                    visit.start_tail(&self.leaves, guard, &mut leaves);
                }
                let (branches, leaves) = (branches.guess(), leaves.guess());
                branches.confirm(
                    IsChild,
                    #[inline(always)]
                    |child, branch| next.push((branch, child.stride.name)),
                );
                leaves.confirm(
                    IsChild,
                    #[inline(always)]
                    |child, leaf| {
                        if leaf.place().generation <= generation {
                            found(child.stride.name, leaf.values());
                        }
                    },
                );
            }
            frontier.clear();
            (frontier, next, depth) = (next, frontier, depth + STRIDE);
        }
    }
}

impl<'n, 'g> Child<'n, 'g> {
    /// Starts a lookup for each shape of this kind that the parent may have for the name.
    #[inline(always)]
    fn start_each<P: Node>(
        self,
        kind: Kind,
        table: &'g Table<P>,
        guard: &'g Guard,
        lookups: &mut Lookups<'_, 'g, P, Self, ROUND>,
    ) {
        let forms = if kind == Kind::WithHash {
            &const { summary::forms(true) }
        } else {
            &const { summary::forms(false) }
        };
        for bit in bits(self.parent.summary(kind) & self.stride.marks[kind as usize]) {
            let (shape, hash) = forms[bit / 8];
            let sum = self.stride.sums[shape.literals() as usize % 4];
            let hash = hash.wrapping_add(sum).wrapping_add(self.parent.hash());
            lookups.start(table.probe(hash, guard), Self { shape, ..self });
        }
    }

    #[inline(always)]
    fn start_tail<P: Node>(
        self,
        table: &'g Table<P>,
        guard: &'g Guard,
        lookups: &mut Lookups<'_, 'g, P, Self, ROUND>,
    ) {
        let summary = self.parent.summary(Kind::Tail);
        if (summary != 0) & self.shape.fits(self.stride.levels.len()) {
            let sum = self.selection().hash();
            if summary & Mark::new(Kind::Tail, self.shape, sum).bit() != 0 {
                lookups.start(
                    table.probe(child_hash(self.parent.hash(), self.shape, sum), guard),
                    self,
                );
            }
        }
    }
}
