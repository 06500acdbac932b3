//! The limits and habits of a session.

/// What a full inbox does about one more copy. Whatever is dropped is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// Drops the copy that arrives.
    #[default]
    DropNewest,
    /// Drops the oldest QoS 0 copy, which may be the one that arrives, or else the oldest.
    DropOldest,
    /// Drops the oldest copy that has a newer one on its topic, or else the oldest.
    KeepLatest,
    /// Drops the copy that arrives, and fails the handle with
    /// [`Overflowed`](crate::SessionEnded::Overflowed). What waits is kept for a resume.
    Disconnect,
    /// Past the [soft limit](SessionOptions::soft_limit_percent), gives publishers a
    /// [`Backpressure`](crate::Backpressure) to wait on, unless the session is detached. At the
    /// hard limit, drops the copy that arrives.
    Backpressure,
}

/// The limits and habits of one session. Resuming it replaces them.
#[derive(Clone, Debug)]
pub struct SessionOptions {
    pub(crate) inbox: InboxOptions,
    pub(crate) quota: Quota,
    pub(crate) detaches_on_drop: bool,
}

/// What a session may subscribe to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quota {
    pub(crate) subscriptions: u32,
    pub(crate) filter_bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct InboxOptions {
    pub(crate) bytes: usize,
    pub(crate) messages: u32,
    pub(crate) overflow: Overflow,
    pub(crate) soft_percent: u8,
    pub(crate) holds: bool,
}

impl SessionOptions {
    /// An inbox of 65,536 messages and 64 MiB, and 1,048,576 subscriptions whose filters take
    /// 256 MiB. None of it is reserved.
    pub const fn new() -> Self {
        let inbox = InboxOptions {
            bytes: 64 << 20,
            messages: 1 << 16,
            overflow: Overflow::DropNewest,
            soft_percent: 50,
            holds: false,
        };
        let quota = Quota { subscriptions: 1 << 20, filter_bytes: 256 << 20 };
        Self { inbox, quota, detaches_on_drop: false }
    }

    /// Sets the most copies in the inbox, waiting or held, up to 2³¹.
    #[must_use]
    pub const fn max_inbox_messages(mut self, messages: usize) -> Self {
        self.inbox.messages = capped(messages);
        self
    }

    /// Sets the most bytes of topics, payloads and subscription identifiers in the inbox. An empty
    /// inbox takes one message of any size, so that none is too large ever to be delivered.
    #[must_use]
    pub const fn max_inbox_bytes(mut self, bytes: usize) -> Self {
        self.inbox.bytes = bytes;
        self
    }

    /// Sets what happens at those limits.
    #[must_use]
    pub const fn overflow(mut self, overflow: Overflow) -> Self {
        self.inbox.overflow = overflow;
        self
    }

    /// Sets the share of either limit past which [`Overflow::Backpressure`] begins: 50 by default,
    /// and 99 at most. It ends at half that share. Leave room above it for one message from each
    /// publisher. Below it, the inbox takes a message of any size.
    #[must_use]
    pub const fn soft_limit_percent(mut self, percent: u8) -> Self {
        self.inbox.soft_percent = if percent < 100 { percent } else { 99 };
        self
    }

    /// Keeps each QoS 1 and 2 copy in the inbox after it is received, until it is
    /// [settled](crate::Session::settle). A resumed session gets these again, and an ended one
    /// passes them to its groups. Without this, receiving a copy settles it.
    #[must_use]
    pub const fn hold_until_settled(mut self, holds: bool) -> Self {
        self.inbox.holds = holds;
        self
    }

    /// Makes dropping the handle detach the session, and not end it, so that it outlives a
    /// connection's task that is cancelled or panics.
    #[must_use]
    pub const fn detach_on_drop(mut self, detaches: bool) -> Self {
        self.detaches_on_drop = detaches;
        self
    }

    /// Sets the most subscriptions, up to 2³¹. Replacing one is allowed at the limit.
    #[must_use]
    pub const fn max_subscriptions(mut self, subscriptions: usize) -> Self {
        self.quota.subscriptions = capped(subscriptions);
        self
    }

    /// Sets the most bytes in the filters of all its subscriptions, up to 2 GiB.
    #[must_use]
    pub const fn max_filter_bytes(mut self, bytes: usize) -> Self {
        self.quota.filter_bytes = capped(bytes);
        self
    }
}

/// A limit in the four bytes that every session has to keep for it.
const fn capped(limit: usize) -> u32 {
    if limit < 1 << 31 { limit as u32 } else { 1 << 31 }
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self::new()
    }
}
