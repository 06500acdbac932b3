//! Taking copies out of an inbox, and saying what became of them. No lock may be held.

use std::task::Waker;

use smallvec::SmallVec;

use super::core::Core;
use super::replay;
use crate::effects::buffer::{Effects, Garbage};
use crate::inbox::{Inbox, ReplayStep};
use crate::sessions::Attachment;
use crate::types::delivery::{Delivery, Receipt};
use crate::types::dropped::Addressee;
use crate::types::error::SessionEnded;
use crate::types::keys::Connection;
use crate::types::stats::DropReason;
use crate::types::sync::SpinGuard;

/// The most copies that are settled under one lock.
const SETTLED_TOGETHER: usize = 32;

/// The inbox, if `connection` may still use it.
#[inline]
pub(crate) fn lock_inbox<P>(
    core: &Core<P>,
    connection: Connection,
) -> Result<SpinGuard<'_, Inbox<P>>, SessionEnded> {
    let inbox = core.sessions.inbox(connection.slot).lock();
    inbox.check(connection).map(|()| inbox).map_err(|ended| core.explain(ended))
}

/// Moves up to `credit` copies to `into`. If it finds none, it takes `waker`, which will be woken.
#[inline]
pub(crate) fn receive<P>(
    core: &Core<P>,
    session: &Attachment,
    credit: usize,
    waker: &mut Option<Waker>,
    into: &mut impl Extend<Delivery<P>>,
    effects: &mut Effects<'_, P>,
) -> Result<usize, SessionEnded> {
    let (connection, mut count, mut no_hand_back) = (session.connection(), 0, None);
    // What has been handed over is reported; the next call gives the error.
    let fail = |count: usize, ended: SessionEnded| if count > 0 { Ok(count) } else { Err(ended) };
    loop {
        let mut inbox = match lock_inbox(core, connection) {
            Ok(inbox) => inbox,
            Err(ended) => return fail(count, ended),
        };
        // An older connection may be moving one of these, and it must not go out both ways.
        if inbox.owes_redeliveries() && no_hand_back.is_none() {
            drop(inbox);
            no_hand_back = Some(core.sessions.record(connection.slot));
            continue;
        }
        count += inbox.drain(credit - count, into, effects);
        let Some(step) = inbox.next_replay_step(credit - count) else {
            if count == 0 && waker.is_some() {
                inbox.wait(waker, credit > 0, effects);
            }
            inbox.rearm_worker(credit > 0, count == credit, effects);
            return Ok(count);
        };
        drop((inbox, no_hand_back.take()));
        match receive_replay(core, session, step, into, effects) {
            Ok(Some(copies)) => count += copies,
            // A long search for few matches must not keep a runtime's thread from its other tasks.
            Ok(None) if waker.is_some() => {
                effects.wake(waker.take_if(|_| count == 0));
                return Ok(count);
            }
            Ok(None) if yield_to_worker(core, connection, effects) => return Ok(count),
            Ok(None) => {}
            Err(ended) => return fail(count, ended),
        }
    }
}

/// Sends a session to the back of its worker's line, and says whether it has one.
#[cold]
fn yield_to_worker<P>(
    core: &Core<P>,
    connection: Connection,
    effects: &mut Effects<'_, P>,
) -> bool {
    lock_inbox(core, connection).is_ok_and(|mut inbox| {
        inbox.rearm_worker(true, true, effects);
        inbox.has_live_worker()
    })
}

/// Hands out one page and says how many copies it had, or `None` if it had none and more may come.
#[cold]
fn receive_replay<P>(
    core: &Core<P>,
    session: &Attachment,
    mut step: ReplayStep,
    into: &mut impl Extend<Delivery<P>>,
    effects: &mut Effects<'_, P>,
) -> Result<Option<usize>, SessionEnded> {
    let mut page = replay::read(core, &mut step, &session.identity, effects);
    let (copies, is_finished) = (page.copies.len(), step.replay.cursor.is_finished());
    let mut inbox = lock_inbox(core, session.connection())?;
    replay::change(core, &mut inbox, effects, |inbox, effects| {
        inbox.finish_replay_step(step, &mut page.copies, into, effects);
    });
    effects.tally.replays.add(copies + page.denied.len());
    effects.tally.copies.add(copies + page.denied.len());
    for copy in page.denied {
        let addressee = || Addressee::named(session.key, &session.identity);
        effects.discard(copy, DropReason::NotAuthorized, addressee);
    }
    Ok((copies > 0 || is_finished).then_some(copies))
}

/// Says how many were still held.
#[inline]
pub(crate) fn settle<P>(
    core: &Core<P>,
    connection: Connection,
    receipts: &[Receipt],
    effects: &mut Effects<'_, P>,
) -> Result<usize, SessionEnded> {
    let mut count = 0;
    for receipts in receipts.chunks(SETTLED_TOGETHER) {
        // Declared first, so that the messages are dropped after the lock.
        let mut settled = SmallVec::<[_; SETTLED_TOGETHER]>::new();
        let mut inbox = lock_inbox(core, connection)?;
        inbox.release(receipts, |message| settled.push(message), effects);
        effects.count_deliveries(settled.len());
        count += settled.len();
    }
    Ok(count)
}

pub(crate) fn discard<P>(
    core: &Core<P>,
    connection: Connection,
    delivery: Delivery<P>,
    effects: &mut Effects<'_, P>,
) -> Result<(), SessionEnded> {
    let (receipt, is_own) = (delivery.receipt(), delivery.receiver.slot == connection.slot);
    effects.drop_later(Garbage::Message(delivery.entry.envelope.clone()));
    let mut inbox = lock_inbox(core, connection)?;
    match receipt {
        // It was counted as delivered when it was received.
        None => _ = effects.tally.copies.add(1),
        Some(receipt) => {
            let Some(message) = is_own.then(|| inbox.release_one(receipt, effects)).flatten()
            else {
                return Ok(());
            };
            effects.drop_later(Garbage::Message(message));
        }
    }
    inbox.count_drop(delivery.entry, DropReason::Undeliverable, effects);
    Ok(())
}
