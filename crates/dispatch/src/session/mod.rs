//! A connection's handle to its session.

mod lifecycle;
mod receive;
mod slot;
mod subscribe;
mod subscriptions;
mod table;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use self::lifecycle::Attachment;
pub(crate) use self::lifecycle::Existing;
pub(crate) use self::slot::Slot;
pub use self::subscribe::{Subscribed, Unsubscribed};
pub(crate) use self::table::Sessions;
use crate::inbox::{Inbox, Link};
use crate::keys::Connection;
use crate::router::Core;
use crate::sync::MutexGuard;
use crate::{OpenError, SessionEnded, SessionKey, SessionOptions};

/// One connection's handle to a client's subscriptions and inbox, from
/// [`Router::open`](crate::Router::open) or [`Router::resume`](crate::Router::resume).
///
/// Once the client id is opened again, every call on this handle fails and changes nothing.
/// Dropping it [ends](Self::end) the session, unless it is to
/// [detach on drop](SessionOptions::detach_on_drop).
pub struct Session<P = Bytes> {
    core: Arc<Core<P>>,
    attachment: Attachment,
}

/// Names one spell of a session's being detached, for
/// [`Router::end_detached`](crate::Router::end_detached). A broker keeps it with its expiry timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Detached(pub(crate) Connection);

impl<P> Session<P> {
    pub(crate) fn open(
        core: &Arc<Core<P>>,
        client_id: &str,
        options: &SessionOptions,
        existing: Existing,
    ) -> Result<Self, OpenError> {
        let attachment = core.open(client_id, options, existing, |_, _, _| ())?;
        Ok(Self { core: Arc::clone(core), attachment })
    }

    /// The id that it was opened with.
    pub fn client_id(&self) -> &str {
        &self.attachment.client_id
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
        self.lock_inbox().map(|inbox| inbox.len())
    }

    /// Leaves the session to go on collecting copies until it is resumed or ended.
    pub fn detach(mut self) -> Result<Detached, SessionEnded> {
        self.attachment.detaches_on_drop = true;
        let connection = self.attachment.connection();
        self.core.detach(connection).map(|()| Detached(connection))
    }

    /// What [`detach`](Self::detach) will give, for a handle that is to
    /// [detach on drop](SessionOptions::detach_on_drop). It ends nothing until then.
    pub fn when_detached(&self) -> Detached {
        Detached(self.attachment.connection())
    }

    /// Ends the session, at a cost in proportion to its own subscriptions and copies. Its groups'
    /// copies go to other members, except a QoS 2 one that is held; the rest are dropped.
    pub fn end(mut self) {
        self.attachment.detaches_on_drop = false;
    }

    #[inline]
    fn lock_inbox(&self) -> Result<MutexGuard<'_, Inbox<P>>, SessionEnded> {
        let connection = self.attachment.connection();
        let inbox = self.core.sessions.inbox(connection.slot).lock();
        inbox.check(connection).map(|()| inbox)
    }
}

impl<P> Drop for Session<P> {
    fn drop(&mut self) {
        let connection = self.attachment.connection();
        // The slot of a session that the broker has ended is freed by `end`, in either case.
        if !self.attachment.detaches_on_drop
            || self.core.detach(connection) == Err(SessionEnded::ByBroker)
        {
            self.core.end(connection, |link| link != Link::Vacant);
        }
    }
}

impl<P> fmt::Debug for Session<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Session").field("client_id", &self.client_id()).finish_non_exhaustive()
    }
}
