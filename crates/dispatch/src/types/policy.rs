//! The embedder's say in what is published, subscribed to and delivered.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf, TopicName};

use super::error::{PublishError, SubscribeError};
use super::identity::Identity;
use super::keys::SessionKey;
use super::message::{Header, Message, QoS};
use super::subscription::SubscriptionOptions;

/// Which names that start with `$` a client may publish to. The broker may publish to any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DollarPolicy {
    /// None.
    #[default]
    Refuse,
    /// All but `$SYS` and the names below it.
    AllowExceptSys,
    /// All.
    Allow,
}

/// What the [publish hook](crate::RouterBuilder::authorize_publish) decides on.
#[derive(Debug)]
#[non_exhaustive]
pub struct PublishRequest<'a, P = Bytes> {
    /// The [sender](Message::sender), if the message names one.
    pub sender: Option<&'a str>,
    /// The [principal](Message::principal), if the message names one.
    pub principal: Option<&'a str>,
    /// The name that it is published to.
    pub topic: &'a TopicName,
    /// What it carries.
    pub payload: &'a P,
    /// The published QoS.
    pub qos: QoS,
    /// The RETAIN flag.
    pub retain: bool,
}

/// What the [subscribe hook](crate::RouterBuilder::authorize_subscribe) decides on.
#[derive(Debug)]
#[non_exhaustive]
pub struct SubscribeRequest<'a> {
    /// Who subscribes, by their own account.
    pub client_id: &'a str,
    /// Who they are, by the broker's.
    pub principal: Option<&'a str>,
    /// Their session.
    pub session: SessionKey,
    /// The filter, with any `$share` wrapper. Check its [inner one](SubscriptionFilter::filter).
    pub filter: &'a SubscriptionFilter,
    /// The options asked for.
    pub options: SubscriptionOptions,
}

/// What the [delivery hook](crate::RouterBuilder::authorize_delivery) decides on.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeliveryRequest<'a, P = Bytes> {
    /// Who would receive the copy, by their own account.
    pub client_id: &'a str,
    /// Who they are, by the broker's.
    pub principal: Option<&'a str>,
    /// Their session.
    pub session: SessionKey,
    /// The message's topic.
    pub topic: &'a TopicName,
    /// Its payload.
    pub payload: &'a P,
    /// The group that it comes through, unless it is a plain copy.
    pub group: Option<&'a SubscriptionFilter>,
    /// Whether it is a retained message for a new subscription.
    pub is_replay: bool,
}

impl<'a, P> DeliveryRequest<'a, P> {
    /// For a copy that is no replay.
    #[inline]
    pub(crate) fn new(
        identity: &'a Identity,
        session: SessionKey,
        (topic, payload): (&'a TopicName, &'a P),
        group: Option<&'a SubscriptionFilter>,
    ) -> Self {
        let (client_id, principal) = identity.parts();
        Self { client_id, principal, session, topic, payload, group, is_replay: false }
    }
}

/// What [`Router::reauthorize`](crate::Router::reauthorize) took from one session.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Revoked {
    /// Whose session it is.
    pub identity: Identity,
    /// The subscriptions that were removed, by filter. MQTT has no way to tell the client.
    pub subscriptions: Vec<SubscriptionFilterBuf>,
    /// How many copies left its inbox.
    pub copies: usize,
}

type PublishHook<P> = dyn Fn(&PublishRequest<'_, P>) -> bool + Send + Sync;
type SubscribeHook = dyn Fn(&SubscribeRequest<'_>) -> bool + Send + Sync;
pub(crate) type DeliveryHook<P> = dyn Fn(&DeliveryRequest<'_, P>) -> bool + Send + Sync;

pub(crate) struct Policy<P> {
    pub(crate) dollar: DollarPolicy,
    pub(crate) publish: Option<Box<PublishHook<P>>>,
    pub(crate) subscribe: Option<Box<SubscribeHook>>,
    pub(crate) delivery: Option<Box<DeliveryHook<P>>>,
    pub(crate) exempt: Option<Box<SubscribeHook>>,
    /// Goes round with each change of everybody's rights, and is odd. An exemption holds under one value.
    edition: AtomicU8,
}

impl<P> Policy<P> {
    pub(crate) fn new() -> Self {
        Self {
            dollar: DollarPolicy::Refuse,
            publish: None,
            subscribe: None,
            delivery: None,
            exempt: None,
            edition: 1.into(),
        }
    }

    #[inline]
    pub(crate) fn edition(&self) -> u8 {
        self.edition.load(SeqCst)
    }

    pub(crate) fn end_exemptions(&self) {
        self.edition.fetch_add(2, SeqCst);
    }

    #[inline]
    pub(crate) fn admit_message(&self, message: &Message<'_, P>) -> Result<(), PublishError> {
        let (Header { topic, sender, principal, qos, retain, is_brokers, .. }, payload) =
            (message.header, &message.payload);
        if is_brokers {
            return Ok(());
        }
        if topic.starts_with_dollar() && self.reserves(topic) {
            return Err(PublishError::ReservedTopic);
        }
        let request = || PublishRequest { sender, principal, topic, payload, qos, retain };
        match &self.publish {
            Some(allows) if !allows(&request()) => Err(PublishError::NotAuthorized),
            _ => Ok(()),
        }
    }

    pub(crate) fn admit_subscription(
        &self,
        request: &SubscribeRequest<'_>,
    ) -> Result<(), SubscribeError> {
        if request.options.no_local && request.filter.share_name().is_some() {
            return Err(SubscribeError::NoLocalOnShared);
        }
        let is_allowed = self.subscribe.as_ref().is_none_or(|allows| allows(request));
        if is_allowed { Ok(()) } else { Err(SubscribeError::NotAuthorized) }
    }

    fn reserves(&self, topic: &TopicName) -> bool {
        match self.dollar {
            DollarPolicy::Refuse => true,
            DollarPolicy::AllowExceptSys => topic.levels().next() == Some("$SYS"),
            DollarPolicy::Allow => false,
        }
    }
}
