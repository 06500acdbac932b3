//! Per-session limits, overflow policy and expiry.

use std::time::Duration;

use arcstr::ArcStr;

use super::clock::Nanos;

/// What a full inbox does about one more copy. Whatever is dropped is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// Drops the copy that arrives.
    DropNewest,
    /// Drops the oldest QoS 0 copy, which may be the one that arrives, or else the oldest.
    DropOldest,
    /// Drops the oldest copy that has a newer one on its topic, or else the oldest.
    KeepLatest,
    /// Drops the copy that arrives, and fails the handle with
    /// [`Overflowed`](crate::SessionEnded::Overflowed). What waits is kept for a resume.
    Disconnect,
    /// Past the [soft limit](SessionOptions::soft_limit_percent), gives the publishers of copies at
    /// any QoS a [`Backpressure`](crate::Backpressure) to wait on, however long the subscriber
    /// takes. While the session is attached it drops nothing, and passes its limits if publishers do
    /// not wait. While it is detached, it drops the copy that arrives.
    Backpressure,
    /// Keeps every QoS 1 and 2 copy for a subscriber that is attached and has not stalled, and
    /// [slows their publishers](SessionOptions::slow_publishers) when it is behind. A full inbox
    /// drops its oldest QoS 0 copy, which slows nobody.
    ///
    /// A subscriber that is behind has **stalled** once it takes nothing for a second, or takes
    /// under 50 copies and under 256 KiB in five seconds (a quarter of its limits, if that is less).
    /// Receiving and settling both count. It then holds nobody up, and until it speeds up again,
    /// overflows as a detached session does: as [`DropOldest`](Self::DropOldest).
    ///
    /// A copy of a topic's current retained message is kept even then, outside the limits.
    #[default]
    Reliable,
}

impl Overflow {
    /// Whether a copy that waits may have to make way for one that arrives.
    pub(crate) fn evicts(self) -> bool {
        matches!(self, Self::DropOldest | Self::KeepLatest | Self::Reliable)
    }
}

/// One session's principal, limits, overflow policy and expiry. Resuming it replaces them.
#[derive(Clone, Debug)]
pub struct SessionOptions {
    inbox: InboxOptions,
    pub(crate) quota: Quota,
    pub(crate) expiry: Option<Nanos>,
    pub(crate) detaches_on_drop: Option<bool>,
    slows_publishers: Option<bool>,
    pub(crate) principal: Option<ArcStr>,
    pub(crate) finishes_replays: bool,
    pub(crate) is_takeover: Option<bool>,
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
    pub(crate) slows_publishers: bool,
}

impl SessionOptions {
    /// An inbox of 65,536 messages and 64 MiB, and 1,048,576 subscriptions whose filters take
    /// 256 MiB. None of it is reserved.
    pub const fn new() -> Self {
        let inbox = InboxOptions {
            bytes: 64 << 20,
            messages: 1 << 16,
            overflow: Overflow::Reliable,
            soft_percent: 50,
            holds: false,
            slows_publishers: true,
        };
        let quota = Quota { subscriptions: 1 << 20, filter_bytes: 256 << 20 };
        Self {
            inbox,
            quota,
            expiry: None,
            detaches_on_drop: None,
            slows_publishers: None,
            principal: None,
            finishes_replays: false,
            is_takeover: None,
        }
    }

    pub(crate) fn of_inbox(inbox: InboxOptions) -> Self {
        Self { inbox, slows_publishers: Some(inbox.slows_publishers), ..Self::new() }
    }

    pub(crate) fn inbox(&self) -> InboxOptions {
        let by_policy = matches!(self.inbox.overflow, Overflow::Reliable | Overflow::Backpressure);
        InboxOptions { slows_publishers: self.slows_publishers.unwrap_or(by_policy), ..self.inbox }
    }

    /// Says who the client has proved to be, such as a user's name. Every hook gets it. A session is
    /// [resumed](crate::Router::resume) only under the principal that it was opened with, or with none
    /// both times. Under any other it ends, and a clean one takes its client id.
    #[must_use]
    pub fn principal<'a>(mut self, principal: impl Into<Option<&'a str>>) -> Self {
        self.principal = principal.into().map(ArcStr::from);
        self
    }

    /// Says whether this connection counts as a [takeover](crate::Router::takeovers), for a broker
    /// that closes the older one itself. By default it does if it fences an attached handle.
    #[must_use]
    pub const fn counts_as_takeover(mut self, is_takeover: bool) -> Self {
        self.is_takeover = Some(is_takeover);
        self
    }

    /// Lets a replay of retained messages finish after its [unsubscribe](crate::Session::unsubscribe),
    /// for clients that subscribe only to read them. A value that is replaced before its turn is left
    /// out. Replays are still ended while they take more than [`max_filter_bytes`](Self::max_filter_bytes).
    #[must_use]
    pub const fn finish_replays(mut self, finishes: bool) -> Self {
        self.finishes_replays = finishes;
        self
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

    /// Sets whether the subscriber slows the publishers of its QoS 1 and 2 copies rather than lose
    /// them, while it is attached and has not stalled. By default it does under
    /// [`Overflow::Reliable`] and [`Overflow::Backpressure`], and not under the other policies.
    #[must_use]
    pub const fn slow_publishers(mut self, slows: bool) -> Self {
        self.slows_publishers = Some(slows);
        self
    }

    /// Sets the share of either limit past which the subscriber is behind, and
    /// [slows publishers](Self::slow_publishers): 50 by default, and 99 at most.
    ///
    /// They go on once it has taken 128 copies or 256 KiB more than it was given, or half that share
    /// if that is less. Under [`Overflow::Backpressure`] they wait until it is down to half the share.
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
    ///
    /// Unless this is set, a session with an [expiry](Self::session_expiry) detaches if that is above
    /// zero, and one without detaches if its handle came from [`resume`](crate::Router::resume).
    #[must_use]
    pub const fn detach_on_drop(mut self, detaches: bool) -> Self {
        self.detaches_on_drop = Some(detaches);
        self
    }

    /// Sets how long the session lasts once it is detached: MQTT's Session Expiry Interval. Then
    /// [`maintain`](crate::Router::maintain) ends it, and a resume no longer finds it. By default it
    /// lasts until it is ended.
    #[must_use]
    pub const fn session_expiry(mut self, expiry: Duration) -> Self {
        self.expiry = Some(Nanos::of(expiry));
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
