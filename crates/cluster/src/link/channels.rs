//! The channels that the client fills, one for each subscription.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use ahash::AHashMap;
use async_nats::{Message, Subject, Subscriber};
use bytes::{Buf, Bytes};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::coop::unconstrained;
use topicroute::SubscriptionFilterBuf;

use crate::groups::GroupId;

/// What a subscription is for.
#[derive(Clone)]
pub(super) enum Source {
    Plain,
    Group(Rc<(GroupId, SubscriptionFilterBuf)>),
    /// The end of a round trip.
    Pong,
}

pub(super) struct Arrival {
    pub(super) subject: Subject,
    pub(super) body: Bytes,
    pub(super) source: Source,
}

#[derive(Default)]
pub(super) struct Channels {
    open: RefCell<AHashMap<u64, Channel>>,
    last_key: Cell<u64>,
    ready: Arc<Ready>,
}

struct Channel {
    subscriber: Subscriber,
    source: Source,
    waker: Waker,
}

/// The channels that have messages, so that the others cost nothing.
#[derive(Default)]
struct Ready {
    keys: Mutex<Vec<u64>>,
    any: Notify,
}

struct ChannelWaker(u64, Arc<Ready>);

impl Wake for ChannelWaker {
    fn wake(self: Arc<Self>) {
        self.1.keys.lock().push(self.0);
        self.1.any.notify_one();
    }
}

impl Channels {
    pub(super) fn add(&self, subscriber: Subscriber, source: Source) -> u64 {
        let key = self.last_key.get() + 1;
        self.last_key.set(key);
        let waker = Waker::from(Arc::new(ChannelWaker(key, Arc::clone(&self.ready))));
        waker.wake_by_ref();
        self.open.borrow_mut().insert(key, Channel { subscriber, source, waker });
        key
    }

    /// Unsubscribes, and drops whatever is still on its way.
    pub(super) fn remove(&self, key: u64) {
        self.open.borrow_mut().remove(&key);
    }

    /// Has the server send no more, and keeps the channel for what it has sent already. Says
    /// `false` if the client has no room for that request yet.
    pub(super) fn stop(&self, key: u64) -> bool {
        // The client closes a channel as it unsubscribes, unless a count of messages is left to
        // run. The server takes a count of over nine digits for none, and unsubscribes at once.
        self.open.borrow_mut().get_mut(&key).is_none_or(|channel| {
            unconstrained(channel.subscriber.unsubscribe_after(u64::MAX)).now_or_never().is_some()
        })
    }

    /// Waits for messages, and takes all that there are in one step. Says how many channels had
    /// any, and the number of the last round trip that has ended.
    pub(super) async fn take_all(&self, arrivals: &mut Vec<Arrival>) -> (usize, Option<u64>) {
        self.ready.any.notified().await;
        // The runtime must not ration this, or a later message could be taken without an earlier.
        unconstrained(async {
            let keys = std::mem::take(&mut *self.ready.keys.lock());
            let (mut open, mut used, mut pong) = (self.open.borrow_mut(), 0, None);
            for key in keys {
                let Some(Channel { subscriber, source, waker }) = open.get_mut(&key) else {
                    continue;
                };
                let (context, before) = (&mut Context::from_waker(waker), arrivals.len());
                while let Poll::Ready(Some(message)) = subscriber.poll_next_unpin(context) {
                    let Message { subject, payload: mut body, .. } = message;
                    match source {
                        Source::Pong => pong = body.try_get_u64().ok(),
                        _ => arrivals.push(Arrival { subject, body, source: source.clone() }),
                    }
                }
                used += usize::from(arrivals.len() > before);
            }
            (used, pong)
        })
        .await
    }
}
