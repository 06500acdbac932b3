//! The trie that anyone would write first: nested hash maps, and no allocation in a match.

use ahash::AHashMap;
use parking_lot::RwLock;
use topicroute_loadgen::Workload;

use crate::engine::{Digest, Engine, Subscribers};

#[derive(Default)]
pub struct Textbook(RwLock<Node>);

#[derive(Default)]
struct Node {
    children: AHashMap<Box<str>, Node>,
    plus: Option<Box<Node>>,
    ending_here: Subscribers,
    ending_in_hash: Subscribers,
}

/// The first level, and the text after it if there is any.
fn split(text: &str) -> (&str, Option<&str>) {
    text.split_once('/').map_or((text, None), |(level, rest)| (level, Some(rest)))
}

impl Node {
    fn insert(&mut self, filter: Option<&str>, subscriber: u64) {
        match filter.map(split) {
            None => self.ending_here.add(subscriber),
            Some(("#", _)) => self.ending_in_hash.add(subscriber),
            Some(("+", rest)) => self.plus.get_or_insert_default().insert(rest, subscriber),
            Some((level, rest)) => match self.children.get_mut(level) {
                Some(child) => child.insert(rest, subscriber),
                None => self.children.entry(level.into()).or_default().insert(rest, subscriber),
            },
        }
    }

    /// Says whether the node is now empty.
    fn remove(&mut self, filter: Option<&str>, subscriber: u64) -> bool {
        match filter.map(split) {
            None => self.ending_here.remove(subscriber),
            Some(("#", _)) => self.ending_in_hash.remove(subscriber),
            Some(("+", rest)) => _ = self.plus.take_if(|plus| plus.remove(rest, subscriber)),
            Some((level, rest)) => {
                if self.children.get_mut(level).is_some_and(|child| child.remove(rest, subscriber))
                {
                    self.children.remove(level);
                }
            }
        }
        let has_subscribers = !self.ending_here.0.is_empty() || !self.ending_in_hash.0.is_empty();
        !has_subscribers && self.plus.is_none() && self.children.is_empty()
    }

    fn visit(&self, topic: Option<&str>, allows_wildcard: bool, visit: &mut impl FnMut(u64)) {
        if allows_wildcard {
            self.ending_in_hash.0.iter().for_each(|&subscriber| visit(subscriber));
        }
        let Some((level, rest)) = topic.map(split) else {
            return self.ending_here.0.iter().for_each(|&subscriber| visit(subscriber));
        };
        let plus = self.plus.as_deref().filter(|_| allows_wildcard);
        for child in self.children.get(level).into_iter().chain(plus) {
            child.visit(rest, true, visit);
        }
    }
}

impl Engine for Textbook {
    fn subscribe(&mut self, filter: &str, subscriber: u64) {
        self.0.write().insert(Some(filter), subscriber);
    }

    fn unsubscribe(&mut self, filter: &str, subscriber: u64) {
        self.0.write().remove(Some(filter), subscriber);
    }

    fn matches(&mut self, topic: &str, mut visit: impl FnMut(u64)) {
        self.0.read().visit(Some(topic), !topic.starts_with('$'), &mut visit);
    }
}

/// Asks a textbook trie, a million subscriptions at a time to bound its memory.
pub fn expected(workload: &Workload, topics: &[&str]) -> Digest {
    let (mut digest, mut subscriptions) = (Digest::default(), workload.subscriptions().peekable());
    while subscriptions.peek().is_some() {
        let mut textbook = Textbook::default();
        for (subscriber, text) in subscriptions.by_ref().take(1 << 20) {
            textbook.subscribe(text, subscriber as u64);
        }
        textbook.matches_each(topics, |topic, found| digest.add(topic, found));
    }
    digest
}
