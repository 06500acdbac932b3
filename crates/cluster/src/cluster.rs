use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use topicroute::{Message, Router};

use crate::groups::Groups;
use crate::outbox::Outbox;
use crate::retained::Retained;
use crate::subject::Subjects;
use crate::{
    ClusterPublisher, ClusterStats, Confirmation, Event, ForwardError, Forwarded, LinkBackpressure,
    LinkLost, Loss, Portable,
};

pub(crate) type EventHook = Arc<dyn Fn(&Event) + Send + Sync>;

/// What the handles and the link's thread share.
///
/// The ledger of retained messages is locked before the router is called. The outbox and the stats
/// are locked alone, and last.
pub(crate) struct Node<P> {
    /// Random, so a node that starts again is a new one.
    pub(crate) id: u64,
    pub(crate) router: Router<P>,
    pub(crate) subjects: Subjects,
    pub(crate) outbox: Outbox,
    pub(crate) groups: Groups,
    pub(crate) retained: Retained,
    /// That of the server last connected to.
    pub(crate) max_payload: AtomicUsize,
    pub(crate) stats: Mutex<ClusterStats>,
    pub(crate) on_event: EventHook,
}

impl<P> Node<P> {
    pub(crate) fn count_loss(&self, reason: Loss, messages: usize) {
        self.stats.lock().losses[reason as usize] += messages as u64;
    }

    pub(crate) fn stats(&self) -> ClusterStats {
        let (is_bucket_up, unstored_retained) = self.retained.state();
        ClusterStats {
            is_link_up: self.outbox.is_up(),
            buffered_bytes: self.outbox.bytes(),
            buffer_limit: self.outbox.limit,
            is_bucket_up,
            unstored_retained,
            ..self.stats.lock().clone()
        }
    }
}

/// One router's place in a cluster, from [`ClusterBuilder::join`](crate::ClusterBuilder::join).
///
/// Its clones are the same node. When they and their publishers have all been dropped, the node
/// leaves at once: [`drain`](Self::drain) it first, to lose nothing.
pub struct Cluster<P = Bytes> {
    pub(crate) node: Arc<Node<P>>,
    pub(crate) _stops_when_dropped: Arc<oneshot::Sender<()>>,
}

impl<P: Portable> Cluster<P> {
    /// Routes `message` on this node, and sends it to each other node that may want it. It never
    /// waits for the network. A message published on the router itself stays on this node.
    ///
    /// A group's copy goes through NATS, which chooses a node that has a member. While the link is
    /// down or the buffer is full, a group with a member here is served at once, and only here.
    ///
    /// A retained publish holds a lock while it is routed, so a hook must not call the cluster.
    pub fn publish(&self, message: Message<'_, P>) -> Result<Forwarded, ForwardError> {
        self.node.publish(message, &mut Vec::new(), |message| self.node.router.publish(message))
    }

    /// Sends `message` to the other nodes, and gives it to no subscriber here. A retained one is
    /// still stored. It is for the wills of a node whose router has [shut down](Router::shut_down).
    pub fn forward(&self, message: Message<'_, P>) -> Result<Forwarded, ForwardError> {
        self.node.forward(message)
    }

    /// A handle for one worker that publishes often.
    pub fn publisher(&self) -> ClusterPublisher<P> {
        ClusterPublisher::new(self.clone())
    }

    /// Ready once the connected server has every subscription made before this call, and each
    /// earlier publish has been confirmed or lost.
    ///
    /// It waits out an outage, and fails only if the node leaves. NATS does not say when interest
    /// has reached the other servers of its own cluster, which takes a moment more.
    #[must_use = "await it"]
    pub fn round_trip(&self) -> Confirmation {
        self.node.outbox.round_trip().and(self.node.router.confirmation())
    }

    /// Waits until this node has nothing left to send: no message, no retained change for a bucket
    /// that is up, and no copy for a group whose members here have left.
    ///
    /// Call it once publishing has stopped. It waits out an outage, so give it a time limit.
    pub async fn drain(&self) -> Result<(), LinkLost> {
        loop {
            self.round_trip().await?;
            self.node.retained.written().await?;
            if self.node.outbox.bytes() == 0 {
                return Ok(());
            }
        }
    }

    /// What to wait for before publishing, if the link is up and behind. A publish that finds the
    /// buffer full has no [`Forwarded`] to say so.
    pub fn backpressure(&self) -> Option<LinkBackpressure> {
        self.node.outbox.backpressure()
    }

    /// What the node holds, and has done. It reports the same to the `metrics` facade by itself.
    pub fn stats(&self) -> ClusterStats {
        self.node.stats()
    }
}

impl<P> Clone for Cluster<P> {
    fn clone(&self) -> Self {
        let stop = Arc::clone(&self._stops_when_dropped);
        Self { node: Arc::clone(&self.node), _stops_when_dropped: stop }
    }
}

impl<P> fmt::Debug for Cluster<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cluster").field("stats", &self.node.stats()).finish_non_exhaustive()
    }
}
