use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::Bytes;
use topicroute_topic::SubscriptionFilter;

use crate::registry::Member;
use crate::route::Route;
use crate::router::Core;
use crate::{
    Delivery, DropReason, Payload, SessionEnded, SubscribeError, SubscriptionOptions, metrics,
};

/// What [`Session::subscribe`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subscribed {
    /// The session had no subscription with this filter.
    New,
    /// It had one, whose options have been replaced.
    Replaced,
}

/// What [`Session::unsubscribe`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unsubscribed {
    /// The subscription has been removed.
    Removed,
    /// The session had no subscription with this filter (0x11).
    Absent,
}

/// One client's subscriptions and inbox, from [`Router::open`](crate::Router::open).
///
/// Dropping the handle ends the session, at a cost in proportion to its own subscriptions.
pub struct Session<P = Bytes> {
    core: Arc<Core<P>>,
    member: Arc<Member>,
}

impl<P: Payload> Session<P> {
    pub(crate) fn new(core: Arc<Core<P>>, member: Arc<Member>) -> Self {
        Self { core, member }
    }

    /// The id that it was opened with.
    pub fn client_id(&self) -> &str {
        &self.member.client_id
    }

    /// Subscribes, or replaces the options for the same filter without losing a message.
    /// Each matching publish that starts after this returns is routed here.
    pub fn subscribe(
        &self,
        filter: &SubscriptionFilter,
        options: SubscriptionOptions,
    ) -> Result<Subscribed, SubscribeError> {
        let mut filters = self.member.filters.lock();
        let filters = filters.as_mut().ok_or(SessionEnded::TakenOver)?;
        if filter.share_name().is_some() {
            return Err(SubscribeError::SharedUnsupported);
        }
        let limit = self.member.max_subscriptions;
        if filters.len() >= limit && !filters.contains(filter) {
            return Err(SubscribeError::TooManySubscriptions { limit });
        }
        let route = Route::new(self.member.address, options);
        if self.core.trie.insert(filter.filter(), route).is_some() {
            return Ok(Subscribed::Replaced);
        }
        filters.insert(filter.to_owned());
        Ok(Subscribed::New)
    }

    /// Removes the subscription whose filter has just these bytes. No publish that starts after
    /// this returns is routed through it; copies already in the inbox stay.
    pub fn unsubscribe(&self, filter: &SubscriptionFilter) -> Result<Unsubscribed, SessionEnded> {
        let mut filters = self.member.filters.lock();
        let filters = filters.as_mut().ok_or(SessionEnded::TakenOver)?;
        if !filters.remove(filter) {
            return Ok(Unsubscribed::Absent);
        }
        if filters.len() * 4 < filters.capacity() {
            filters.shrink_to_fit();
        }
        self.core.unroute(&self.member, filter);
        Ok(Unsubscribed::Removed)
    }

    /// The next copy, if one is waiting.
    pub fn try_recv(&mut self) -> Result<Option<Delivery<P>>, SessionEnded> {
        self.receive_one(None)
    }

    /// Waits for the next copy, on any runtime. Cancelling the wait loses nothing.
    pub async fn recv(&mut self) -> Result<Delivery<P>, SessionEnded> {
        poll_fn(|context| ready(self.receive_one(Some(context.waker())))).await
    }

    /// Waits for a copy, appends as many as are waiting up to `limit`, and says how many. With a
    /// limit of 0 it returns at once. Cancelling the wait loses nothing.
    pub async fn recv_batch(
        &mut self,
        into: &mut Vec<Delivery<P>>,
        limit: usize,
    ) -> Result<usize, SessionEnded> {
        poll_fn(|context| {
            let count = self.drain(limit, Some(context.waker()), |delivery| into.push(delivery))?;
            self.account(&into[into.len() - count..]);
            if count > 0 || limit == 0 { Poll::Ready(Ok(count)) } else { Poll::Pending }
        })
        .await
    }

    fn receive_one(&self, waker: Option<&Waker>) -> Result<Option<Delivery<P>>, SessionEnded> {
        let mut next = None;
        self.drain(1, waker, |delivery| next = Some(delivery))?;
        self.account(next.as_slice());
        Ok(next)
    }

    fn drain(
        &self,
        limit: usize,
        waker: Option<&Waker>,
        take: impl FnMut(Delivery<P>),
    ) -> Result<usize, SessionEnded> {
        let address = self.member.address;
        self.core.registry.inbox(address).drain(address.generation, limit, waker, take)
    }

    fn account(&self, received: &[Delivery<P>]) {
        if received.is_empty() {
            return;
        }
        self.core.counters.local().deliveries.add(received.len());
        for published in received.iter().filter_map(|delivery| delivery.envelope.sampled_at) {
            metrics::record_receipt(self.core.clock.now().saturating_duration_since(published));
        }
    }
}

fn ready<T, E>(result: Result<Option<T>, E>) -> Poll<Result<T, E>> {
    result.transpose().map_or(Poll::Pending, Poll::Ready)
}

impl<P> Drop for Session<P> {
    fn drop(&mut self) {
        self.core.end(&self.member);
    }
}

impl<P> fmt::Debug for Session<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Session")
            .field("client_id", &self.member.client_id)
            .finish_non_exhaustive()
    }
}

impl<P> Core<P> {
    fn unroute(&self, member: &Member, filter: &SubscriptionFilter) {
        self.trie.remove(filter.filter(), &Route::new(member.address, SubscriptionOptions::new()));
    }

    /// Ends a session, unless it has ended already.
    pub(crate) fn end(&self, member: &Member) {
        let Some(filters) = member.filters.lock().take() else { return };
        filters.iter().for_each(|filter| self.unroute(member, filter));
        let waiting = self.registry.inbox(member.address).close();
        self.counters.local().drops(DropReason::SessionEnded).add(waiting.len());
        self.registry.release(member);
    }
}
