//! A session of a router in this process, behind the events of a connection.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::num::NonZeroU16;

use anyhow::Result;
use topicroute::{
    Delivery, Payload, QoS, Router, Session, SessionOptions, SubscriptionFilter,
    SubscriptionOptions, TopicName,
};
use topicroute_wire::client::{Event, Message};
use topicroute_wire::{Publish, v5};

/// Every event is in order, so they need no ids to tell them apart.
const PACKET_ID: NonZeroU16 = NonZeroU16::MIN;

#[derive(Clone)]
pub(crate) struct Letter {
    payload: Box<[u8]>,
    response_topic: Option<Box<str>>,
    correlation: Option<Box<[u8]>>,
}

impl Payload for Letter {
    fn size(&self) -> usize {
        self.payload.len()
    }

    fn is_empty(&self) -> bool {
        self.payload.is_empty()
    }
}

pub(super) struct RouterLink {
    router: Router<Letter>,
    session: Session<Letter>,
    is_lasting: bool,
    /// What a broker would answer.
    answers: VecDeque<Event<'static>>,
    /// Up to one copy that has been taken from the inbox, and the one that the last event borrowed.
    next: Vec<Delivery<Letter>>,
    current: Option<Delivery<Letter>>,
}

impl RouterLink {
    /// Also says whether the router had the session already.
    pub(super) fn open(
        router: &Router<Letter>,
        client_id: &str,
        options: SessionOptions,
        is_lasting: bool,
    ) -> Result<(Self, bool)> {
        let session = if is_lasting {
            router.resume(client_id, options)
        } else {
            router.open(client_id, options)
        }?;
        let (is_resumed, (answers, next, current)) = (session.is_resumed(), Default::default());
        Ok((
            Self { router: router.clone(), session, is_lasting, answers, next, current },
            is_resumed,
        ))
    }

    pub(super) fn subscribe(&mut self, filters: &[String], qos: QoS) -> Result<()> {
        for filter in filters {
            self.session
                .subscribe(SubscriptionFilter::new(filter)?, SubscriptionOptions::new().qos(qos))?;
        }
        let granted = (qos as u8).try_into().expect("a QoS is a reason code");
        self.answers.push_back(Event::Subscribed(PACKET_ID, vec![granted; filters.len()]));
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, filters: &[String]) -> Result<()> {
        for filter in filters {
            self.session.unsubscribe(SubscriptionFilter::new(filter)?)?;
        }
        Ok(())
    }

    pub(super) fn publish(&mut self, message: &Message<'_>) -> Option<NonZeroU16> {
        let reason = if self.route(message) {
            v5::PublishAckReason::Success
        } else {
            v5::PublishAckReason::QuotaExceeded
        };
        let packet_id = (message.qos != QoS::AtMostOnce).then_some(PACKET_ID)?;
        self.answers.push_back(Event::Published(PACKET_ID, reason));
        Some(packet_id)
    }

    fn route(&self, message: &Message<'_>) -> bool {
        let letter = Letter {
            payload: message.payload.into(),
            response_topic: message.response_topic.map(Into::into),
            correlation: message.correlation.map(Into::into),
        };
        let topic = TopicName::new(message.topic).expect("a draft's topic is valid");
        self.router
            .publish(
                topicroute::Message::new(topic, letter)
                    .qos(message.qos)
                    .retain(message.retain)
                    .by_broker(),
            )
            .is_ok()
    }

    pub(super) fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        if let Some(answer) = self.answers.pop_front() {
            return Ok(Some(answer));
        }
        self.current =
            self.next.pop().map_or_else(|| self.session.try_recv(), |copy| Ok(Some(copy)))?;
        let Some(copy) = &self.current else { return Ok(None) };
        copy.receipt().map(|receipt| self.session.settle(receipt)).transpose()?;
        let Letter { payload, response_topic, correlation } = copy.payload();
        Ok(Some(Event::Message(Publish {
            topic: copy.topic().as_str(),
            qos: copy.qos(),
            retain: copy.retain(),
            is_duplicate: copy.is_redelivery(),
            response_topic: response_topic.as_deref(),
            correlation: correlation.as_deref(),
            payload,
            ..Publish::default()
        })))
    }

    pub(super) async fn transfer(&mut self, reads: bool) -> Result<()> {
        if !reads {
            std::future::pending().await
        } else if self.answers.is_empty() && self.next.is_empty() {
            poll_fn(|context| self.session.poll_recv_batch(context, &mut self.next, 1)).await?;
        }
        Ok(())
    }

    pub(super) fn close(self, will: Option<&Message<'_>>) {
        if let Some(will) = will {
            self.route(will);
        }
        if self.is_lasting { _ = self.session.detach() } else { self.session.end() }
    }
}
