//! Messages from the client, and their acknowledgements.

use std::fmt::Display;
use std::num::NonZeroU16;
use std::task::Context;
use std::time::Duration;

use topicroute::{Confirmation, Message, PublishError, Published, QoS, SessionEnded};
use topicroute_cli::acl;
use topicroute_cluster::{Cluster, ForwardError, Forwarded};
use topicroute_wire::v5::{self, PublishAckReason as Verdict};
use topicroute_wire::{Control, Fault, Publish, Reason, Version};

use super::state::{Ending, PacketContext, fault};
use super::waits::Reply;
use crate::content::Content;
use crate::log::{About, Event};
use crate::policy;

/// The most QoS 1 and 2 messages that a client may have unfinished. Only QoS 2 is checked.
pub(super) const RECEIVE_MAXIMUM: NonZeroU16 = NonZeroU16::new(1024).unwrap();

/// What a PUBLISH at QoS 1 or 2 is acknowledged with.
type Ack = (QoS, NonZeroU16);

impl PacketContext<'_> {
    /// `false` if the memory budget or the way to a node has no room, and the packet is to be tried again after a wait.
    #[inline]
    pub(super) fn publish_and_save(&mut self, publish: Publish<'_>) -> Result<bool, Ending> {
        // A crash between the copies and the packet id would have the message routed twice, or never.
        match publish.qos {
            QoS::ExactlyOnce => self.with_handshakes(|packets| packets.publish(publish)),
            _ => self.publish(publish),
        }
    }

    fn publish(&mut self, publish: Publish<'_>) -> Result<bool, Ending> {
        let (broker, qos) = (self.broker, publish.qos);
        let ack = publish.packet_id.map(|packet_id| (qos, packet_id));
        if publish.has_subscription_ids {
            return Err(Fault::protocol("a client's PUBLISH has a Subscription Identifier").into());
        }
        broker.topics.check_response_topic(publish.response_topic)?;
        let name =
            (!publish.topic.is_empty()).then(|| broker.topics.name(publish.topic)).transpose()?;
        let topic = self.client.inbound_aliases.resolve(name, publish.alias);
        let topic = topic.map_err(|cause| fault(cause.reason_code(), cause))?;

        let incoming = self.client.handshakes.incoming();
        if matches!(ack, Some((QoS::ExactlyOnce, id)) if incoming.contains(&id)) {
            self.acknowledge(ack, Verdict::Success, broker.cluster.get().map(|it| it.round_trip()));
            return Ok(true);
        }
        if self.peer.version == Version::V5
            && ack.is_some()
            && incoming.len() >= RECEIVE_MAXIMUM.get().into()
        {
            let detail = format!("over {RECEIVE_MAXIMUM} messages are unfinished");
            return Err(Fault::new(Reason::ReceiveMaximumExceeded, detail).into());
        }
        let sender = acl::Client {
            id: self.client.claim.client_id(),
            user: self.client.session.principal(),
        };
        let message = Message::new(topic, Content::new(&publish.forwarded, publish.payload));
        let message = policy::signed(message, sender, &broker.access)
            .qos(qos)
            .retain(publish.retain)
            .expires_in(publish.expiry.map(|seconds| Duration::from_secs(seconds.into())));
        let log_refusal = |cause: &dyn Display| {
            let reason = cause.to_string();
            let about = self.peer.about(Some(sender.id), &reason);
            broker.log.event(
                Event::RefusedPublish,
                About { topic: Some(topic.as_str()), ..about },
                1,
            );
        };
        if let Some(mut forwarder) = broker.forwarder() {
            let result = forwarder.publish(message).inspect_err(|cause| log_refusal(cause));
            return self.forwarded(result, ack);
        }
        let result = broker.publisher().publish(message).inspect_err(|cause| log_refusal(cause));
        match result {
            Ok(published) => {
                let is_unmatched = published.matches == 0;
                self.routed(published);
                let verdict =
                    if is_unmatched { Verdict::NoMatchingSubscribers } else { Verdict::Success };
                self.acknowledge(ack, verdict, None);
                Ok(true)
            }
            Err(cause) => self.refused(cause, ack),
        }
    }

    #[inline]
    fn routed(&mut self, published: Published) {
        // A copy is a small share of a packet's work, and a subscriber gains by getting several.
        self.work += published.matches / 64;
        if let Some(backpressure) = published.backpressure {
            self.peer.waits().wait_for_subscribers(backpressure);
        }
    }

    /// For a message that the router did not take.
    fn refused(&mut self, cause: PublishError, ack: Option<Ack>) -> Result<bool, Ending> {
        if let Some(backpressure) = cause.backpressure() {
            self.peer.waits().wait_for_budget(backpressure);
            return Ok(false);
        } else if cause == PublishError::ShutDown {
            return Err(SessionEnded::ShutDown.into());
        }
        let code = cause.reason_code();
        // MQTT 3.1.1 lets a server acknowledge only what it refuses to authorize [MQTT-3.3.5-2].
        let is_forbidden =
            matches!(cause, PublishError::NotAuthorized | PublishError::ReservedTopic);
        match code.try_into() {
            Ok(verdict) if is_forbidden || ack.is_none() || self.peer.version == Version::V5 => {
                self.acknowledge(ack, verdict, None);
            }
            Ok(_) => self.peer.waits().close_after_replies(fault(code, cause)),
            // Only DISCONNECT has this reason code.
            Err(_) => return Err(fault(code, cause).into()),
        }
        Ok(true)
    }

    fn forwarded(
        &mut self,
        result: Result<Forwarded, ForwardError>,
        ack: Option<Ack>,
    ) -> Result<bool, Ending> {
        let cause = match result {
            Ok(Forwarded { local, confirmation, backpressure, .. }) => {
                self.routed(local);
                backpressure.into_iter().for_each(|wait| self.peer.waits().wait_for_link(wait));
                self.acknowledge(ack, Verdict::Success, Some(confirmation));
                return Ok(true);
            }
            Err(ForwardError::Refused(cause)) => return self.refused(cause, ack),
            Err(ForwardError::BufferFull { .. }) => {
                let wait = self.broker.cluster.get().and_then(Cluster::backpressure);
                wait.into_iter().for_each(|wait| self.peer.waits().wait_for_link(wait));
                return Ok(false);
            }
            Err(cause) => cause,
        };
        let (verdict, reason) = match cause {
            ForwardError::NameTooLong { .. } => {
                (Verdict::TopicNameInvalid, Reason::TopicNameInvalid)
            }
            _ => (Verdict::QuotaExceeded, Reason::PacketTooLarge),
        };
        let fault = Fault::new(reason, cause.to_string());
        match ack {
            Some(_) if self.peer.version == Version::V5 => self.acknowledge(ack, verdict, None),
            _ => self.peer.waits().close_after_replies(fault),
        }
        Ok(true)
    }

    /// Sends PUBACK or PUBREC, after `confirmation` and whatever else the client waits for.
    #[inline]
    fn acknowledge(
        &mut self,
        ack: Option<Ack>,
        verdict: Verdict,
        confirmation: Option<Confirmation>,
    ) {
        let Some(ack @ (qos, packet_id)) = ack else { return };
        self.expect_release(ack, verdict);
        if confirmation.is_none() && self.peer.waits.is_none() {
            self.peer.send(first_ack(qos, packet_id, verdict));
        } else {
            self.peer.waits().hold(confirmation, Reply::Published(qos, packet_id, verdict));
        }
    }

    /// A refusal ends a QoS 2 handshake, but only MQTT 5.0 can tell the client of one.
    fn expect_release(&mut self, (qos, packet_id): Ack, verdict: Verdict) {
        if qos == QoS::ExactlyOnce && (self.peer.version != Version::V5 || u8::from(verdict) < 0x80)
        {
            self.client.handshakes.add_incoming(packet_id);
        }
    }

    /// Ends the waits that are over, and sends the replies that they held. Says whether that lets
    /// the client go on. `context` is woken for the other waits.
    pub(super) fn poll_waits(&mut self, context: &mut Context<'_>) -> Result<bool, Ending> {
        let Some(waits) = &mut self.peer.waits else { return Ok(false) };
        let before = (waits.is_pressed(), waits.is_blocked());
        waits.poll(context);
        while let Some(next) = self.peer.waits().next_reply(context) {
            match next {
                (Reply::Published(qos, id, verdict), true) => {
                    self.peer.send(first_ack(qos, id, verdict));
                }
                (Reply::Published(qos, id, _), false) if self.peer.version == Version::V5 => {
                    self.client.handshakes.remove_incoming(id);
                    self.peer.send(first_ack(qos, id, Verdict::UnspecifiedError));
                }
                (Reply::Close(fault), _) => return Err(self.abandon_replies(*fault)),
                (_, false) => {
                    let detail = "the cluster may not have a message";
                    return Err(self.abandon_replies(Fault::new(Reason::UnspecifiedError, detail)));
                }
            }
        }
        self.peer.waits.take_if(|waits| waits.is_empty());
        Ok(before != (self.peer.is_pressed(), self.peer.is_blocked()))
    }

    /// No acknowledgement may follow one that was left out [MQTT-4.6.0-2].
    fn abandon_replies(&mut self, fault: Fault) -> Ending {
        self.peer.waits = None;
        fault.into()
    }

    /// PUBREL.
    pub(super) fn release(&mut self, packet_id: NonZeroU16) {
        let is_known = self.client.handshakes.remove_incoming(packet_id);
        self.peer.send(Control::PublishComplete(second_ack(packet_id, is_known)));
    }
}

/// PUBACK or PUBREC.
fn first_ack(qos: QoS, packet_id: NonZeroU16, reason_code: Verdict) -> Control {
    let ack = v5::PublishAck { packet_id, reason_code, ..Default::default() };
    if qos == QoS::AtLeastOnce { Control::PublishAck(ack) } else { Control::PublishReceived(ack) }
}

/// The body of a PUBREL or PUBCOMP.
pub(super) fn second_ack(packet_id: NonZeroU16, is_known: bool) -> v5::PublishAck2 {
    use v5::PublishAck2Reason::{PacketIdNotFound, Success};
    let reason_code = if is_known { Success } else { PacketIdNotFound };
    v5::PublishAck2 { packet_id, reason_code, ..Default::default() }
}
