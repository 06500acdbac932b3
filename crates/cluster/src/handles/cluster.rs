//! The handles that publish and claim.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use topicroute::{
    Confirmation, Message, Portable, PublishError, Published, Publisher, Unconfirmed,
};

use super::claim::PendingClaim;
use super::thread::Command;
use crate::node::publish::{Forwarded, Scratch};
use crate::node::state::Node;
use crate::types::backpressure::LinkBackpressure;
use crate::types::claim::Claimant;
use crate::types::error::ForwardError;
use crate::types::stats::ClusterStats;
use crate::wire::batch::Lane;
use crate::wire::frame::LARGEST_HEAD;

/// One router's place in a cluster, from [`ClusterBuilder::join`](crate::ClusterBuilder::join).
///
/// Its clones are the same node. When they and their publishers have all been dropped, the node stops
/// at once: have it [`leave`](Self::leave) first, to lose nothing.
pub struct Cluster<P = Bytes> {
    node: Arc<Node<P>>,
    commands: Arc<Commands>,
}

struct Commands(UnboundedSender<Command>);

impl Drop for Commands {
    fn drop(&mut self) {
        _ = self.0.send(Command::Stop);
    }
}

impl<P: Portable> Cluster<P> {
    pub(super) fn new(node: Arc<Node<P>>, commands: UnboundedSender<Command>) -> Self {
        Self { node, commands: Arc::new(Commands(commands)) }
    }

    /// Routes `message` on this node, and sends it once to each other node that may want it. It never
    /// waits for the network. A message published on the router itself stays on this node.
    ///
    /// Each group's copy goes to one of the nodes that have an attached member, in turn. While the link
    /// is down, a group with an attached member here is served here.
    ///
    /// A retained publish holds a lock while it is routed, so a hook must not publish one.
    pub fn publish(&self, message: Message<'_, P>) -> Result<Forwarded, ForwardError> {
        let route = |message: Message<'_, P>| self.node.router.publish(message);
        self.node.publish(message, &mut Scratch::default(), Some(route))
    }

    /// Sends `message` to the other nodes, and gives it to no subscriber here. A retained one is
    /// still stored. It is for a node whose router has [shut down](topicroute::Router::shut_down).
    pub fn forward(&self, message: Message<'_, P>) -> Result<Forwarded, ForwardError> {
        type Route<P> = fn(Message<'_, P>) -> Result<Published, PublishError>;
        self.node.publish(message, &mut Scratch::default(), None::<Route<P>>)
    }

    /// A handle for one worker that publishes often.
    pub fn publisher(&self) -> ClusterPublisher<P> {
        let (cluster, publisher) = (self.clone(), self.node.router.publisher());
        ClusterPublisher { cluster, publisher, scratch: Scratch::default() }
    }

    /// Takes a client id for a connection. Await it before opening or resuming the session.
    ///
    /// By then any other connection with the id has been closed, its will has gone out, and a session
    /// that is to be resumed is in this router. If the id's last node is silent, this waits for its
    /// [failure timeout](crate::ClusterBuilder::failure_timeout). The client then starts with no session,
    /// and that node ends its own when it returns.
    pub fn claim(&self, claimant: Claimant<'_, P>) -> PendingClaim {
        PendingClaim::new(&self.node, &self.commands.0, claimant)
    }

    /// Frees a client id's record in NATS, for a session that has ended while it had no connection. Call
    /// it from [`on_session_expired`](topicroute::RouterBuilder::on_session_expired).
    pub fn forget(&self, client_id: &str) {
        _ = self.commands.0.send(Command::Forget(client_id.to_owned()));
    }

    /// Ready once every subscription made before this call gets each message that is published from then
    /// on, on any node, and is in this router's journal if there is one. Await it before SUBACK.
    ///
    /// It waits out an outage, and fails only if the node leaves. A node that has just fallen silent
    /// delays it by up to two seconds.
    #[must_use = "await it"]
    pub fn subscribed(&self) -> Confirmation {
        self.node.when_subscribed().and(self.node.router.confirmation())
    }

    /// The same as [`subscribed`](Self::subscribed), and also each earlier publish has been confirmed or
    /// lost, and this node has routed all that its stream had.
    #[must_use = "await it"]
    pub fn round_trip(&self) -> Confirmation {
        let sent = Lane::BOTH.map(|lane| self.node.outbox.lock().when_sent(lane));
        sent.into_iter().fold(self.subscribed().and(self.node.when_caught_up()), Confirmation::and)
    }

    /// Waits until this node has nothing left to send: no message, no retained change for a bucket
    /// that is up, and no copy for a group whose members here have left.
    ///
    /// Call it once publishing has stopped. It waits out an outage, so give it a time limit.
    pub async fn drain(&self) -> Result<(), Unconfirmed> {
        // What the first brings here may have to be passed on.
        self.round_trip().await?;
        self.round_trip().and(self.node.retained.written()).await
    }

    /// Hands each detached session to another node, and stops this one. Close the connections and drop
    /// their claims first, and shut the router down afterwards. Gives how many sessions are still here.
    ///
    /// Those wait in the journal for the node's return if it has one, and are otherwise lost. It gives
    /// up a few seconds after the [failure timeout](crate::ClusterBuilder::failure_timeout) passes with no
    /// progress.
    pub async fn leave(&self) -> usize {
        let (done, kept) = oneshot::channel();
        _ = self.commands.0.send(Command::Leave(done));
        kept.await.unwrap_or_else(|_| self.node.router.stats().sessions)
    }

    /// What to wait for before publishing at QoS 1 or 2, if the way to any node is behind. A publish that
    /// finds the buffer full has no [`Forwarded`] to say so.
    pub fn backpressure(&self) -> Option<LinkBackpressure> {
        self.node.outbox.lock().backpressure()
    }

    /// The most bytes that a message's [encoded](Portable::encode) payload and its sender's id may take
    /// together, by the `max_payload` of the server or the account. Tell clients no more in CONNACK.
    pub fn max_message_size(&self) -> usize {
        self.node.largest_frame() - LARGEST_HEAD
    }

    /// The node's [name](crate::ClusterBuilder::name).
    pub fn name(&self) -> &str {
        &self.node.name
    }

    /// What the node holds, and has done. It reports the same to the `metrics` facade by itself.
    pub fn stats(&self) -> ClusterStats {
        self.node.stats()
    }
}

impl<P> Clone for Cluster<P> {
    fn clone(&self) -> Self {
        Self { node: Arc::clone(&self.node), commands: Arc::clone(&self.commands) }
    }
}

impl<P> fmt::Debug for Cluster<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cluster").field("stats", &self.node.stats()).finish_non_exhaustive()
    }
}

/// One worker's way to publish, faster than [`Cluster::publish`] because it keeps scratch space
/// and a [`Publisher`]. Keep one for each thread.
pub struct ClusterPublisher<P = Bytes> {
    cluster: Cluster<P>,
    publisher: Publisher<P>,
    scratch: Scratch,
}

impl<P: Portable> ClusterPublisher<P> {
    /// As [`Cluster::publish`].
    pub fn publish(&mut self, message: Message<'_, P>) -> Result<Forwarded, ForwardError> {
        let Self { cluster, publisher, scratch } = self;
        cluster.node.publish(
            message,
            scratch,
            Some(|message: Message<'_, P>| publisher.publish(message)),
        )
    }
}

impl<P> fmt::Debug for ClusterPublisher<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ClusterPublisher")
            .field("publisher", &self.publisher)
            .finish_non_exhaustive()
    }
}
