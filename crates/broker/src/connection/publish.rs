//! Messages from the client.

use std::num::NonZeroU16;
use std::time::Duration;

use topicroute::{AliasError, Message, PublishError, Published, QoS, TopicName};
use topicroute_common::wire::v5::{self, PublishAckReason as Verdict};
use topicroute_common::wire::{Control, Fault, Publish, Reason, Version};

use super::{Ending, Turn};
use crate::content::Content;

/// The most QoS 1 and 2 messages that a client may have unfinished. Only QoS 2 is checked.
pub(super) const RECEIVE_MAXIMUM: NonZeroU16 = NonZeroU16::new(1024).unwrap();

impl Turn<'_> {
    pub(super) fn publish(&mut self, publish: Publish<'_>) -> Result<(), Ending> {
        let Publish { qos, packet_id, .. } = publish;
        if publish.has_subscription_ids {
            return Err(Fault::protocol("a client's PUBLISH has a Subscription Identifier").into());
        }
        let name = (!publish.topic.is_empty()).then(|| topic_name(publish.topic)).transpose()?;
        let topic =
            self.client.inbound_aliases.resolve(name, publish.alias).map_err(alias_fault)?;

        let (incoming, is_v5) = (&mut self.handshakes.incoming, self.peer.version == Version::V5);
        let is_repeat =
            qos == QoS::ExactlyOnce && packet_id.is_some_and(|id| incoming.contains(&id));
        if is_v5
            && packet_id.is_some()
            && !is_repeat
            && incoming.len() >= RECEIVE_MAXIMUM.get().into()
        {
            let detail = format!("over {RECEIVE_MAXIMUM} messages are unfinished");
            return Err(Fault::new(Reason::ReceiveMaximumExceeded, detail).into());
        }
        let message = (!is_repeat).then(|| {
            Message::new(topic, Content::new(&publish.forwarded, publish.payload))
                .sender(self.client.tenancy.session.client_id())
                .qos(qos)
                .retain(publish.retain)
                .expires_in(publish.expiry.map(|seconds| Duration::from_secs(seconds.into())))
        });
        if let Some(cluster) = &self.broker.cluster {
            let result = message.zip(self.broker.forwarder()).map(|(it, mut to)| to.publish(it));
            self.forwarded(result, qos, packet_id, cluster);
            return Ok(());
        }
        let verdict = match message.map(|message| self.broker.publisher().publish(message)) {
            None => Verdict::Success,
            Some(Ok(published)) if published.matches == 0 => Verdict::NoMatchingSubscribers,
            Some(Ok(published)) => {
                self.count_copies(&published);
                Verdict::Success
            }
            Some(Err(cause)) => refusal(&cause),
        };
        if let Some(packet_id) = packet_id {
            self.expect_release(qos, packet_id, verdict);
            self.peer.send(first_ack(qos, packet_id, verdict));
        }
        Ok(())
    }

    /// A copy is a small share of a packet's work, and a subscriber gains by getting several.
    pub(super) fn count_copies(&mut self, published: &Published) {
        self.work += published.matches / 64;
    }

    /// A refusal ends a QoS 2 handshake, but only MQTT 5.0 can tell the client of one.
    pub(super) fn expect_release(&mut self, qos: QoS, packet_id: NonZeroU16, verdict: Verdict) {
        if qos == QoS::ExactlyOnce && (self.peer.version != Version::V5 || u8::from(verdict) < 0x80)
        {
            self.handshakes.incoming.insert(packet_id);
        }
    }

    /// PUBREL.
    pub(super) fn release(&mut self, packet_id: NonZeroU16) {
        let is_known = self.handshakes.incoming.remove(&packet_id);
        self.peer.send(Control::PublishComplete(second_ack(packet_id, is_known)));
    }
}

pub(super) fn refusal(cause: &PublishError) -> Verdict {
    cause.reason_code().try_into().unwrap_or(Verdict::UnspecifiedError)
}

/// PUBACK or PUBREC.
pub(super) fn first_ack(qos: QoS, packet_id: NonZeroU16, reason_code: Verdict) -> Control {
    let ack = v5::PublishAck { packet_id, reason_code, ..Default::default() };
    if qos == QoS::AtLeastOnce { Control::PublishAck(ack) } else { Control::PublishReceived(ack) }
}

/// The body of a PUBREL or PUBCOMP.
pub(super) fn second_ack(packet_id: NonZeroU16, is_known: bool) -> v5::PublishAck2 {
    use v5::PublishAck2Reason::{PacketIdNotFound, Success};
    let reason_code = if is_known { Success } else { PacketIdNotFound };
    v5::PublishAck2 { packet_id, reason_code, ..Default::default() }
}

pub(super) fn topic_name(text: &str) -> Result<&TopicName, Fault> {
    let fault = |cause| {
        Fault::new(Reason::TopicNameInvalid, format!("the topic name is not valid: {cause}"))
    };
    TopicName::new(text).map_err(fault)
}

fn alias_fault(error: AliasError) -> Fault {
    let reason = error.reason_code().try_into().unwrap_or(Reason::UnspecifiedError);
    Fault::new(reason, error.to_string())
}
