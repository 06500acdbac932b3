//! What a node holds, and has done.

use std::time::Duration;

macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($(#[$help:meta])* $variant:ident = $label:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$help])* $variant,)*
        }

        impl $name {
            /// The values of the `reason` label in metrics, in the variants' order.
            pub(crate) const LABELS: &[&str] = &[$($label),*];
        }
    };
}

reasons! {
    /// Why a message was dropped or refused between nodes.
    Loss {
        /// Its name or its size is beyond the server's limits.
        TooLarge = "too_large",
        /// The buffer for a node was full: of QoS 0 that the node does not take, or while the link is down.
        BufferFull = "buffer_full",
        /// It was at QoS 0, and a link or a node failed while it was on its way.
        LinkLost = "link_lost",
        /// It came on this cluster's subjects or from its bucket, and could not be read.
        Malformed = "malformed",
        /// It was retained at QoS 0, and came after a later value from the same node.
        OutOfOrder = "out_of_order",
        /// It was a group's, whose last member went while it was on its way.
        NoMember = "no_member",
        /// It was retained on another node, and this node's store is full.
        RetainedFull = "retained_full",
        /// It came at QoS 0 for a subscriber that is behind, and this node's memory budget stayed spent.
        OverBudget = "over_budget",
        /// It passed the [retention](crate::ClusterBuilder::retention) unread, or JetStream lost it.
        Gap = "gap",
        /// It was for a session that was moving, and that was lost or found no room.
        Handover = "handover",
        /// It was a will that the router refused.
        WillRefused = "will_refused",
    }
}

reasons! {
    /// Why a node had no use for a copy that it received.
    Surplus {
        /// Nobody here wanted it: a subscription had been widened, or had just ended.
        Unmatched = "unmatched",
        /// It had come already, and was sent again since its acknowledgement was late.
        Duplicate = "duplicate",
        /// This node had sent it to itself for a group, whose members here have since gone.
        Echo = "echo",
        /// It expired on its way.
        Expired = "expired",
    }
}

/// From [`Cluster::stats`](crate::Cluster::stats).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ClusterStats {
    /// Whether the node is in touch with JetStream, so that messages are forwarded.
    pub is_link_up: bool,
    /// Whether the node has read the bucket of retained messages, and follows it.
    pub is_bucket_up: bool,
    /// Times that the link went down.
    pub link_losses: u64,
    /// Errors that the server sent, such as for a permission that this node lacks.
    pub server_errors: u64,
    /// Messages sent, once for each node. Those at QoS 1 and 2 are in its stream.
    pub forwarded: u64,
    /// Copies that came from the server, wanted or not.
    pub received: u64,
    /// Copies that were sent on because their group's last member here had left.
    pub passed_on: u64,
    /// The bytes of the messages that the server is not yet known to have.
    pub buffered_bytes: usize,
    /// The [limit](crate::ClusterBuilder::max_buffered_bytes) on those for one node.
    pub buffer_limit: usize,
    /// Different plain filters that other nodes' messages can match.
    pub filters: usize,
    /// The patterns that stand for them, which the other nodes know.
    pub subscriptions: usize,
    /// Those that stand for several.
    pub widened_subscriptions: usize,
    /// The [limit](crate::ClusterBuilder::subscription_budget) on `subscriptions`.
    pub subscription_budget: usize,
    /// Shared groups with a member here. They are outside the budget.
    pub groups: usize,
    /// Retained messages and deletions that the bucket is not yet known to have.
    pub unstored_retained: usize,
    /// Sessions that have come from other nodes.
    pub sessions_received: u64,
    /// The other nodes, by name.
    pub peers: Vec<PeerStats>,
    pub(crate) losses: [u64; Loss::LABELS.len()],
    pub(crate) surpluses: [u64; Surplus::LABELS.len()],
}

/// Another node, as this one sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerStats {
    /// Its [name](crate::ClusterBuilder::name).
    pub name: String,
    /// Whether it has been heard from within its [failure timeout](crate::ClusterBuilder::failure_timeout).
    pub is_up: bool,
    /// This node's messages at QoS 1 and 2 that it has yet to route.
    pub lag_messages: u64,
    /// How long the first of those has waited.
    pub lag: Duration,
}

impl ClusterStats {
    /// Messages dropped or refused for any reason.
    pub fn dropped(&self) -> u64 {
        self.losses.iter().sum()
    }

    /// Messages dropped or refused for this reason.
    pub fn dropped_for(&self, reason: Loss) -> u64 {
        self.losses[reason as usize]
    }

    /// Received copies that the node had no use for, for this reason.
    pub fn surplus_for(&self, reason: Surplus) -> u64 {
        self.surpluses[reason as usize]
    }
}
