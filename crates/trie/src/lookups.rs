//! Table lookups that are made together, so that their cache misses overlap.
//!
//! At a million filters a match costs what its misses cost. So each step is a pass over all the
//! lookups: ask for the bucket, read it and ask for the node, and check the node.

use crate::raw::{Buffer, Node, Probe, Ref};

struct Lookup<'g, P, T> {
    probe: Probe<'g, P>,
    guess: Option<Ref<'g, P>>,
    wanted: T,
}

impl<P, T: Copy> Clone for Lookup<'_, P, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P, T: Copy> Copy for Lookup<'_, P, T> {}

/// Up to `N` lookups, each with a `T` that says what it is for.
pub(crate) struct Lookups<'g, P, T: Copy, const N: usize>(Buffer<Lookup<'g, P, T>, N>);

impl<'g, P: Node, T: Copy, const N: usize> Lookups<'g, P, T, N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(Buffer::new())
    }

    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        self.0.room()
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, probe: Probe<'g, P>, wanted: T) {
        self.0.push(Lookup { probe, guess: None, wanted });
    }

    /// Reads the buckets, and drops the lookups that they answer.
    #[inline(always)]
    pub(crate) fn guess(&mut self) {
        let (lookups, mut kept) = (&mut self.0[..], 0);
        for index in 0..lookups.len() {
            let guess = lookups[index].probe.guess();
            lookups[kept] = Lookup { guess, ..lookups[index] };
            kept += usize::from(guess.is_some());
        }
        self.0.truncate(kept);
    }

    /// After [`guess`](Self::guess): gives `found` each lookup's node, in order, and ends them all.
    #[inline(always)]
    pub(crate) fn confirm(
        &mut self,
        is_right: impl Fn(T, Ref<'g, P>) -> bool,
        mut found: impl FnMut(T, Ref<'g, P>),
    ) {
        for &Lookup { probe, guess, wanted } in self.0.iter() {
            if let Some(node) = probe.confirm(
                guess,
                #[inline(always)]
                |node| is_right(wanted, node),
            ) {
                found(wanted, node);
            }
        }
        self.0.truncate(0);
    }
}
