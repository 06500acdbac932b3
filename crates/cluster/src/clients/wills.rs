//! Wills, which are kept in NATS so that any node can publish one, and only one node does.

use std::time::Duration;

use async_nats::HeaderMap;
use bytes::Bytes;
use tokio::time::sleep;
use topicroute::{Audience, Message, Portable, PublishError};

use crate::link::jetstream::RETRY;
use crate::link::state::Link;
use crate::link::streams::Stream;
use crate::link::sync;
use crate::node::publish::Scratch;
use crate::types::error::ForwardError;
use crate::types::stats::Loss;
use crate::wire::batch::Crossing;
use crate::wire::dialogue::{Holder, WillRecord};
use crate::wire::parcel::{decode, encode};

pub(crate) fn subject<P>(link: &Link<P>, Holder { node, epoch, token, .. }: &Holder) -> String {
    link.streams.subject('k', &format!("w.{node}.{epoch}.{token}"))
}

/// The epoch and the token in a will's subject.
pub(crate) fn owner(subject: &str) -> Option<(u64, u64)> {
    let mut numbers = subject.rsplit('.').map(str::parse);
    let (token, epoch) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    Some((epoch, token))
}

/// Gives its place.
pub(crate) async fn put<P: Portable>(link: &Link<P>, holder: &Holder, record: Bytes) -> u64 {
    // An attempt that came late would otherwise bring back a will that has been cancelled.
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Msg-Id", holder.token.to_string());
    link.control.store(&subject(link, holder), Some(headers), record).await.unwrap_or(0)
}

/// Publishes the will on `subject` if it is there and `is_wanted` says so of its delay, and deletes it.
/// If another node is at it, this waits for that one.
pub(crate) async fn execute<P: Portable>(
    link: &Link<P>,
    subject: &str,
    is_wanted: impl Fn(Duration) -> bool,
) {
    let (stream, me) = (link.streams.name(Stream::Clients), (link.epoch.get(), fastrand::u64(..)));
    let mut mourned = None;
    while let Some((sequence, bytes)) = link.control.get(&stream, subject).await {
        let Some(will) = decode::<WillRecord>(&bytes) else {
            return link.control.delete(&stream, sequence).await;
        };
        let sequence = match will.taker {
            Some(taker) if taker == me => Some(sequence),
            Some((epoch, _)) if link.is_alive(epoch) => {
                sleep(RETRY / 4).await;
                None
            }
            // It may have started since this node last read the directory.
            Some((epoch, _)) if mourned.replace(epoch) != Some(epoch) => {
                link.announce(|_| ()).await;
                None
            }
            _ => {
                let (principal, message) = (will.principal.clone(), will.message.clone());
                let taken = WillRecord { taker: Some(me), principal, message, ..will };
                link.control.swap(subject, sequence, encode(&taken)).await
            }
        };
        let Some(sequence) = sequence else { continue };
        if is_wanted(will.delay) {
            if publish(link, &will).await.is_none() {
                link.node.count_loss(Loss::WillRefused, 1);
            }
            sync::settle(link).await;
        }
        return link.control.delete(&stream, sequence).await;
    }
}

/// It waits for the memory budget, but not for a slow subscriber.
async fn publish<P: Portable>(link: &Link<P>, will: &WillRecord) -> Option<()> {
    let (node, Crossing { topic, head, payload }) = (&*link.node, Crossing::parse(&will.message)?);
    let message =
        Message::new(topic, P::decode(payload)?).audience(Audience::Everyone).qos(head.qos);
    let message = message.expires_in(head.lifetime).principal(will.principal.as_deref());
    let message = head.sender.into_iter().fold(message, Message::sender);
    let mut message =
        (if will.is_by_broker { message.by_broker() } else { message }).retain(head.retain);
    let mut route = Some(|message: Message<'_, P>| node.router.publish(message));
    loop {
        match node.publish(message.clone(), &mut Scratch::default(), route) {
            Ok(forwarded) => return Some(_ = forwarded.confirmation.await),
            Err(ForwardError::BufferFull { .. }) => sleep(RETRY).await,
            Err(ForwardError::Refused(PublishError::OverBudget(cause))) => {
                cause.backpressure().await
            }
            Err(ForwardError::Refused(PublishError::ShutDown)) => route = route.take().and(None),
            // If the store has no room for it, those who are watching still learn of it.
            Err(ForwardError::Refused(_))
                if message.parts().retain && node.router.admit(&message).is_ok() =>
            {
                message = message.retain(false);
            }
            Err(_) => return None,
        }
    }
}
