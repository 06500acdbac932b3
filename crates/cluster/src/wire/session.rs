//! A session on its way to another node.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use topicroute::{
    Limits, Portable, QoS, Receipt, RetainHandling, SavedCopy, SavedMessage, SavedReplay,
    SavedSession, SubscriptionFilter, SubscriptionFilterBuf, SubscriptionId, SubscriptionOptions,
    TopicName, TopicNameBuf,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct PackedSession {
    client_id: String,
    principal: Option<String>,
    subscriptions: Vec<Subscription>,
    copies: Vec<Copy>,
    /// Each one's filter, the last name that it has passed, and the copies ahead of it.
    replays: Vec<(String, Option<String>, usize)>,
    next_receipt: u64,
    time_left: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
struct Subscription {
    filter: String,
    qos: u8,
    id: u32,
    no_local: bool,
    retain_as_published: bool,
    retain_handling: u8,
}

#[derive(Serialize, Deserialize)]
struct Copy {
    topic: String,
    payload: Bytes,
    /// The QoS and the RETAIN flag as published, and as delivered.
    published: (u8, bool),
    delivered: (u8, bool),
    time_left: Option<Duration>,
    subscription_ids: Vec<u32>,
    group: Option<String>,
    receipt: Option<u64>,
}

pub(crate) fn filter(text: &str) -> Option<SubscriptionFilterBuf> {
    SubscriptionFilter::new_within(text, Limits::PROTOCOL).ok().map(ToOwned::to_owned)
}

fn name(text: &str) -> Option<TopicNameBuf> {
    TopicName::new_within(text, Limits::PROTOCOL).ok().map(ToOwned::to_owned)
}

/// `None` if there is a value and it is not valid.
fn optional<T, U>(value: Option<T>, check: impl FnOnce(T) -> Option<U>) -> Option<Option<U>> {
    value.map_or(Some(None), |value| check(value).map(Some))
}

impl PackedSession {
    pub(crate) fn new<P: Portable>(saved: SavedSession<P>) -> Self {
        let subscription =
            |(filter, options): (SubscriptionFilterBuf, SubscriptionOptions)| Subscription {
                filter: filter.into(),
                qos: options.qos as u8,
                id: options.id.map_or(0, SubscriptionId::get),
                no_local: options.no_local,
                retain_as_published: options.retain_as_published,
                retain_handling: options.retain_handling as u8,
            };
        let copy = |copy: SavedCopy<P>| {
            let (message, mut payload) = (&*copy.message, Vec::new());
            message.payload.encode(&mut payload);
            Copy {
                topic: message.topic.to_string(),
                payload: payload.into(),
                published: (message.qos as u8, message.retain),
                delivered: (copy.qos as u8, copy.retain),
                time_left: message.time_left,
                subscription_ids: copy.subscription_ids.iter().map(|id| id.get()).collect(),
                group: copy.group.map(Into::into),
                receipt: copy.receipt.map(Receipt::get),
            }
        };
        let replay =
            |it: SavedReplay| (it.filter.into(), it.after.map(Into::into), it.copies_ahead);
        Self {
            client_id: saved.client_id,
            principal: saved.principal,
            subscriptions: saved.subscriptions.into_iter().map(subscription).collect(),
            copies: saved.copies.into_iter().map(copy).collect(),
            replays: saved.replays.into_iter().map(replay).collect(),
            next_receipt: saved.next_receipt.get(),
            time_left: saved.time_left,
        }
    }

    pub(crate) fn unpack<P: Portable>(&self) -> Option<SavedSession<P>> {
        let mut saved = SavedSession::new(&self.client_id);
        (saved.principal, saved.time_left) = (self.principal.clone(), self.time_left);
        saved.next_receipt = Receipt::new(self.next_receipt)?;
        for it in &self.subscriptions {
            let options = SubscriptionOptions::new()
                .qos(QoS::new(it.qos)?)
                .id(SubscriptionId::new(it.id))
                .no_local(it.no_local)
                .retain_as_published(it.retain_as_published)
                .retain_handling(RetainHandling::new(it.retain_handling)?);
            saved.subscriptions.push((filter(&it.filter)?, options));
        }
        for it in &self.copies {
            let mut message = SavedMessage::new(name(&it.topic)?, P::decode(&it.payload)?);
            (message.qos, message.retain) = (QoS::new(it.published.0)?, it.published.1);
            message.time_left = it.time_left;
            let mut copy = SavedCopy::new(Arc::new(message));
            (copy.qos, copy.retain) = (QoS::new(it.delivered.0)?, it.delivered.1);
            let ids = it.subscription_ids.iter().map(|&id| SubscriptionId::new(id));
            copy.subscription_ids = ids.collect::<Option<_>>()?;
            copy.group = optional(it.group.as_deref(), filter)?;
            copy.receipt = optional(it.receipt, Receipt::new)?;
            saved.copies.push(copy);
        }
        for (text, after, copies_ahead) in &self.replays {
            let mut replay = SavedReplay::new(filter(text)?);
            (replay.after, replay.copies_ahead) =
                (optional(after.as_deref(), name)?, *copies_ahead);
            saved.replays.push(replay);
        }
        Some(saved)
    }
}

#[test]
fn a_session_crosses_whole() {
    use topicroute::{Message, Router, SessionOptions};

    use super::parcel::{decode, encode};

    let (router, options) = (Router::<String>::new(), SessionOptions::new().principal("ann"));
    let message = |topic| Message::new(TopicName::new(topic).unwrap(), topic.to_owned());
    let options = options.hold_until_settled(true).session_expiry(Duration::from_secs(60));
    let mut session = router.open("a", options).unwrap();
    let asked = SubscriptionOptions::new().qos(QoS::AtLeastOnce).retain_as_published(true);
    for (id, text) in [(1, "t"), (2, "+"), (0, "$share/g/t")] {
        session.subscribe(&filter(text).unwrap(), asked.id(SubscriptionId::new(id))).unwrap();
    }
    let lasting = message("t").qos(QoS::ExactlyOnce).expires_in(Duration::from_secs(9));
    router.publish(lasting.retain(true)).unwrap();
    session.try_recv().unwrap().unwrap();
    let asked = asked.no_local(true).retain_handling(RetainHandling::new(1).unwrap());
    session.subscribe(&filter("#").unwrap(), asked).unwrap();

    let saved = router.export_session("a").unwrap();
    assert_eq!((saved.copies.len(), saved.replays.len()), (2, 1));
    let bytes = encode(&PackedSession::new(saved.clone()));
    assert_eq!(decode::<PackedSession>(&bytes).unwrap().unpack(), Some(saved));
}
