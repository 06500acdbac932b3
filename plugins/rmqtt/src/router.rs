//! rmqtt's `Router` trait.

use std::cell::RefCell;
use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use async_trait::async_trait;
use rmqtt::context::ServerContext;
use rmqtt::router::{DefaultRouter, Router};
use rmqtt::types::{
    AllRelationsMap, HashMap, Id, NodeId, Route, SubRelation, SubRelationsMap, SubsSearchParams,
    SubsSearchResult, SubscriptionOptions, TopicName,
};
use rmqtt::utils::Counter;
use serde_json::{Value, json};
use thread_local::ThreadLocal;
use topicroute::{Limits, Message, Publisher, QoS, Recipient, SubscriptionQuery};

use crate::options;
use crate::subscribers::Subscribers;

pub(crate) struct Adapter {
    subscribers: Arc<Subscribers>,
    publishers: ThreadLocal<RefCell<Publisher<&'static str>>>,
    /// It stays empty, and answers what does not depend on the subscriptions.
    stock: DefaultRouter,
}

impl Adapter {
    pub(crate) fn new(context: ServerContext, subscribers: Arc<Subscribers>) -> Self {
        Self {
            subscribers,
            publishers: ThreadLocal::new(),
            stock: DefaultRouter::new(Some(context)),
        }
    }

    fn distinct_filters(&self, query: SubscriptionQuery<'_>, limit: usize) -> Vec<Route> {
        let mut seen = HashSet::new();
        let new = self.subscribers.list(query).filter(|found| seen.insert(found.topic.to_string()));
        new.take(limit).map(|found| Route { node_id: found.node_id, topic: found.topic }).collect()
    }
}

/// rmqtt reads the filter only of a group's copy.
fn relation(recipient: &Recipient<'_>, id: &Id) -> SubRelation {
    let granted = topicroute::SubscriptionOptions::new()
        .qos(recipient.qos)
        .retain_as_published(recipient.retain);
    let ids = Vec::from_iter(
        recipient.subscription_ids.iter().filter_map(|id| NonZeroU32::new(id.get())),
    );
    let name = recipient.group.and_then(|group| group.share_name());
    let filter = recipient.group.map(|group| group.filter().as_str().into()).unwrap_or_default();
    let group = name.map(|name| (name.into(), true, vec![id.client_id.clone()]));
    (
        filter,
        id.client_id.clone(),
        options::theirs(granted, name),
        Some(ids).filter(|ids| !ids.is_empty()),
        group,
    )
}

#[async_trait]
impl Router for Adapter {
    async fn add(&self, filter: &str, id: Id, options: SubscriptionOptions) -> rmqtt::Result<()> {
        self.subscribers.add(filter, id, &options)
    }

    async fn remove(&self, filter: &str, id: Id) -> rmqtt::Result<bool> {
        Ok(self.subscribers.remove(filter, &id))
    }

    async fn matches(&self, sender: Id, topic: &TopicName) -> rmqtt::Result<SubRelationsMap> {
        let topic = topicroute::TopicName::new_within(topic, Limits::PROTOCOL)?;
        // rmqtt applies the message's own QoS and RETAIN, so ask for the most that each subscriber allows.
        let message =
            Message::new(topic, "").sender(&sender.client_id).qos(QoS::ExactlyOnce).retain(true);
        let publisher = self.publishers.get_or(|| self.subscribers.router.publisher().into());
        let mut relations = SubRelationsMap::default();
        publisher.borrow_mut().route(message, |recipient, _| {
            if let Some(id) = self.subscribers.connections.get(&recipient.session) {
                relations.entry(id.node_id).or_default().push(relation(&recipient, &id));
            }
        })?;
        Ok(relations)
    }

    async fn is_online(&self, node: NodeId, client_id: &str) -> bool {
        self.stock.is_online(node, client_id).await
    }

    async fn gets(&self, limit: usize) -> Vec<Route> {
        self.distinct_filters(SubscriptionQuery::All, limit)
    }

    async fn get(&self, topic: &str) -> rmqtt::Result<Vec<Route>> {
        let topic = topicroute::TopicName::new_within(topic, Limits::PROTOCOL)?;
        Ok(self.distinct_filters(SubscriptionQuery::Matching(topic), usize::MAX))
    }

    async fn query_subscriptions(&self, search: &SubsSearchParams) -> Vec<SubsSearchResult> {
        self.subscribers.search(search)
    }

    async fn topics_tree(&self) -> usize {
        self.subscribers.router.stats().subscriptions
    }

    /// The router does not count different filters, so this is the same as `routes`.
    fn topics(&self) -> Counter {
        self.routes()
    }

    fn routes(&self) -> Counter {
        let counter = Counter::new();
        counter.sets(self.subscribers.router.stats().subscriptions as isize);
        counter
    }

    fn merge_topics(&self, counters: &HashMap<NodeId, Counter>) -> Counter {
        self.stock.merge_topics(counters)
    }

    fn merge_routes(&self, counters: &HashMap<NodeId, Counter>) -> Counter {
        self.stock.merge_routes(counters)
    }

    async fn list_topics(&self, limit: usize) -> Vec<String> {
        self.gets(limit).await.into_iter().map(|route| route.topic.to_string()).collect()
    }

    async fn list_relations(&self, limit: usize) -> Vec<Value> {
        let describe = |it: SubsSearchResult| json!({ "topic_filter": it.topic, "client_id": it.clientid, "node_id": it.node_id, "opts": it.opts.to_json() });
        self.subscribers.list(SubscriptionQuery::All).take(limit).map(describe).collect()
    }

    fn relations(&self) -> &AllRelationsMap {
        self.stock.relations()
    }
}
