//! Finds the leaves that match a group of names.
//!
//! At a million filters a match costs what its cache misses cost. So each lookup takes three
//! passes over all the live paths: ask for the bucket, read it and ask for the node, and check the
//! node. The misses of a wide match, or of a batch, then overlap.

use smallvec::SmallVec;
use topicroute_topic::TopicName;

use crate::level::{self, LeafHash, Level};
use crate::raw::{Appender, Borrowing, Branch, Leaf, LeafSummary, Node, Reusable, Tail, Values};
use crate::shape::Shape;
use crate::sync::Guard;
use crate::tree::literal::{self, Literal};
use crate::tree::{LEAF_LEVELS, Tree};

/// The most names in one walk: enough to keep the memory system busy.
pub(crate) const GROUP: usize = 16;

/// A buffer that one unusually wide walk has grown past this is freed, not kept.
const KEPT_BYTES: usize = 128 << 10;

/// Ends a name's list of hits.
const NO_HIT: u32 = u32::MAX;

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

/// A name that may be a literal filter's text.
#[derive(Clone, Copy)]
struct Lookup<'g, V> {
    text: &'g [u8],
    hash: u64,
    guess: Option<Node<'g, Leaf<Literal, V>>>,
    name: u8,
}

#[derive(Clone, Copy)]
struct Hit<'g, V> {
    values: Values<'g, V>,
    /// The name's next hit.
    next: u32,
}

/// What the walk through the tree has yet to do.
pub(crate) struct Queues<'g, V> {
    visits: SmallVec<[Visit<'g>; 64]>,
    probes: SmallVec<[Probe<'g, V>; 128]>,
}

/// What each name of a group has matched.
pub(crate) struct Hits<'g, V> {
    hits: SmallVec<[Hit<'g, V>; 128]>,
    firsts: [u32; GROUP],
}

/// Levels ahead of the first name's, to stand in for padding and for the level that led to an anchor.
const LEAD: usize = LEAF_LEVELS + 1;

/// The levels of each name, after the lead.
type Levels<'g> = SmallVec<[Level<'g>; 24]>;

/// Scratch space. It starts on the stack, and keeps what it grows to for the next walk.
pub(crate) struct Walk<V: Copy + 'static> {
    levels: Reusable<Levels<'static>>,
    queues: Reusable<Queues<'static, V>>,
    hits: Reusable<Hits<'static, V>>,
}

impl<V: Copy> Walk<V> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            levels: Reusable::new(SmallVec::new()),
            queues: Reusable::new(Queues { visits: SmallVec::new(), probes: SmallVec::new() }),
            hits: Reusable::new(Hits { hits: SmallVec::new(), firsts: [NO_HIT; GROUP] }),
        }
    }

    /// Matches up to [`GROUP`] names.
    #[inline]
    pub(crate) fn run<'g>(
        &'g mut self,
        tree: &'g Tree<V>,
        names: &[&'g TopicName],
        guard: &'g Guard,
    ) -> &'g Hits<'g, V> {
        let hits = self.hits.lend();
        let mut found =
            Found { count: 0, hits: Appender::new(&mut hits.hits), firsts: &mut hits.firsts };
        let literals = &tree.literals;

        let mut lookups = SmallVec::<[Lookup<'g, V>; GROUP]>::new();
        for (name, text) in (0..).zip(names.iter().map(|name| name.as_str().as_bytes())) {
            if literals.may_have(text) {
                let hash = tree.keys.hash_text(text);
                literals.leaves.prefetch(hash, guard);
                lookups.push(Lookup { text, hash, guess: None, name });
            }
        }
        let queues = (!tree.is_bare(guard)).then(|| {
            let (levels, queues) = (self.levels.lend(), self.queues.lend());
            queues.search(tree, names, levels, guard);
            queues
        });
        for lookup in &mut lookups {
            lookup.guess = literals.leaves.guess(lookup.hash, guard);
        }
        if let Some(queues) = queues {
            queues.resolve_probes(tree, &mut found, guard);
        }
        for &Lookup { text, hash, guess, name } in &lookups {
            if let Some(leaf) = literals.leaves.confirm(guess, hash, guard, literal::has(text)) {
                found.add(name, leaf.values());
            }
        }
        drop(found);
        hits
    }
}

struct Found<'a, 'g, V: Copy> {
    hits: Appender<'a, [Hit<'g, V>; 128]>,
    firsts: &'a mut [u32; GROUP],
    count: u32,
}

impl<'g, V: Copy> Found<'_, 'g, V> {
    #[inline(always)]
    fn add(&mut self, name: u8, values: Values<'g, V>) {
        let next = std::mem::replace(&mut self.firsts[usize::from(name) % GROUP], self.count);
        self.hits.push(Hit { values, next });
        self.count += 1;
    }
}

impl<'g, V: Copy> Hits<'g, V> {
    /// The leaves that match the name at this index.
    #[inline(always)]
    pub(crate) fn leaves(&self, name: usize) -> impl Iterator<Item = Values<'g, V>> {
        let (hits, mut next) = (&self.hits[..], self.firsts[name]);
        std::iter::from_fn(move || {
            let hit = hits.get(next as usize)?;
            next = hit.next;
            Some(hit.values)
        })
    }

    #[inline(always)]
    pub(crate) fn values(&self, name: usize) -> impl Iterator<Item = V> {
        self.leaves(name).flat_map(Values::iter)
    }
}

impl<'g, V: Copy> Queues<'g, V> {
    /// Goes down the branches, a level of every name at a time, and gathers the probes.
    #[inline(never)]
    fn search(
        &mut self,
        tree: &'g Tree<V>,
        names: &[&'g TopicName],
        levels: &'g mut Levels<'g>,
        guard: &'g Guard,
    ) {
        let mut ends = [0; GROUP];
        let levels = split(tree, names, levels, &mut ends);
        let (mut visits, mut start) = (Appender::new(&mut self.visits), LEAD);
        for ((name, topic), &end) in (0..).zip(names).zip(&ends) {
            // Padding is all `+`, so the levels that stand in for it are never compared.
            for padding in 0..=LEAF_LEVELS {
                let branch = tree.anchor(topic.starts_with_dollar(), padding, guard);
                if branch.has_children() {
                    let levels = &levels[start - padding - 1..end];
                    visits.push(Visit { branch, guessed_from: None, levels, name });
                }
            }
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
                    tree.branches.prefetch(level::extend(hash, next_two[1].hash), guard);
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
        self.probes.iter().for_each(|probe| tree.leaves.prefetch(probe.hash, guard));
    }

    #[inline(always)]
    fn resolve_probes(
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
fn split<'g, V>(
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

#[inline(always)]
fn empty<A: smallvec::Array>(buffer: &mut SmallVec<A>) {
    buffer.clear();
    if buffer.capacity() > KEPT_BYTES / size_of::<A::Item>() {
        buffer.shrink_to_fit();
    }
}

impl Borrowing for Levels<'static> {
    type For<'g> = Levels<'g>;

    #[inline(always)]
    fn empty(&mut self) {
        empty(self);
    }
}

impl<V: Copy> Borrowing for Queues<'static, V> {
    type For<'g> = Queues<'g, V>;

    #[inline(always)]
    fn empty(&mut self) {
        empty(&mut self.visits);
        empty(&mut self.probes);
    }
}

impl<V: Copy> Borrowing for Hits<'static, V> {
    type For<'g> = Hits<'g, V>;

    #[inline(always)]
    fn empty(&mut self) {
        empty(&mut self.hits);
        self.firsts = [NO_HIT; GROUP];
    }
}
