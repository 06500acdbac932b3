//! One session's bounded queue, and which connection may read it. Later sessions reuse its slot.
//!
//! A copy waits in the [`Queue`]. Once received it is gone, unless it is held until settled.

mod admit;
mod drain;
mod held;
mod queue;
mod ranked;
mod replays;
mod transfer;
mod upkeep;

use std::sync::Arc;
use std::task::Waker;

use arcstr::ArcStr;
use event_listener::Event;

use self::held::Held;
use self::queue::Queue;
use self::replays::Replays;
pub(crate) use self::replays::{Replay, ReplayTurn};
pub(crate) use self::transfer::Contents;
use crate::clock::Second;
use crate::effects::Effects;
use crate::entry::Entry;
use crate::keys::Connection;
use crate::options::InboxOptions;
use crate::{DropReason, SessionEnded, SessionKey, SessionOptions};

/// How things stand between the session and its latest connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    Attached,
    /// The handle fails, but its owner has yet to detach or end the session.
    Overflowed,
    Detached,
    /// The broker has ended the session. The slot waits for the handle to be dropped.
    Revoked,
    /// The slot has no session, or one that is being dismantled.
    Vacant,
}

/// Whether the [backlog](crate::backlog) lists this inbox.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Listing {
    Unlisted,
    /// Listed, and no copy has come since the last look.
    Quiet,
    Busy,
}

/// The fields that every copy touches come first, to share cache lines with the lock.
#[repr(C)]
pub(crate) struct Inbox<P> {
    key: SessionKey,
    connection: u32,
    /// The copies that wait or are held, and their sizes.
    len: u32,
    bytes: usize,
    queue: Queue<P>,
    waker: Option<Waker>,
    options: InboxOptions,
    extras: Option<Box<Extras<P>>>,
    link: Link,
    listing: Listing,
    /// Whether the waker is for copies too, or only for a change of link.
    wants_copies: bool,
    /// No waiting copy expires before this.
    first_expiry: Second,
    /// The first connection of this session.
    first_connection: u32,
    next_receipt: u64,
    client_id: ArcStr,
}

/// What an idle inbox does without.
struct Extras<P> {
    held: Held<P>,
    replays: Replays,
    /// The publishers that have been asked to wait.
    pressed: Option<Arc<Event>>,
    /// Those that wait for room with any member of a group.
    pressed_groups: Vec<Arc<Event>>,
}

impl<P> Inbox<P> {
    pub(crate) fn vacant(slot: u32) -> Self {
        Self {
            key: SessionKey { slot, generation: 0 },
            connection: 0,
            first_connection: 0,
            link: Link::Vacant,
            listing: Listing::Unlisted,
            wants_copies: false,
            options: SessionOptions::new().inbox,
            len: 0,
            bytes: 0,
            next_receipt: 0,
            first_expiry: Second::NEVER,
            queue: Queue::new(),
            waker: None,
            extras: None,
            client_id: ArcStr::new(),
        }
    }

    pub(crate) fn key(&self) -> SessionKey {
        self.key
    }

    pub(crate) fn client_id(&self) -> &ArcStr {
        &self.client_id
    }

    pub(crate) fn link(&self) -> Link {
        self.link
    }

    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    pub(crate) fn connection(&self) -> Connection {
        Connection { slot: self.key.slot, number: self.connection }
    }

    /// Whether `connection` may use the session.
    #[inline]
    pub(crate) fn check(&self, connection: Connection) -> Result<(), SessionEnded> {
        match self.link {
            _ if connection.number != self.connection => Err(SessionEnded::TakenOver),
            Link::Attached => Ok(()),
            Link::Overflowed => Err(SessionEnded::Overflowed),
            Link::Revoked => Err(SessionEnded::ByBroker),
            Link::Detached | Link::Vacant => Err(SessionEnded::TakenOver),
        }
    }

    /// Whether `connection` was or is one of this session's.
    pub(crate) fn has_had(&self, connection: Connection) -> bool {
        let age = |number: u32| self.connection.wrapping_sub(number);
        age(connection.number) <= age(self.first_connection)
    }

    /// Gives a vacant slot to a session, whose first connection comes next.
    pub(crate) fn occupy(&mut self, client_id: &str) {
        (self.client_id, self.first_connection) =
            (client_id.into(), self.connection.wrapping_add(1));
    }

    /// Starts a new connection, which fences any older one and will get the held copies again.
    pub(crate) fn connect(&mut self, options: InboxOptions, effects: &mut Effects<'_, P>) {
        self.connection = self.connection.wrapping_add(1);
        self.options = options;
        if let Some(extras) = &mut self.extras {
            extras.held.rewind();
        }
        // A takeover leaves the inbox as full as it was, but its options may not ask for a wait.
        if !self.is_pressing() {
            self.relieve(effects);
        }
    }

    /// Wakes whoever waits on the old state of things: the receiver, and unless the session is
    /// still attached, pressed publishers.
    pub(crate) fn set_link(&mut self, link: Link, effects: &mut Effects<'_, P>) {
        self.link = link;
        effects.wake(self.waker.take());
        if link != Link::Attached {
            self.relieve(effects);
        }
    }

    /// The place that the next copy takes.
    pub(crate) fn end(&self) -> u64 {
        self.queue.end()
    }

    #[inline]
    pub(crate) fn tail_address(&self) -> usize {
        self.queue.tail_address()
    }

    fn extras(&mut self) -> &mut Extras<P> {
        self.extras.get_or_insert_with(|| {
            Box::new(Extras {
                held: Held::new(),
                replays: Replays::default(),
                pressed: None,
                pressed_groups: Vec::new(),
            })
        })
    }

    fn relieve(&mut self, effects: &mut Effects<'_, P>) {
        if let Some(Extras { pressed, pressed_groups, .. }) = self.extras.as_deref_mut() {
            pressed
                .take()
                .into_iter()
                .chain(pressed_groups.drain(..))
                .for_each(|event| effects.relieve(event));
        }
    }

    /// Marks the inbox as having memory for the upkeep to look after.
    #[inline]
    fn touch(&mut self, effects: &mut Effects<'_, P>) {
        if std::mem::replace(&mut self.listing, Listing::Busy) == Listing::Unlisted {
            effects.enlist(self.key.slot);
        }
    }

    #[inline(always)]
    fn count_in(&mut self, entry: &Entry<P>, effects: &mut Effects<'_, P>) {
        self.len += 1;
        self.bytes += entry.size();
        effects.charge(entry);
        self.touch(effects);
    }

    #[inline(always)]
    fn count_out(&mut self, entry: &Entry<P>, effects: &mut Effects<'_, P>) {
        self.len -= 1;
        self.bytes -= entry.size();
        effects.release(entry);
    }

    fn discard(&mut self, entry: Entry<P>, reason: DropReason, effects: &mut Effects<'_, P>) {
        self.count_out(&entry, effects);
        effects.discard(entry, reason);
    }

    /// Lets go whoever was waiting for copies to leave.
    #[inline]
    fn announce_room(&mut self, effects: &mut Effects<'_, P>) {
        let Some(extras) = &self.extras else { return };
        if !extras.replays.is_empty() {
            effects.wake(self.waker.take_if(|_| self.wants_copies));
        }
        let has_pressed = extras.pressed.is_some() || !extras.pressed_groups.is_empty();
        if has_pressed && !self.is_past(self.options.soft_percent / 2) {
            self.relieve(effects);
        }
    }

    /// Whether it has more than this share of either limit.
    fn is_past(&self, percent: u8) -> bool {
        let share = |limit: usize| limit.saturating_mul(percent.into()) / 100;
        self.len() > share(self.options.messages as usize) || self.bytes > share(self.options.bytes)
    }
}
