//! What a node holds, and has done.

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
        /// The buffer was full.
        BufferFull = "buffer_full",
        /// The link failed before the server confirmed it. It may have arrived all the same.
        LinkLost = "link_lost",
        /// It came on this cluster's subjects or from its bucket, and could not be read.
        Malformed = "malformed",
        /// It came after a later one from the same node, as can happen when a server fails.
        OutOfOrder = "out_of_order",
        /// It was a group's, and each node that it was passed on to had lost its last member.
        NoMember = "no_member",
        /// It was retained on another node, and this node's store is full.
        RetainedFull = "retained_full",
        /// It came for a subscriber that is behind, and this node's memory budget stayed spent.
        OverBudget = "over_budget",
    }
}

reasons! {
    /// Why a node had no use for a copy that it received.
    Surplus {
        /// Nobody here wanted it: a subscription had been widened, or had just ended.
        Unmatched = "unmatched",
        /// It had come already, through a subscription that overlaps.
        Duplicate = "duplicate",
        /// This node had published it.
        Echo = "echo",
    }
}

/// From [`Cluster::stats`](crate::Cluster::stats).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ClusterStats {
    /// Whether messages are being forwarded through a server.
    pub is_link_up: bool,
    /// Whether the node has read the bucket of retained messages, and follows it.
    pub is_bucket_up: bool,
    /// Times that the link went down.
    pub link_losses: u64,
    /// Errors that the server sent, such as for a permission that this node lacks.
    pub server_errors: u64,
    /// Messages that the server is known to have taken.
    pub forwarded: u64,
    /// Copies that came from the server, wanted or not.
    pub received: u64,
    /// Copies that were sent on because their group's last member here had left.
    pub passed_on: u64,
    /// The bytes of the messages that the server is not yet known to have.
    pub buffered_bytes: usize,
    /// The [limit](crate::ClusterBuilder::max_buffered_bytes) on those.
    pub buffer_limit: usize,
    /// Different plain filters that other nodes' messages can match.
    pub filters: usize,
    /// The NATS subscriptions that stand for them.
    pub subscriptions: usize,
    /// Those that stand for several.
    pub widened_subscriptions: usize,
    /// The [limit](crate::ClusterBuilder::subscription_budget) on `subscriptions`.
    pub subscription_budget: usize,
    /// Shared groups with a member here. Each has a queue subscription, outside the budget.
    pub groups: usize,
    /// Retained messages and deletions that the bucket is not yet known to have.
    pub unstored_retained: usize,
    pub(crate) losses: [u64; Loss::LABELS.len()],
    pub(crate) surpluses: [u64; Surplus::LABELS.len()],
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
