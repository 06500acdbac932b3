//! Tests that reach inside the crate, to make hashes collide or to run under loom.

#[cfg(not(topicroute_loom))]
mod model;
#[cfg(topicroute_loom)]
mod races;
#[cfg(not(topicroute_loom))]
mod threads;

use std::hash::{Hash, Hasher};

use topicroute_topic::{TopicFilter, TopicName};

/// A value with options: `id` says which subscription it is, and `version` is replaced.
#[derive(Clone, Copy, Debug)]
struct Sub {
    id: u32,
    version: u32,
}

impl PartialEq for Sub {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Sub {}

impl Hash for Sub {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

fn sub(id: u32) -> Sub {
    Sub { id, version: 0 }
}

fn filter(text: &str) -> &TopicFilter {
    TopicFilter::new(text).unwrap()
}

fn name(text: &str) -> &TopicName {
    TopicName::new(text).unwrap()
}
