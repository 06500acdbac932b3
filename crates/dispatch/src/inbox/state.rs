//! An inbox's fields, and the counts that every change keeps.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;

use super::held::Held;
use super::kept::KeptValues;
use super::pace::{Load, Pace};
use super::queue::Queue;
use super::ready_list::{Ready, ReadyList};
use super::replay_list::Replays;
use crate::effects::buffer::Effects;
use crate::types::clock::Second;
use crate::types::dropped::Addressee;
use crate::types::entry::Entry;
use crate::types::error::SessionEnded;
use crate::types::identity::Identity;
use crate::types::keys::{Connection, GroupKey, SessionKey};
use crate::types::options::{InboxOptions, SessionOptions};
use crate::types::signal::Signal;
use crate::types::stats::DropReason;

/// How things stand between the session and its latest connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AttachState {
    Attached,
    /// The handle fails, but its owner has yet to detach or end the session.
    Failed(SessionEnded),
    Detached,
    /// The broker has ended the session. The slot waits for the handle to be dropped.
    Revoked,
    /// The slot has no session, or one that is being dismantled.
    Vacant,
}

impl AttachState {
    pub(crate) fn has_session(self) -> bool {
        !matches!(self, Self::Vacant | Self::Revoked)
    }
}

/// Whether the inbox is on the list of active ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    Unlisted,
    /// Listed, and no copy has come since a look in this second, of which it keeps the low bits.
    Quiet(u8),
    Busy,
}

/// The fields that every copy touches come first, to share cache lines with the lock.
#[repr(C)]
pub(crate) struct Inbox<P> {
    pub(super) key: SessionKey,
    pub(super) connection: u32,
    /// The copies that wait or are held, and their sizes.
    pub(super) len: u32,
    pub(super) bytes: usize,
    pub(super) queue: Queue<P>,
    pub(super) waker: Option<Waker>,
    pub(super) worker: Option<WorkerLink>,
    pub(super) options: InboxOptions,
    pub(super) extras: Option<Box<Extras<P>>>,
    pub(super) state: AttachState,
    pub(super) listing: Listing,
    /// Whether the next copy wakes the waker and the worker, as a change of state always does.
    pub(super) wants_copies: bool,
    /// Whether it is on its worker's list, and has yet to be yielded.
    pub(super) is_listed: bool,
    /// Whether it is on the list of inboxes that publishers wait for.
    pub(super) is_awaited: bool,
    /// Whether its copies are in the journal.
    pub(super) is_lasting: bool,
    /// The edition of the rights under which its plain copies need no word from the delivery hook, or 0.
    pub(crate) exempt_under: u8,
    /// The part of `len` and `bytes` that is at QoS 1 or 2.
    pub(super) reliable_len: u32,
    pub(super) reliable_bytes: usize,
    /// No waiting copy expires before this.
    pub(super) first_expiry: Second,
    /// The first connection of this session.
    pub(super) first_connection: u32,
    pub(super) next_receipt: u64,
    pub(super) identity: Identity,
}

pub(super) struct WorkerLink {
    pub(super) list: Arc<ReadyList>,
    pub(super) token: usize,
}

/// What an idle inbox does without.
pub(super) struct Extras<P> {
    pub(super) held: Held<P>,
    pub(super) replays: Option<Box<Replays>>,
    pub(super) strain: Option<Box<Strain<P>>>,
    pub(super) dropped: u64,
    pub(super) last_drop: Option<DropReason>,
    /// A wait before this was for no fault of the present connection.
    pub(super) aged_from: Second,
}

impl<P> Extras<P> {
    #[cold]
    pub(super) fn new() -> Box<Self> {
        let (held, aged_from) = (Held::default(), Second::ZERO);
        Box::new(Self { held, replays: None, strain: None, dropped: 0, last_drop: None, aged_from })
    }
}

/// What only an inbox that has been behind or full needs.
pub(super) struct Strain<P> {
    pub(super) pace: Option<Pace>,
    pub(super) waiters: Option<Waiters>,
    /// The groups that found it short of room, and must hear when a copy leaves.
    pub(super) passed_over_by: BTreeSet<GroupKey>,
    pub(super) kept: KeptValues<P>,
    /// Copies dropped for want of room that the session, and the router's hook, have not been told of.
    pub(super) missed: u64,
    pub(super) unreported: u64,
}

/// The publishers and groups that wait for the subscriber to catch up.
pub(super) struct Waiters {
    /// They go on when its load is down to either of these.
    pub(super) until: Load,
    pub(super) publishers: Option<Arc<Signal>>,
    pub(super) groups: BTreeSet<GroupKey>,
}

impl<P> Inbox<P> {
    pub(crate) fn vacant(slot: u32) -> Self {
        Self {
            key: SessionKey { slot, generation: 0 },
            connection: 0,
            first_connection: 0,
            state: AttachState::Vacant,
            listing: Listing::Unlisted,
            wants_copies: false,
            is_listed: false,
            is_awaited: false,
            is_lasting: false,
            exempt_under: 0,
            options: SessionOptions::new().inbox(),
            len: 0,
            bytes: 0,
            reliable_len: 0,
            reliable_bytes: 0,
            next_receipt: 0,
            first_expiry: Second::NEVER,
            queue: Queue::new(),
            waker: None,
            worker: None,
            extras: None,
            identity: Identity::VACANT,
        }
    }

    pub(crate) fn key(&self) -> SessionKey {
        self.key
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(crate) fn options(&self) -> InboxOptions {
        self.options
    }

    pub(crate) fn state(&self) -> AttachState {
        self.state
    }

    /// All its copies.
    pub(crate) fn len(&self) -> usize {
        self.len as usize + self.strain().map_or(0, |strain| strain.kept.len())
    }

    pub(crate) fn connection(&self) -> Connection {
        Connection { slot: self.key.slot, number: self.connection }
    }

    /// Whether `connection` may use the session.
    #[inline]
    pub(crate) fn check(&self, connection: Connection) -> Result<(), SessionEnded> {
        match self.state {
            _ if connection.number != self.connection => Err(SessionEnded::TakenOver),
            AttachState::Attached => Ok(()),
            AttachState::Failed(cause) => Err(cause),
            AttachState::Revoked => Err(SessionEnded::ByBroker),
            AttachState::Detached | AttachState::Vacant => Err(SessionEnded::TakenOver),
        }
    }

    /// Whether `connection` may still detach or end the session.
    pub(crate) fn check_owner(&self, connection: Connection) -> Result<(), SessionEnded> {
        self.check(connection).or_else(|ended| match ended {
            SessionEnded::Overflowed | SessionEnded::Disconnected(_) => Ok(()),
            _ => Err(ended),
        })
    }

    /// Whether `connection` was or is one of this session's.
    pub(crate) fn has_had(&self, connection: Connection) -> bool {
        let age = |number: u32| self.connection.wrapping_sub(number);
        age(connection.number) <= age(self.first_connection)
    }

    /// Gives a vacant slot to a session, whose first connection comes next.
    pub(crate) fn occupy(&mut self, identity: Identity) {
        (self.identity, self.first_connection) = (identity, self.connection.wrapping_add(1));
    }

    /// The number that the next copy takes.
    pub(crate) fn end(&self) -> u64 {
        self.queue.end()
    }

    #[inline]
    pub(crate) fn tail_address(&self) -> usize {
        self.queue.tail_address()
    }

    /// The copies that it has dropped for want of room since the last call.
    pub(crate) fn take_missed(&mut self) -> u64 {
        self.strain_mut().map_or(0, |strain| std::mem::take(&mut strain.missed))
    }

    /// The same count, kept apart for the router's hook.
    pub(crate) fn take_unreported(&mut self) -> u64 {
        self.strain_mut().map_or(0, |strain| std::mem::take(&mut strain.unreported))
    }

    #[inline]
    pub(super) fn extras(&mut self) -> &mut Extras<P> {
        self.extras.get_or_insert_with(Extras::new)
    }

    #[inline]
    pub(super) fn strain(&self) -> Option<&Strain<P>> {
        self.extras.as_ref()?.strain.as_deref()
    }

    #[inline]
    pub(super) fn strain_mut(&mut self) -> Option<&mut Strain<P>> {
        self.extras.as_mut()?.strain.as_deref_mut()
    }

    pub(super) fn strained(&mut self) -> &mut Strain<P> {
        self.extras().strain.get_or_insert_with(|| {
            let (passed_over_by, kept) = Default::default();
            let (pace, waiters) = (None, None);
            Box::new(Strain { pace, waiters, passed_over_by, kept, missed: 0, unreported: 0 })
        })
    }

    #[inline]
    pub(super) fn replays(&self) -> Option<&Replays> {
        self.extras.as_ref()?.replays.as_deref()
    }

    #[inline]
    pub(super) fn wake_receiver(&mut self, effects: &mut Effects<'_, P>) {
        if self.wants_copies {
            self.announce_copies(effects);
        }
    }

    fn announce_copies(&mut self, effects: &mut Effects<'_, P>) {
        self.wants_copies = false;
        effects.wake(self.waker.take());
        if let Some(link) = &self.worker
            && !std::mem::replace(&mut self.is_listed, true)
        {
            let (slot, first) = (self.key.slot, self.queue.first_addresses());
            effects.wake(link.list.push(Ready::Copies { slot, token: link.token, first }));
        }
    }

    /// Marks the inbox as having memory for `maintain` and the budget to look after.
    #[inline]
    pub(super) fn mark_active(&mut self, effects: &Effects<'_, P>) {
        if self.listing != Listing::Busy {
            self.mark_busy(effects);
        }
    }

    #[inline(never)]
    fn mark_busy(&mut self, effects: &Effects<'_, P>) {
        if std::mem::replace(&mut self.listing, Listing::Busy) == Listing::Unlisted {
            effects.tally.newly_active.lock().push(self.key.slot);
        }
    }

    /// Counts a copy against the limits.
    #[inline(always)]
    pub(super) fn add_load(&mut self, size: usize, is_reliable: bool) {
        self.len += 1;
        self.bytes += size;
        if is_reliable {
            self.reliable_len += 1;
            self.reliable_bytes += size;
        }
    }

    #[inline(always)]
    pub(super) fn remove_load(&mut self, size: usize, is_reliable: bool) {
        self.len -= 1;
        self.bytes -= size;
        if is_reliable {
            self.reliable_len -= 1;
            self.reliable_bytes -= size;
        }
    }

    /// The same for many copies, and for those of them that are at QoS 1 or 2.
    #[inline(always)]
    pub(super) fn remove_loads(&mut self, all: Load, reliable: Load) {
        self.len -= all.copies as u32;
        self.bytes -= all.bytes;
        self.reliable_len -= reliable.copies as u32;
        self.reliable_bytes -= reliable.bytes;
    }

    /// Counts a copy against the limits and the budget. Its message is [held](Effects::hold) already.
    #[inline(always)]
    pub(super) fn count_in(&mut self, entry: &Entry<P>, effects: &mut Effects<'_, P>) {
        self.add_load(entry.size(), entry.is_reliable());
        effects.charged += entry.cost();
        self.mark_active(effects);
    }

    #[inline(always)]
    pub(super) fn count_out(&mut self, entry: &Entry<P>, effects: &mut Effects<'_, P>) {
        self.remove_load(entry.size(), entry.is_reliable());
        effects.released += entry.cost();
        effects.release(&entry.envelope);
    }

    /// Counts a copy of this session's as dropped, and frees it later. Its message has been released.
    pub(crate) fn count_drop(
        &mut self,
        entry: Entry<P>,
        reason: DropReason,
        effects: &mut Effects<'_, P>,
    ) {
        let extras = self.extras();
        (extras.dropped, extras.last_drop) = (extras.dropped + 1, Some(reason));
        if !matches!(reason, DropReason::Expired | DropReason::Undeliverable) {
            let strain = self.strained();
            strain.missed += 1;
            strain.unreported += 1;
        }
        effects.discard(entry, reason, || Addressee::named(self.key, &self.identity));
    }
}
