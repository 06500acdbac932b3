//! In a cluster: acknowledgements wait, in order, until NATS has what they acknowledge.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::pin::Pin;
use std::task::{Context, Poll};

use topicroute::QoS;
use topicroute_cluster::{Cluster, Confirmation, ForwardError, Forwarded, LinkBackpressure};
use topicroute_common::wire::v5::{self, PublishAckReason as Verdict};
use topicroute_common::wire::{Fault, Reason, Version};

use super::publish::{first_ack, refusal};
use super::{Ending, Peer, Turn};
use crate::content::Content;

/// A client is not read from while its held replies take this many bytes.
const MOST_HELD: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Waits {
    held: VecDeque<(Option<Confirmation>, Reply)>,
    held_bytes: usize,
    backpressure: Option<LinkBackpressure>,
    /// It is to close once the held replies have gone, so nothing more is read.
    is_closing: bool,
}

pub(super) enum Reply {
    Published(QoS, NonZeroU16, Verdict),
    Subscribed(Box<v5::SubscribeAck>),
    /// MQTT 3.1.1 has no other way to refuse a message.
    Close(Box<Fault>),
}

impl Reply {
    fn size(&self) -> usize {
        let more = if let Self::Subscribed(ack) = self { 128 + ack.status.len() } else { 0 };
        size_of::<(Confirmation, Self)>() + more
    }
}

impl Peer {
    /// Sends `reply` after `confirmation`, and after the replies that are held already.
    pub(super) fn hold(&mut self, confirmation: impl Into<Option<Confirmation>>, reply: Reply) {
        let waits = self.waits.get_or_insert_default();
        waits.held_bytes += reply.size();
        waits.held.push_back((confirmation.into(), reply));
    }

    pub(super) fn is_paused(&self) -> bool {
        self.waits.as_deref().is_some_and(|waits| {
            waits.backpressure.is_some() || waits.is_closing || waits.held_bytes >= MOST_HELD
        })
    }

    fn wait_for(&mut self, backpressure: Option<LinkBackpressure>) {
        if backpressure.is_some() {
            self.waits.get_or_insert_default().backpressure = backpressure;
        }
    }

    /// Closing at once would have the client send again what has been forwarded.
    fn close_after_replies(&mut self, fault: Fault) {
        self.hold(None, Reply::Close(fault.into()));
        self.waits.get_or_insert_default().is_closing = true;
    }

    fn next_reply(&mut self, context: &mut Context<'_>) -> Option<(Reply, bool)> {
        let waits = self.waits.as_mut()?;
        let is_confirmed =
            match waits.held.front_mut()?.0.as_mut().map(|it| Pin::new(it).poll(context)) {
                Some(Poll::Pending) => return None,
                Some(Poll::Ready(outcome)) => outcome.is_ok(),
                None => true,
            };
        let (_, reply) = waits.held.pop_front()?;
        waits.held_bytes -= reply.size();
        Some((reply, is_confirmed))
    }
}

impl Turn<'_> {
    /// Takes the result of a PUBLISH. A QoS 2 message that is repeated has none.
    pub(super) fn forwarded(
        &mut self,
        result: Option<Result<Forwarded, ForwardError>>,
        qos: QoS,
        packet_id: Option<NonZeroU16>,
        cluster: &Cluster<Content>,
    ) {
        let has_reasons = packet_id.is_some() && self.peer.version == Version::V5;
        let fault = |reason, cause: ForwardError| Fault::new(reason, cause.to_string());
        if let Some(Err(ForwardError::BufferFull { .. })) = result {
            self.peer.wait_for(cluster.backpressure());
        }
        let (confirmation, verdict) = match result {
            None => (Some(cluster.round_trip()), Verdict::Success),
            Some(Ok(Forwarded { local, confirmation, backpressure, .. })) => {
                self.count_copies(&local);
                self.peer.wait_for(backpressure);
                (Some(confirmation), Verdict::Success)
            }
            Some(Err(ForwardError::Refused(cause))) => (None, refusal(&cause)),
            Some(Err(ForwardError::NameTooLong { .. })) if has_reasons => {
                (None, Verdict::TopicNameInvalid)
            }
            Some(Err(_)) if has_reasons => (None, Verdict::QuotaExceeded),
            Some(Err(cause @ ForwardError::BufferFull { .. })) => {
                if let Some(packet_id) = packet_id {
                    // Closing any sooner would only bring the message again, to a full buffer.
                    self.expect_release(qos, packet_id, Verdict::QuotaExceeded);
                    let close = Reply::Close(fault(Reason::QuotaExceeded, cause).into());
                    self.peer.hold(cluster.round_trip(), close);
                }
                return;
            }
            Some(Err(cause @ ForwardError::NameTooLong { .. })) => {
                return self.peer.close_after_replies(fault(Reason::TopicNameInvalid, cause));
            }
            Some(Err(cause)) => {
                return self.peer.close_after_replies(fault(Reason::PacketTooLarge, cause));
            }
        };
        if let Some(packet_id) = packet_id {
            self.expect_release(qos, packet_id, verdict);
            self.peer.hold(confirmation, Reply::Published(qos, packet_id, verdict));
        }
    }

    /// Says whether a pause has ended.
    pub(super) fn hear_cluster(&mut self, context: &mut Context<'_>) -> Result<bool, Ending> {
        let was_paused = self.peer.is_paused();
        while let Some(next) = self.peer.next_reply(context) {
            match next {
                (Reply::Published(qos, id, verdict), true) => {
                    self.peer.send(first_ack(qos, id, verdict))
                }
                (Reply::Published(qos, id, _), false) if self.peer.version == Version::V5 => {
                    self.handshakes.incoming.remove(&id);
                    self.peer.send(first_ack(qos, id, Verdict::UnspecifiedError));
                }
                (Reply::Subscribed(ack), true) => self.peer.send(*ack),
                (Reply::Close(fault), _) => return Err((*fault).into()),
                (_, false) => {
                    let detail = "the link to NATS was lost before the server answered";
                    return Err(Fault::new(Reason::UnspecifiedError, detail).into());
                }
            }
        }
        self.peer.waits.take_if(|waits| {
            waits.backpressure.take_if(|wait| Pin::new(wait).poll(context).is_ready());
            waits.held.is_empty() && waits.backpressure.is_none()
        });
        Ok(was_paused && !self.peer.is_paused())
    }
}
