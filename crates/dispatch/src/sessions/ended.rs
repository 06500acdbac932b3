//! What ended sessions leave for `maintain` to finish.

use std::collections::VecDeque;
use std::mem;

use crate::inbox::Leftovers;
use crate::types::identity::Identity;
use crate::types::sync::Mutex;

/// Beyond this many between two calls of `maintain`, losses are only counted.
const MOST_UNREPORTED: usize = 1024;

pub(crate) struct Ended<P> {
    /// Copies that have yet to be passed on or dropped. They still count against the budget.
    leftovers: Mutex<VecDeque<Leftovers<P>>>,
    /// Sessions, and how many copies each missed that the hook has not been told of.
    unreported: Mutex<Vec<(Identity, u64)>>,
}

impl<P> Ended<P> {
    pub(crate) fn new() -> Self {
        Self { leftovers: Mutex::default(), unreported: Mutex::default() }
    }

    pub(crate) fn add_leftovers(&self, leftovers: Leftovers<P>) {
        self.leftovers.lock().push_back(leftovers);
    }

    /// For those that were taken and not finished.
    pub(crate) fn return_leftovers(&self, leftovers: Leftovers<P>) {
        self.leftovers.lock().push_front(leftovers);
    }

    pub(crate) fn take_leftovers(&self) -> Option<Leftovers<P>> {
        let mut all = self.leftovers.lock();
        if all.len() * 4 < all.capacity() {
            all.shrink_to_fit();
        }
        all.pop_front()
    }

    pub(crate) fn add_unreported(&self, identity: &Identity, missed: u64) {
        let mut unreported = self.unreported.lock();
        if unreported.len() < MOST_UNREPORTED {
            unreported.push((identity.clone(), missed));
        }
    }

    pub(crate) fn take_unreported(&self) -> Vec<(Identity, u64)> {
        mem::take(&mut self.unreported.lock())
    }
}
