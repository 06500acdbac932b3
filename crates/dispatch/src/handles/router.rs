//! The handle that opens sessions and publishes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use topicroute_topic::{SubscriptionFilter, TopicName};

use super::publisher::Publisher;
use super::send::{Attempt, Sending};
use super::session::Session;
use crate::effects::buffer::Effects;
use crate::inbox::AttachState;
use crate::ops::core::Core;
use crate::ops::hand_back::hand_back;
use crate::ops::lifecycle::{self, Existing};
use crate::ops::operation::Operation;
use crate::ops::publish::publish;
use crate::ops::recipients::name_recipients;
use crate::ops::subscribe::unsubscribe_client;
use crate::types::delivery::Delivery;
use crate::types::error::{DisconnectReason, HandBackError, OpenError, PublishError};
use crate::types::keys::Detached;
use crate::types::message::{Message, MessageParts, Payload};
use crate::types::options::SessionOptions;
use crate::types::published::{Published, Recipient};
use crate::types::route::Routes;
use crate::types::subscription::Unsubscribed;

/// Routes messages with payloads of type `P` to sessions. Its clones are the same router.
pub struct Router<P = Bytes> {
    pub(super) core: Arc<Core<P>>,
}

impl<P: Payload> Router<P> {
    /// Opens a session with no subscriptions and an empty inbox, as Clean Start asks. If
    /// `client_id` has one already, that one [ends](Session::end), and its handle is fenced.
    pub fn open(&self, client_id: &str, options: SessionOptions) -> Result<Session<P>, OpenError> {
        Session::open(&self.core, client_id, &options, Existing::End)
    }

    /// Attaches to the session of `client_id` and fences its older handle, or opens one if there is
    /// none, or it has expired or is another [principal](SessionOptions::principal)'s.
    /// [`Session::is_resumed`] says which.
    ///
    /// The [held](SessionOptions::hold_until_settled) copies come again first, and then those that
    /// wait, in order. The cost does not depend on the inbox or the plain subscriptions; a detached
    /// session takes one step for each of its groups.
    pub fn resume(
        &self,
        client_id: &str,
        options: SessionOptions,
    ) -> Result<Session<P>, OpenError> {
        Session::open(&self.core, client_id, &options, Existing::Resume)
    }

    /// Ends the session of `client_id`, attached or not, and says whether there was one.
    pub fn end(&self, client_id: &str) -> bool {
        let mut operation = Operation::new(&self.core);
        let remains = lifecycle::revoke(&self.core, client_id, |_, _| (), &mut operation);
        remains.map(|remains| remains.finish(&self.core, &mut operation)).is_some()
    }

    /// As [`Session::unsubscribe`], for the session of `client_id`, attached or not. Its client is not told.
    pub fn unsubscribe(&self, client_id: &str, filter: &SubscriptionFilter) -> Unsubscribed {
        unsubscribe_client(&self.core, client_id, filter, &mut Operation::new(&self.core))
    }

    /// Fails the handle of `client_id` with [`Disconnected`](crate::SessionEnded::Disconnected), and
    /// says whether it had one. Its owner then detaches or ends the session, as at any other close.
    pub fn disconnect(&self, client_id: &str, reason: DisconnectReason) -> bool {
        lifecycle::disconnect(&self.core, client_id, reason, &mut Operation::new(&self.core))
    }

    /// Ends a detached session, and says so, unless it has been resumed or ended since it gave
    /// `detached`. For plain expiry, [`SessionOptions::session_expiry`] is simpler.
    pub fn end_detached(&self, Detached(connection): Detached) -> bool {
        let (core, mut operation) = (&*self.core, Operation::new(&self.core));
        let end = || {
            lifecycle::end(core, connection, |state| state == AttachState::Detached, &mut operation)
        };
        let remains = core.sessions.has_slot(connection.slot).then(end).flatten();
        remains.map(|remains| remains.finish(core, &mut operation)).is_some()
    }

    /// Publishes `message` and waits out its [backpressure](crate::Backpressure), on any runtime.
    /// While the memory budget has no room for it, it waits and tries again.
    ///
    /// With default options, an `Ok` at QoS 1 or 2 means that every attached subscriber that has
    /// not [stalled](crate::Overflow::Reliable) will get it. If this is cancelled, the message has
    /// been routed whole or not at all.
    ///
    /// The task sleeps while it waits, once the router has seen that [`maintain`](Self::maintain)
    /// runs on a timer. Until then it yields in a loop, since nothing else would find a stall.
    pub async fn send(&self, message: Message<'_, P>) -> Result<Published, PublishError> {
        Sending::new(&self.core, message, self.attempt()).run().await
    }

    /// [`send`](Self::send) for a thread. After `timeout` it gives what [`publish`](Self::publish)
    /// would: [`OverBudget`](PublishError::OverBudget), or a result with its backpressure.
    /// `Duration::MAX` waits as long as it takes.
    pub fn blocking_send(
        &self,
        message: Message<'_, P>,
        timeout: Duration,
    ) -> Result<Published, PublishError> {
        Sending::new(&self.core, message, self.attempt()).block(timeout)
    }

    /// Puts one copy of `message` in the inbox of each session with a matching plain subscription,
    /// and of one member of each matching group. A retained message is stored first.
    ///
    /// It never waits, and leaves any [backpressure](Published::backpressure) to the caller.
    pub fn publish(&self, message: Message<'_, P>) -> Result<Published, PublishError> {
        let mut operation = Operation::new(&self.core);
        self.attempt()(message, &mut operation).map_err(|refusal| refusal.count(&operation))
    }

    /// Calls `visit`, with the payload, for each copy that [`publish`](Self::publish) would make, and makes none.
    ///
    /// It is for a broker that keeps its own queues. Hooks, No Local and the groups' strategies
    /// apply, and a retained message is stored. `visit` may call the router. The visits for one
    /// topic's retained messages come in the order that they were stored, unless one takes over
    /// 100 ms or starts inside another.
    pub fn route(
        &self,
        message: Message<'_, P>,
        visit: impl FnMut(Recipient<'_>, &P),
    ) -> Result<Published, PublishError> {
        let (core, mut operation) = (&*self.core, Operation::new(&self.core));
        name_recipients(core, message, &mut Routes::new(), self.finder(), visit, &mut operation)
            .map_err(|refusal| refusal.count(&operation))
    }

    /// Checks `message` against the [`$` policy](crate::DollarPolicy) and the
    /// [publish hook](crate::RouterBuilder::authorize_publish), and does no more. It is for a
    /// message that another node will route. A refusal is counted.
    pub fn admit(&self, message: &Message<'_, P>) -> Result<(), PublishError> {
        let admitted = self.core.policy.admit_message(message);
        admitted.map_err(|error| Operation::new(&self.core).tally.refuse(error))
    }

    /// A handle for one worker that publishes often.
    pub fn publisher(&self) -> Publisher<P> {
        Publisher::new(Arc::clone(&self.core))
    }

    /// Gives a group's copy that the client has not been sent to another member with room, at that
    /// member's QoS and with the expiry unchanged. It works after the session's handle is fenced.
    ///
    /// There is no need to call this for a held copy when its session ends.
    pub fn hand_back(&self, delivery: Delivery<P>) -> Result<(), HandBackError<P>> {
        let moved = hand_back(&self.core, &delivery, &mut Operation::new(&self.core));
        moved.map_err(|kind| HandBackError { kind, delivery })
    }

    /// Shows `hook` each of an ended session's copies that no other member of its group here can
    /// take, so that a cluster can send it to the members on other nodes.
    ///
    /// The message's audience is that group, and it has no sender. If the hook says that it has
    /// taken the copy, that counts as a delivery, and otherwise it is dropped for
    /// [`NoMember`](crate::DropReason::NoMember). The hook replaces any earlier one.
    pub fn on_no_member(&self, hook: impl Fn(MessageParts<'_, P>) -> bool + Send + Sync + 'static) {
        let earlier = self.core.hooks.on_no_member.write().replace(Arc::new(hook));
        drop(earlier);
    }

    #[inline]
    fn attempt(&self) -> impl Attempt<P> {
        |message: Message<'_, P>, effects: &mut Effects<'_, P>| {
            publish(&self.core, message, &mut Routes::new(), self.finder(), effects)
        }
    }

    #[inline]
    fn finder(&self) -> impl FnMut(&TopicName, &mut Routes) -> bool {
        |topic, routes| self.core.subscriptions.trie.find(topic, routes)
    }
}

impl<P> Clone for Router<P> {
    fn clone(&self) -> Self {
        Self { core: Arc::clone(&self.core) }
    }
}

impl<P> fmt::Debug for Router<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Router").field("stats", &self.core.stats()).finish_non_exhaustive()
    }
}
