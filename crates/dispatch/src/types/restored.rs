//! The saved messages that have been restored, so that copies which shared one share it again.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::envelope::{Envelope, WeakEnvelope};
use super::saved::SavedMessage;

/// A saved message, whose address this keeps from reuse, and what it became. Neither is kept alive.
type Pair<P> = (Weak<SavedMessage<P>>, WeakEnvelope<P>);

pub(crate) struct Restored<P> {
    by_address: BTreeMap<usize, Pair<P>>,
    /// How many there were after the last purge.
    after_purge: usize,
}

impl<P> Restored<P> {
    pub(crate) fn new() -> Self {
        Self { by_address: BTreeMap::new(), after_purge: 0 }
    }

    pub(crate) fn get(&self, saved: &Arc<SavedMessage<P>>) -> Option<Envelope<P>> {
        self.by_address.get(&Arc::as_ptr(saved).addr())?.1.upgrade()
    }

    pub(crate) fn insert(&mut self, saved: &Arc<SavedMessage<P>>, envelope: &Envelope<P>) {
        let pair = (Arc::downgrade(saved), envelope.downgrade());
        self.by_address.insert(Arc::as_ptr(saved).addr(), pair);
        if self.by_address.len() > 2 * self.after_purge {
            self.purge();
        }
    }

    /// For `maintain`: forgets some that are gone, so that a finished restore soon leaves nothing.
    pub(crate) fn forget_some(&mut self, most: usize) {
        for _ in 0..most {
            let Some(first) = self.by_address.first_entry().filter(|it| is_gone(it.get())) else {
                break;
            };
            first.remove();
        }
        self.after_purge = self.after_purge.min(self.by_address.len());
    }

    fn purge(&mut self) {
        self.by_address.retain(|_, pair| !is_gone(pair));
        self.after_purge = self.by_address.len();
    }
}

fn is_gone<P>((saved, envelope): &Pair<P>) -> bool {
    saved.strong_count() == 0 || envelope.is_dropped()
}
