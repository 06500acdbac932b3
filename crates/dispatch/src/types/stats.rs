//! What a router reports about itself.

use topicroute_trie::{CacheStats, TrieStats};

use super::error::PublishError;
use super::survey::WorstQueues;

/// Why a copy never reached its subscriber.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DropReason {
    /// The inbox was at its limit of messages or bytes.
    InboxFull,
    /// The session ended, before the copy reached its inbox or while it was there.
    SessionEnded,
    /// The inbox was full, and there was a newer message on the same topic: under
    /// [`KeepLatest`](crate::Overflow::KeepLatest), or a newer retained one.
    Superseded,
    /// The [memory budget](crate::RouterBuilder::memory_budget) ran out, and this copy was shed.
    MemoryBudget,
    /// The message expired while the copy waited.
    Expired,
    /// The delivery hook said no: for a group's copy, to every member.
    NotAuthorized,
    /// The group had no member, or none with a place for an ended member's copy.
    NoMember,
    /// The broker could not send it, and called [`Session::discard`](crate::Session::discard).
    Undeliverable,
}

impl DropReason {
    /// Every reason.
    pub const ALL: &[Self] = &[
        Self::InboxFull,
        Self::SessionEnded,
        Self::Superseded,
        Self::MemoryBudget,
        Self::Expired,
        Self::NotAuthorized,
        Self::NoMember,
        Self::Undeliverable,
    ];

    /// The value of the `reason` label in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InboxFull => "inbox_full",
            Self::SessionEnded => "session_ended",
            Self::Superseded => "superseded",
            Self::MemoryBudget => "memory_budget",
            Self::Expired => "expired",
            Self::NotAuthorized => "not_authorized",
            Self::NoMember => "no_member",
            Self::Undeliverable => "undeliverable",
        }
    }
}

/// What a router holds, and has done since it was built.
///
/// When nothing is under way, `copies` is `deliveries` plus [`dropped`](Self::dropped) plus
/// `queued`. Otherwise the counts are read one by one, and may disagree a little.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouterStats {
    /// Sessions, attached or not.
    pub sessions: usize,
    /// Those of them that are detached.
    pub detached_sessions: usize,
    /// Those that have [stalled](crate::Overflow::Reliable). This and the next three are what
    /// [`maintain`](crate::Router::maintain) found in its last round of the inboxes.
    pub stalled_sessions: usize,
    /// Attached sessions that have stalled, that are losing copies for want of room, or that have
    /// 100 copies of which the first has waited ten seconds.
    pub lagging_sessions: usize,
    /// The deepest and the oldest queue of an attached session.
    pub attached_queues: WorstQueues,
    /// The same for the detached ones.
    pub detached_queues: WorstQueues,
    /// Publishers that are waiting on a [`Backpressure`](crate::Backpressure).
    pub slowed_publishers: usize,
    /// Client ids that have been [taken over](crate::Router::takeovers) five times in a row.
    pub contested_client_ids: usize,
    /// Subscriptions, plain and shared.
    pub subscriptions: usize,
    /// Shared groups.
    pub groups: usize,
    /// Their members, which are the shared subscriptions.
    pub group_members: usize,
    /// Groups whose members are all detached.
    pub unattended_groups: usize,
    /// Groups that are [unserved](crate::Router::unserved_groups).
    pub unserved_groups: usize,
    /// Copies in inboxes, waiting or held.
    pub queued: usize,
    /// What those count for against the memory budget.
    pub queued_bytes: usize,
    /// The [memory budget](crate::RouterBuilder::memory_budget).
    pub memory_budget: usize,
    /// All that counts against it: queues, retained messages, sessions, subscriptions and
    /// [reservations](crate::Reservation).
    pub memory_used: usize,
    /// Retained messages.
    pub retained: usize,
    /// The bytes of their topics, payloads and senders' ids.
    pub retained_bytes: usize,
    /// Messages routed, to anyone or no one.
    pub publishes: u64,
    /// The bytes of their topics and payloads.
    pub published_bytes: u64,
    /// Messages refused with a [`PublishError`].
    pub refused: u64,
    /// Messages for [everyone](crate::Audience::Everyone) whose topic no filter matched.
    pub unmatched: u64,
    /// Pairs of a message and a plain subscription or group that it matched.
    pub matches: u64,
    /// Copies made for inboxes: of those matches once merged, of replays, and of what was restored.
    /// One that is given back after it was settled counts again.
    pub copies: u64,
    /// Copies that sessions have received and settled.
    pub deliveries: u64,
    /// Copies of retained messages made for new subscriptions.
    pub replays: u64,
    /// Copies that moved from one member of a group to another.
    pub hand_backs: u64,
    /// Publishes that returned [`Backpressure`](crate::Backpressure).
    pub backpressured: u64,
    /// Handles failed by [`Overflow::Disconnect`](crate::Overflow::Disconnect).
    pub overflow_disconnects: u64,
    /// Retained messages removed because they expired.
    pub retained_expired: u64,
    /// Detached sessions ended because they [expired](crate::SessionOptions::session_expiry).
    pub sessions_expired: u64,
    /// Times that a subscriber was found to have [stalled](crate::Overflow::Reliable).
    pub stalls: u64,
    /// Connections that took their client id over from an open one.
    pub takeovers: u64,
    /// Subscriptions added, replacements aside.
    pub subscribes: u64,
    /// Subscriptions removed, by unsubscribing or with their session.
    pub unsubscribes: u64,
    /// The memory of the changes that wait for the [journal](crate::Journal)'s writer.
    pub journal_backlog_bytes: usize,
    /// The journal's commits that have been confirmed.
    pub journal_commits: u64,
    /// Whether the journal has failed, so that nothing is [confirmed](crate::Router::confirmation).
    pub has_journal_failed: bool,
    /// The index of subscriptions, in which a whole group counts as one.
    pub trie: TrieStats,
    /// The caches of all [`Publisher`](crate::Publisher)s. Each adds its share every 64 topics.
    pub cache: CacheStats,
    pub(crate) drops: [u64; DropReason::ALL.len()],
    pub(crate) refusals: [u64; PublishError::REASONS.len()],
}

impl RouterStats {
    /// Copies dropped for any reason.
    pub fn dropped(&self) -> u64 {
        self.drops.iter().sum()
    }

    /// Copies dropped for this reason.
    pub fn dropped_for(&self, reason: DropReason) -> u64 {
        self.drops[reason as usize]
    }
}
