//! Receiving copies, and saying what became of them.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::session::Session;
use crate::ops::operation::Operation;
use crate::ops::receive::{discard, receive, settle};
use crate::types::blocking::block_on;
use crate::types::delivery::{Delivery, Receipt};
use crate::types::error::SessionEnded;
use crate::types::message::Payload;

/// Room for one delivery.
struct One<P>(Option<Delivery<P>>);

impl<P> Extend<Delivery<P>> for One<P> {
    #[inline(always)]
    fn extend<I: IntoIterator<Item = Delivery<P>>>(&mut self, copies: I) {
        copies.into_iter().for_each(|copy| self.0 = Some(copy));
    }
}

impl<P: Payload> Session<P> {
    /// Waits for the next copy, on any runtime. Cancelling the wait loses nothing.
    pub async fn recv(&mut self) -> Result<Delivery<P>, SessionEnded> {
        poll_fn(|context| {
            self.receive_one(Some(context.waker())).transpose().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Waits for a copy, appends as many as are ready up to `credit`, and says how many. Cancelling
    /// the wait loses nothing. The credit is for this call alone: held copies do not count against it.
    ///
    /// With no credit it waits until the handle fails, so a connection that cannot send still
    /// learns of a takeover.
    pub async fn recv_batch(
        &mut self,
        into: &mut Vec<Delivery<P>>,
        credit: usize,
    ) -> Result<usize, SessionEnded> {
        poll_fn(|context| self.poll_recv_batch(context, into, credit)).await
    }

    /// [`recv_batch`](Self::recv_batch) for a state machine. Only the latest `context` is woken.
    #[inline]
    pub fn poll_recv_batch(
        &mut self,
        context: &mut Context<'_>,
        into: &mut Vec<Delivery<P>>,
        credit: usize,
    ) -> Poll<Result<usize, SessionEnded>> {
        match self.receive(credit, Some(context.waker()), into) {
            Ok(0) => Poll::Pending,
            done => Poll::Ready(done),
        }
    }

    /// The next copy, if one is waiting.
    pub fn try_recv(&mut self) -> Result<Option<Delivery<P>>, SessionEnded> {
        self.receive_one(None)
    }

    /// Appends the copies that are waiting, up to `credit`, and says how many.
    pub fn try_recv_batch(
        &mut self,
        into: &mut Vec<Delivery<P>>,
        credit: usize,
    ) -> Result<usize, SessionEnded> {
        self.receive(credit, None, into)
    }

    /// [`recv`](Self::recv) for a thread: it blocks, and gives `None` after `timeout`.
    /// `Duration::MAX` waits as long as it takes.
    pub fn blocking_recv(
        &mut self,
        timeout: Duration,
    ) -> Result<Option<Delivery<P>>, SessionEnded> {
        block_on(self.recv(), timeout).transpose()
    }

    /// [`recv_batch`](Self::recv_batch) for a thread: it blocks, and gives 0 after `timeout`.
    pub fn blocking_recv_batch(
        &mut self,
        into: &mut Vec<Delivery<P>>,
        credit: usize,
        timeout: Duration,
    ) -> Result<usize, SessionEnded> {
        block_on(self.recv_batch(into, credit), timeout).unwrap_or(Ok(0))
    }

    /// Lets go of a [held](crate::SessionOptions::hold_until_settled) copy, and says whether it
    /// was still held. Call it on PUBACK or PUBREC, whatever the reason code: a copy that the client
    /// refused does not go to another member of its group.
    pub fn settle(&self, receipt: Receipt) -> Result<bool, SessionEnded> {
        self.settle_all(&[receipt]).map(|settled| settled == 1)
    }

    /// [`settle`](Self::settle) for all the acknowledgements that one read brought, which is faster
    /// than one at a time. It says how many were still held.
    pub fn settle_all(&self, receipts: &[Receipt]) -> Result<usize, SessionEnded> {
        settle(&self.core, self.attachment.connection(), receipts, &mut Operation::new(&self.core))
    }

    /// Drops a copy that cannot be sent, such as one over the client's Maximum Packet Size, and
    /// counts it as [`Undeliverable`](crate::DropReason::Undeliverable).
    pub fn discard(&self, delivery: Delivery<P>) -> Result<(), SessionEnded> {
        discard(&self.core, self.attachment.connection(), delivery, &mut Operation::new(&self.core))
    }

    #[inline]
    fn receive_one(&mut self, waker: Option<&Waker>) -> Result<Option<Delivery<P>>, SessionEnded> {
        let mut next = One(None);
        self.receive(1, waker, &mut next)?;
        Ok(next.0)
    }

    /// Moves up to `credit` copies to `into`. If it finds none, `waker` will be woken.
    #[inline]
    fn receive(
        &mut self,
        credit: usize,
        waker: Option<&Waker>,
        into: &mut impl Extend<Delivery<P>>,
    ) -> Result<usize, SessionEnded> {
        let Self { core, attachment, spare_waker, .. } = self;
        if let Some(waker) = waker
            && !spare_waker.as_ref().is_some_and(|spare| spare.will_wake(waker))
        {
            *spare_waker = Some(waker.clone());
        }
        let waker = if waker.is_some() { spare_waker } else { &mut None };
        receive(core, attachment, credit, waker, into, &mut Operation::new(core))
    }
}
