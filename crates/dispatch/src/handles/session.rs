//! A connection's handle to its session.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use topicroute_topic::SubscriptionFilter;

use crate::inbox::AttachState;
use crate::ops::core::Core;
use crate::ops::lifecycle::{self, Existing};
use crate::ops::operation::Operation;
use crate::ops::receive::lock_inbox;
use crate::ops::subscribe::{subscribe, unsubscribe};
use crate::sessions::Attachment;
use crate::types::error::{OpenError, SessionEnded, SubscribeError};
use crate::types::identity::Identity;
use crate::types::keys::{Detached, SessionKey};
use crate::types::message::Payload;
use crate::types::options::SessionOptions;
use crate::types::subscription::{Subscribed, SubscriptionOptions, Unsubscribed};

/// One connection's handle to a client's subscriptions and inbox, from
/// [`Router::open`](crate::Router::open) or [`Router::resume`](crate::Router::resume).
///
/// Once the client id is opened again, every call on this handle fails and changes nothing.
/// Dropping one from `open` [ends](Self::end) the session, and dropping one from `resume`
/// [detaches](Self::detach) it, unless its options [say otherwise](SessionOptions::detach_on_drop).
pub struct Session<P = Bytes> {
    pub(super) core: Arc<Core<P>>,
    pub(super) attachment: Attachment,
    /// A clone of the task's waker, ready for the inbox, which must not make one under its lock.
    pub(super) spare_waker: Option<Waker>,
    pub(super) has_joined_worker: bool,
    on_drop: OnDrop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnDrop {
    FollowOptions,
    End,
    Nothing,
}

impl<P> Session<P> {
    pub(super) fn open(
        core: &Arc<Core<P>>,
        client_id: &str,
        options: &SessionOptions,
        existing: Existing,
    ) -> Result<Self, OpenError> {
        let mut operation = Operation::new(core);
        let identity = Identity::new(client_id, options.principal.as_deref());
        let attachment =
            lifecycle::open(core, identity, options, existing, |_, _, _| (), &mut operation)?;
        let session = Self {
            core: Arc::clone(core),
            attachment,
            spare_waker: None,
            has_joined_worker: false,
            on_drop: OnDrop::FollowOptions,
        };
        // If a hook's panic goes on from here, it drops the handle, and no session is left without one.
        drop(operation);
        Ok(session)
    }

    /// The id that it was opened with.
    pub fn client_id(&self) -> &str {
        self.attachment.identity.client_id()
    }

    /// The [principal](SessionOptions::principal) that it was opened with.
    pub fn principal(&self) -> Option<&str> {
        self.attachment.identity.principal()
    }

    /// What names this session in a [`Recipient`](crate::Recipient) and to the hooks.
    pub fn key(&self) -> SessionKey {
        self.attachment.key
    }

    /// Whether the session was there before this handle: CONNACK's Session Present.
    pub fn is_resumed(&self) -> bool {
        self.attachment.is_resumed
    }

    /// The copies in the inbox, waiting or held.
    pub fn queued(&self) -> Result<usize, SessionEnded> {
        lock_inbox(&self.core, self.attachment.connection()).map(|inbox| inbox.len())
    }

    /// How many copies the session has lost for want of room since the last call, on any of its
    /// connections. Call it after a resume to learn whether there is a gap.
    pub fn take_missed(&self) -> Result<u64, SessionEnded> {
        lock_inbox(&self.core, self.attachment.connection()).map(|mut inbox| inbox.take_missed())
    }

    /// Whether it is behind, so that it will [stall](crate::Overflow::Reliable) unless it goes on
    /// receiving and settling. A connection that has paused its reads should then still read its
    /// acknowledgements.
    pub fn is_behind(&self) -> bool {
        let inbox = lock_inbox(&self.core, self.attachment.connection());
        inbox.is_ok_and(|inbox| inbox.is_paced() || inbox.is_behind(self.core.budget.fair_share()))
    }

    /// Says that the client has taken this many bytes of what was received, so that one that needs
    /// seconds for a large message does not count as [stalled](crate::Overflow::Reliable).
    pub fn report_progress(&self, bytes: usize) {
        let mut operation = Operation::new(&self.core);
        if let Ok(mut inbox) = lock_inbox(&self.core, self.attachment.connection()) {
            inbox.report_progress(bytes, &mut operation);
        }
    }

    /// Replaces its [expiry](SessionOptions::session_expiry), as a DISCONNECT packet may.
    pub fn set_expiry(&self, expiry: Duration) -> Result<(), SessionEnded> {
        let mut operation = Operation::new(&self.core);
        lifecycle::set_expiry(&self.core, self.attachment.connection(), expiry, &mut operation)
    }

    /// Leaves the session to go on collecting copies until it is resumed, ends or expires.
    pub fn detach(mut self) -> Result<Detached, SessionEnded> {
        self.leave_worker();
        let (core, connection) = (&*self.core, self.attachment.connection());
        let mut operation = Operation::new(core);
        let detached = lifecycle::detach(
            core,
            connection,
            &mut core.sessions.record(connection.slot),
            &mut operation,
        );
        // The slot of a session that the broker has ended is freed by ending it again.
        self.on_drop =
            if detached == Err(SessionEnded::ByBroker) { OnDrop::End } else { OnDrop::Nothing };
        detached.map(|()| Detached(connection)).map_err(|ended| core.explain(ended))
    }

    /// What [`detach`](Self::detach) will give, for a handle that is to
    /// [detach on drop](SessionOptions::detach_on_drop). It ends nothing until then.
    pub fn when_detached(&self) -> Detached {
        Detached(self.attachment.connection())
    }

    /// Ends the session, at a cost in proportion to its own subscriptions and copies. Its groups'
    /// copies go to other members, except a QoS 2 one that is held; the rest are dropped.
    pub fn end(mut self) {
        self.on_drop = OnDrop::End;
    }

    /// So that no worker is told of an end that the handle's owner asked for.
    fn leave_worker(&self) {
        if self.has_joined_worker
            && let Ok(mut inbox) = lock_inbox(&self.core, self.attachment.connection())
        {
            inbox.leave_worker(|_| true);
        }
    }
}

impl<P: Payload> Session<P> {
    /// Subscribes, or replaces the options for the same filter without losing a message.
    ///
    /// Each matching publish that starts after this returns is routed here. Retained messages are
    /// replayed as the inbox drains, ahead of those.
    pub fn subscribe(
        &self,
        filter: &SubscriptionFilter,
        options: SubscriptionOptions,
    ) -> Result<Subscribed, SubscribeError> {
        subscribe(&self.core, &self.attachment, filter, options, &mut Operation::new(&self.core))
    }

    /// Removes the subscription whose filter has just these bytes, and ends its unfinished replays,
    /// unless the session [finishes them](SessionOptions::finish_replays).
    ///
    /// No publish that starts after this returns is routed through it. Copies in the inbox stay.
    pub fn unsubscribe(&self, filter: &SubscriptionFilter) -> Result<Unsubscribed, SessionEnded> {
        unsubscribe(&self.core, &self.attachment, filter, &mut Operation::new(&self.core))
    }
}

impl<P> Drop for Session<P> {
    fn drop(&mut self) {
        if self.on_drop == OnDrop::Nothing {
            return;
        }
        self.leave_worker();
        let (core, connection) = (&*self.core, self.attachment.connection());
        let mut operation = Operation::new(core);
        if self.on_drop == OnDrop::FollowOptions {
            // If the record is no longer this connection's, neither step does anything.
            let mut record = core.sessions.record(connection.slot);
            if record.detaches_on_drop {
                _ = lifecycle::detach(core, connection, &mut record, &mut operation);
                return;
            }
        }
        let is_due = |state| state != AttachState::Vacant;
        if let Some(remains) = lifecycle::end(core, connection, is_due, &mut operation) {
            remains.finish(core, &mut operation);
        }
    }
}

impl<P> fmt::Debug for Session<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Session").field("client_id", &self.client_id()).finish_non_exhaustive()
    }
}
