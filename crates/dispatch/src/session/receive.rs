//! Receiving copies, and saying what became of them.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::blocking::block_on;
use crate::effects::Effects;
use crate::{Delivery, DropReason, Payload, Receipt, Session, SessionEnded};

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
        match self.receive(credit, Some(context.waker()), |copy| into.push(copy)) {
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
        self.receive(credit, None, |copy| into.push(copy))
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
        let mut effects = Effects::new(&self.core);
        let settled = self.lock_inbox()?.release(receipt, &mut effects);
        Ok(settled.map(|_| effects.count_delivery()).is_some())
    }

    /// Drops a copy that cannot be sent, such as one over the client's Maximum Packet Size, and
    /// counts it as [`Undeliverable`](DropReason::Undeliverable).
    pub fn discard(&self, delivery: Delivery<P>) -> Result<(), SessionEnded> {
        let mut effects = Effects::new(&self.core);
        let mut inbox = self.lock_inbox()?;
        let Some(receipt) = delivery.receipt() else {
            effects.tally.copies.add(1);
            effects.discard(delivery.entry, DropReason::Undeliverable);
            return Ok(());
        };
        if delivery.receiver.slot == self.attachment.key.slot
            && let Some(entry) = inbox.release(receipt, &mut effects)
        {
            effects.discard(entry, DropReason::Undeliverable);
        }
        Ok(())
    }

    #[inline]
    fn receive_one(&self, waker: Option<&Waker>) -> Result<Option<Delivery<P>>, SessionEnded> {
        let mut next = None;
        self.receive(1, waker, |delivery| next = Some(delivery))?;
        Ok(next)
    }

    /// Hands up to `credit` copies to `take`. If it finds none, `waker` will be woken.
    #[inline]
    fn receive(
        &self,
        credit: usize,
        waker: Option<&Waker>,
        mut take: impl FnMut(Delivery<P>),
    ) -> Result<usize, SessionEnded> {
        let (mut effects, mut count, mut no_hand_back) = (Effects::new(&self.core), 0, None);
        // What has been handed over is reported; the next call gives the error.
        let fail =
            |count: usize, ended: SessionEnded| if count > 0 { Ok(count) } else { Err(ended) };
        loop {
            let mut inbox = match self.lock_inbox() {
                Ok(inbox) => inbox,
                Err(ended) => return fail(count, ended),
            };
            // An older connection may be moving one of these, and it must not go out both ways.
            if inbox.owes_redeliveries() && no_hand_back.is_none() {
                drop(inbox);
                no_hand_back = Some(self.core.sessions.subscriptions(self.attachment.key.slot));
                continue;
            }
            count += inbox.drain(credit - count, &mut take, &mut effects);
            let Some(mut turn) = inbox.replay_turn(credit - count) else {
                if let (0, Some(waker)) = (count, waker) {
                    inbox.wait(waker, credit > 0, &mut effects);
                }
                return Ok(count);
            };
            drop(inbox);

            let mut page = self.core.read_replay(&mut turn, &self.attachment.client_id);
            let is_fruitless = page.copies.is_empty() && !turn.replay.cursor.is_finished();
            let copies = page.copies.len();
            match self.lock_inbox() {
                Ok(mut inbox) => inbox.finish_turn(turn, &mut page.copies, &mut take, &mut effects),
                Err(ended) => return fail(count, ended),
            }
            count += copies;
            effects.tally.replays.add(copies + page.denied);
            effects.tally.copies.add(copies + page.denied);
            effects.tally.drops(DropReason::NotAuthorized).add(page.denied);
            // A long search for few matches must not keep a runtime's thread from its other tasks.
            if is_fruitless && waker.is_some() {
                effects.wake(waker.filter(|_| count == 0).cloned());
                return Ok(count);
            }
        }
    }
}
