//! The published engines, each used in the quickest way that its API allows. Those with no lock of
//! their own sit behind an `RwLock`, as a broker would need.

use std::fmt::Display;

use mqtt_topic_engine::topic_matcher::{Len, TopicMatcherNode};
use mqtt_topic_engine::{CacheStrategy, TopicPath, TopicPatternPath};
use parking_lot::RwLock;
use topicroute_benches::engine::{Engine, Subscribers};
use zenoh_keyexpr::keyexpr;
use zenoh_keyexpr::keyexpr_tree::{
    IKeyExprTree, IKeyExprTreeMut, IKeyExprTreeNode, IKeyExprTreeNodeMut, KeBoxTree,
};

const VALID: &str = "the peer accepts the workload";

fn verdict<T>(parsed: Result<T, impl Display>) -> Result<(), String> {
    parsed.map(drop).map_err(|cause| cause.to_string())
}

#[derive(Default)]
pub(crate) struct Rmqtt(RwLock<rmqtt::trie::TopicTree<u64>>);

impl Engine for Rmqtt {
    fn check_filter(filter: &str) -> Result<(), String> {
        verdict(filter.parse::<rmqtt::topic::Topic>())
    }

    fn check_topic(topic: &str) -> Result<(), String> {
        Self::check_filter(topic)
    }

    fn subscribe(&mut self, filter: &str, subscriber: u64) {
        self.0.write().insert(&filter.parse().expect(VALID), subscriber);
    }

    fn unsubscribe(&mut self, filter: &str, subscriber: u64) {
        self.0.write().remove(&filter.parse().expect(VALID), &subscriber);
    }

    fn matches(&mut self, topic: &str, mut visit: impl FnMut(u64)) {
        let (tree, topic) = (self.0.read(), topic.parse().expect(VALID));
        for (_, subscribers) in tree.matches(&topic).iter() {
            subscribers.into_iter().for_each(|&subscriber| visit(subscriber));
        }
    }
}

#[derive(Default)]
struct Counted(Subscribers);

impl Len for Counted {
    fn len(&self) -> usize {
        self.0.0.len()
    }
}

#[derive(Default)]
pub(crate) struct TopicEngine(RwLock<TopicMatcherNode<Counted>>);

fn pattern(filter: &str) -> TopicPatternPath {
    TopicPatternPath::new_from_string(filter, CacheStrategy::NoCache).expect(VALID)
}

impl Engine for TopicEngine {
    fn check_filter(filter: &str) -> Result<(), String> {
        verdict(TopicPatternPath::new_from_string(filter, CacheStrategy::NoCache))
    }

    fn check_topic(topic: &str) -> Result<(), String> {
        verdict(TopicPath::new(topic))
    }

    fn subscribe(&mut self, filter: &str, subscriber: u64) {
        self.0.write().get_or_create_subscription_table(&pattern(filter)).0.add(subscriber);
    }

    fn unsubscribe(&mut self, filter: &str, subscriber: u64) {
        let remove = |subscribers: &mut Counted| subscribers.0.remove(subscriber);
        self.0.write().update_node(pattern(filter).slice(), remove).expect(VALID);
    }

    fn matches(&mut self, topic: &str, visit: impl FnMut(u64)) {
        let (tree, topic) = (self.0.read(), TopicPath::new(topic).expect(VALID));
        tree.find_by_path(&topic).into_iter().flat_map(|found| &found.0.0).copied().for_each(visit);
    }
}

#[derive(Default)]
pub(crate) struct Quill(quill::Registry<u64>);

impl Engine for Quill {
    fn check_filter(filter: &str) -> Result<(), String> {
        verdict(quill::Pattern::parse(filter))
    }

    fn check_topic(topic: &str) -> Result<(), String> {
        verdict(quill::Topic::parse(topic))
    }

    fn subscribe(&mut self, filter: &str, subscriber: u64) {
        self.0.subscribe(quill::Pattern::parse(filter).expect(VALID), subscriber);
    }

    fn unsubscribe(&mut self, filter: &str, subscriber: u64) {
        self.0.unsubscribe(&quill::Pattern::parse(filter).expect(VALID), &subscriber);
    }

    fn matches(&mut self, topic: &str, visit: impl FnMut(u64)) {
        self.0.matching(&quill::Topic::parse(topic).expect(VALID)).into_iter().for_each(visit);
    }
}

#[derive(Default)]
pub(crate) struct Zenoh(RwLock<KeBoxTree<Subscribers>>);

impl Engine for Zenoh {
    fn spell(filter: &str) -> String {
        filter.replace('+', "*").replace('#', "**")
    }

    fn check_filter(filter: &str) -> Result<(), String> {
        // Zenoh's own message ends with a path in its source, which is no use in a table.
        let rule =
            "a key expression has no empty level, `?` or bare `$`, and no `*` within a level";
        keyexpr::new(filter).map(drop).map_err(|_| rule.to_owned())
    }

    fn check_topic(topic: &str) -> Result<(), String> {
        Self::check_filter(topic)
    }

    fn subscribe(&mut self, filter: &str, subscriber: u64) {
        let mut tree = self.0.write();
        let node = tree.node_mut_or_create(keyexpr::new(filter).expect(VALID));
        match node.weight_mut() {
            Some(subscribers) => subscribers.add(subscriber),
            None => _ = node.insert_weight(Subscribers(vec![subscriber])),
        }
    }

    fn unsubscribe(&mut self, filter: &str, subscriber: u64) {
        let (mut tree, key) = (self.0.write(), keyexpr::new(filter).expect(VALID));
        let subscribers = tree.weight_at_mut(key).expect(VALID);
        subscribers.remove(subscriber);
        if subscribers.0.is_empty() {
            tree.remove(key);
        }
    }

    fn matches(&mut self, topic: &str, mut visit: impl FnMut(u64)) {
        let tree = self.0.read();
        for node in tree.intersecting_nodes(keyexpr::new(topic).expect(VALID)) {
            node.weight().into_iter().flat_map(|found| &found.0).for_each(|&found| visit(found));
        }
    }
}
