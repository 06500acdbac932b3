//! Table lookups that are made together, so that their cache misses overlap.
//!
//! At a million filters a match costs what its misses cost. So each step is a pass over all the
//! lookups: ask for the bucket, read it and ask for the node, and check the node.

use crate::raw::{Buffer, Node, Probe, Ref, Storage};

/// Says whether a node is the one that a lookup is for.
pub(crate) trait Check<P, T>: Copy {
    fn is(self, wanted: &T, node: Ref<'_, P>) -> bool;

    /// The same but quicker, though it says no to any node that has a long level.
    fn is_plainly(self, wanted: &T, node: Ref<'_, P>) -> bool;
}

/// A probe, and what it is for.
type Lookup<'g, P, T> = (Probe<'g, P>, T);

/// A node that is on its way from memory, and the lookup that it may answer.
type Guess<'s, 'g, P, T> = (Option<Ref<'g, P>>, &'s Lookup<'g, P, T>);

/// Room for `N` lookups.
pub(crate) struct Room<'s, 'g, P, T, const N: usize>(
    Storage<Lookup<'g, P, T>, N>,
    Storage<Guess<'s, 'g, P, T>, N>,
);

impl<'s, 'g, P, T: Copy, const N: usize> Room<'s, 'g, P, T, N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(Storage::new(), Storage::new())
    }

    #[inline(always)]
    pub(crate) fn lookups(&'s mut self) -> Lookups<'s, 'g, P, T, N> {
        Lookups { started: self.0.buffer(), guesses: &mut self.1 }
    }
}

pub(crate) struct Lookups<'s, 'g, P, T, const N: usize> {
    started: Buffer<'s, Lookup<'g, P, T>, N>,
    guesses: &'s mut Storage<Guess<'s, 'g, P, T>, N>,
}

impl<'s, 'g, P: Node, T: Copy, const N: usize> Lookups<'s, 'g, P, T, N> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.started.len()
    }

    #[inline(always)]
    pub(crate) fn start(&mut self, probe: Probe<'g, P>, wanted: T) {
        self.started.push((probe, wanted));
    }

    /// Reads the buckets, and leaves out the lookups that they show to have no node.
    #[inline(always)]
    pub(crate) fn guess(self) -> Guesses<'s, 'g, P, T> {
        Guesses(self.guesses.filter_map(
            self.started.into_slice(),
            #[inline(always)]
            |lookup| {
                let (may_exist, node) = lookup.0.guess();
                (may_exist, (node, lookup))
            },
        ))
    }
}

/// Lookups whose nodes are on their way.
pub(crate) struct Guesses<'s, 'g, P, T>(&'s [Guess<'s, 'g, P, T>]);

impl<'g, P: Node, T: Copy> Guesses<'_, 'g, P, T> {
    /// Gives `found` each lookup's node, in order.
    #[inline(always)]
    pub(crate) fn confirm(self, check: impl Check<P, T>, mut found: impl FnMut(&T, Ref<'g, P>)) {
        for &(guess, (probe, wanted)) in self.0 {
            if let Some(node) = confirm(guess, probe, wanted, check) {
                found(wanted, node);
            }
        }
    }
}

/// A lookup by itself.
#[inline(always)]
pub(crate) fn at_once<'g, P: Node, T: Copy>(
    probe: Probe<'g, P>,
    wanted: T,
    check: impl Check<P, T>,
) -> Option<Ref<'g, P>> {
    let (may_exist, guess) = probe.guess_alone();
    if may_exist { confirm(guess, &probe, &wanted, check) } else { None }
}

#[inline(always)]
fn confirm<'g, P: Node, T: Copy>(
    guess: Option<Ref<'g, P>>,
    probe: &Probe<'g, P>,
    wanted: &T,
    check: impl Check<P, T>,
) -> Option<Ref<'g, P>> {
    match guess {
        Some(node) if check.is_plainly(wanted, node) => guess,
        _ => search_again(*probe, *wanted, check),
    }
}

#[cold]
#[inline(never)]
fn search_again<'g, P: Node, T>(
    probe: Probe<'g, P>,
    wanted: T,
    check: impl Check<P, T>,
) -> Option<Ref<'g, P>> {
    probe.find(|node| check.is(&wanted, node))
}
