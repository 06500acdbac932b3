//! A place in the order of retained topics.

use topicroute_topic::{TopicFilter, TopicFilterBuf, TopicName, TopicNameBuf};

/// How far a reading of the retained topics has come. It holds no lock and no part of the store.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    pub(crate) filter: Option<TopicFilterBuf>,
    /// The last name that it has passed, matching or not.
    pub(crate) last: Option<TopicNameBuf>,
    is_finished: bool,
}

impl Cursor {
    /// Before the first name that `filter` matches.
    pub(crate) fn new(filter: &TopicFilter) -> Self {
        Self { filter: Some(filter.to_owned()), ..Self::all() }
    }

    /// Before the first of all names, `$` names included.
    pub(crate) fn all() -> Self {
        Self { filter: None, last: None, is_finished: false }
    }

    /// Goes on from the name that another cursor passed last.
    #[must_use]
    pub(crate) fn after(mut self, last: Option<&TopicName>) -> Self {
        self.last = last.map(ToOwned::to_owned);
        self
    }

    /// Whether it has found that no match is left.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub(crate) fn finish(&mut self) {
        self.is_finished = true;
    }
}
