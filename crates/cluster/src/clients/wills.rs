//! Wills, which are kept in NATS so that any node can publish one, and only one node does.

use std::time::Duration;

use async_nats::HeaderMap;
use bytes::Bytes;
use tokio::time::sleep;
use topicroute::{Message, Portable, PublishError};

use super::registry;
use crate::link::jetstream::RETRY;
use crate::link::state::Link;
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

pub(crate) async fn put<P: Portable>(link: &Link<P>, holder: &Holder, record: Bytes) {
    // An attempt that came late would otherwise bring back a will that has been cancelled.
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Msg-Id", holder.token.to_string());
    let _turn = link.registry_turns.acquire().await;
    link.control.store(&subject(link, holder), Some(headers), record).await;
}

/// Publishes the will on `subject` if it is there and `is_wanted` says so of its delay, and deletes it.
/// If another node is at it, this waits for that one.
pub(crate) async fn execute<P: Portable>(
    link: &Link<P>,
    subject: &str,
    is_wanted: impl Fn(Duration) -> bool,
) {
    let me = (link.epoch.get(), fastrand::u64(..));
    // The taker that wrote just before this one did, and the last that was looked for in the directory.
    let (mut rival, mut looked_for) = (None, None);
    loop {
        let latest = registry::latest(link, subject).await;
        let Some(mut will) = decode::<WillRecord>(&latest.body) else { return };
        let is_mine = will.taker == Some(me);
        let other = if is_mine { rival } else { will.taker };
        if let Some((epoch, _)) = other {
            if link.is_alive(epoch) {
                sleep(RETRY / 4).await;
                continue;
            } else if looked_for.replace(epoch) != Some(epoch) {
                // It may have started since this node last read that.
                link.announce(|_| ()).await;
                continue;
            }
        }
        if !is_mine {
            will.taker = Some(me);
            let Some(written) = registry::swap(link, subject, &latest, encode(&will).into()).await
            else {
                continue;
            };
            rival = written.rivals.first().and_then(|first| decode::<WillRecord>(first)?.taker);
            if rival.is_some() {
                continue;
            }
        }
        if is_wanted(will.delay) {
            if publish(link, &will).await.is_none() {
                link.node.count_loss(Loss::WillRefused, 1);
            }
            sync::settle(link).await;
        }
        return registry::delete(link, subject, None).await;
    }
}

/// It waits for the memory budget, but not for a slow subscriber.
async fn publish<P: Portable>(link: &Link<P>, will: &WillRecord) -> Option<()> {
    let (node, Crossing { topic, head, payload }) = (&*link.node, Crossing::parse(&will.message)?);
    let message = Message::new(topic, P::decode(payload)?).qos(head.qos);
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
            Err(ForwardError::Refused(PublishError::ShutDown)) => route = None,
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
