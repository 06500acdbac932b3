//! A session's handle in two halves, for a connection that reads and writes in separate tasks.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use topicroute_topic::SubscriptionFilter;

use super::router::Router;
use super::session::Session;
use crate::ops::lifecycle::set_expiry;
use crate::ops::operation::Operation;
use crate::ops::receive::settle;
use crate::ops::subscribe::{subscribe, unsubscribe};
use crate::sessions::Attachment;
use crate::types::delivery::Receipt;
use crate::types::error::{PublishError, SessionEnded, SubscribeError};
use crate::types::message::{Message, Payload};
use crate::types::published::Published;
use crate::types::subscription::{Subscribed, SubscriptionOptions, Unsubscribed};

/// All that a client's packets can ask of its session, from [`Session::split`].
///
/// It does not keep the session: once the receiving half has gone, only publishing still works.
pub struct PublishHalf<P = Bytes> {
    router: Router<P>,
    attachment: Attachment,
}

impl<P: Payload> Session<P> {
    /// Gives a half for the task that reads the socket, and this handle for the one that writes to it.
    /// Neither needs a lock around it.
    pub fn split(self) -> (PublishHalf<P>, Self) {
        let router = Router { core: Arc::clone(&self.core) };
        (PublishHalf { router, attachment: self.attachment.clone() }, self)
    }
}

impl<P: Payload> PublishHalf<P> {
    /// As [`Session::client_id`].
    pub fn client_id(&self) -> &str {
        self.attachment.identity.client_id()
    }

    fn sign<'a>(&'a self, message: Message<'a, P>) -> Message<'a, P> {
        let (client_id, principal) = self.attachment.identity.parts();
        message.sender(client_id).principal(principal)
    }

    /// As [`Router::send`], with the session's [sender](Message::sender) and [principal](Message::principal).
    pub async fn send(&self, message: Message<'_, P>) -> Result<Published, PublishError> {
        self.router.send(self.sign(message)).await
    }

    /// As [`Router::publish`], with the session's [sender](Message::sender) and [principal](Message::principal).
    pub fn publish(&self, message: Message<'_, P>) -> Result<Published, PublishError> {
        self.router.publish(self.sign(message))
    }

    /// As [`Session::subscribe`].
    pub fn subscribe(
        &self,
        filter: &SubscriptionFilter,
        options: SubscriptionOptions,
    ) -> Result<Subscribed, SubscribeError> {
        let core = &self.router.core;
        subscribe(core, &self.attachment, filter, options, &mut Operation::new(core))
    }

    /// As [`Session::unsubscribe`].
    pub fn unsubscribe(&self, filter: &SubscriptionFilter) -> Result<Unsubscribed, SessionEnded> {
        let core = &self.router.core;
        unsubscribe(core, &self.attachment, filter, &mut Operation::new(core))
    }

    /// As [`Session::settle`].
    pub fn settle(&self, receipt: Receipt) -> Result<bool, SessionEnded> {
        self.settle_all(&[receipt]).map(|settled| settled == 1)
    }

    /// As [`Session::settle_all`].
    pub fn settle_all(&self, receipts: &[Receipt]) -> Result<usize, SessionEnded> {
        let core = &self.router.core;
        settle(core, self.attachment.connection(), receipts, &mut Operation::new(core))
    }

    /// As [`Session::set_expiry`].
    pub fn set_expiry(&self, expiry: Duration) -> Result<(), SessionEnded> {
        let core = &*self.router.core;
        set_expiry(core, self.attachment.connection(), expiry, &mut Operation::new(core))
    }
}

impl<P> fmt::Debug for PublishHalf<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let client_id = &self.attachment.identity.client_id();
        out.debug_struct("PublishHalf").field("client_id", client_id).finish_non_exhaustive()
    }
}
