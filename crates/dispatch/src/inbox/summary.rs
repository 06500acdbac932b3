//! How an inbox is doing, for an operator.

use std::time::Duration;

use super::state::{AttachState, Inbox};
use crate::types::clock::Second;
use crate::types::stats::DropReason;
use crate::types::survey::Findings;

/// An attached session lags if it has this many copies, and the first has waited this long.
const LAG: (usize, Duration) = (100, Duration::from_secs(10));

/// One session and its inbox, from [`Router::sessions`](crate::Router::sessions).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionSummary {
    /// Whose it is. It is a client's text: escape it before you show it.
    pub client_id: String,
    /// Their [principal](crate::SessionOptions::principal).
    pub principal: Option<String>,
    /// Whether it has a connection.
    pub is_attached: bool,
    /// Whether it has [stalled](crate::Overflow::Reliable).
    pub is_stalled: bool,
    /// Whether publishers are waiting for it to catch up.
    pub slows_publishers: bool,
    /// How many subscriptions it has.
    pub subscriptions: usize,
    /// The copies in its inbox, waiting or held.
    pub queued: usize,
    /// Their topics and payloads.
    pub queued_bytes: usize,
    /// Those of them that it has received, and not settled.
    pub held: usize,
    /// How long the first of them has waited, since the last resume or replay at most. It is in whole
    /// seconds, as [`maintain`](crate::Router::maintain) counts them.
    pub age: Duration,
    /// The copies that its inbox has dropped or turned away.
    pub dropped: u64,
    /// Why the last of those was.
    pub last_drop: Option<DropReason>,
}

impl<P> Inbox<P> {
    /// With its subscriptions left at zero.
    pub(crate) fn summary(&self, now: Second) -> SessionSummary {
        SessionSummary {
            client_id: self.identity.client_id().to_owned(),
            principal: self.identity.principal().map(str::to_owned),
            is_attached: self.state == AttachState::Attached,
            is_stalled: self.is_stalled(),
            slows_publishers: self.strain().is_some_and(|strain| strain.waiters.is_some()),
            subscriptions: 0,
            queued: self.len(),
            queued_bytes: self.bytes,
            held: self.extras.as_ref().map_or(0, |extras| extras.held.len()),
            age: self.age(now),
            dropped: self.dropped(),
            last_drop: self.extras.as_ref().and_then(|extras| extras.last_drop),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.extras.as_ref().map_or(0, |extras| extras.dropped)
    }

    pub(crate) fn age(&self, now: Second) -> Duration {
        if self.len() == 0 {
            return Duration::ZERO;
        }
        let held = self.extras.as_ref().and_then(|extras| extras.held.iter().next());
        let kept = self.strain().and_then(|strain| strain.kept.since(0).next());
        let others = held.into_iter().chain(kept).map(|entry| &entry.envelope);
        let first = self.queue.messages().take(1).chain(others).map(|it| it.published_at).min();
        let floor = self.extras.as_ref().map_or(Second::ZERO, |extras| extras.aged_from);
        now.since(first.unwrap_or(now).max(floor))
    }

    /// Adds it to what upkeep has found. `is_losing` says that it has missed copies since the last time.
    pub(crate) fn survey(&self, is_losing: bool, now: Second, findings: &mut Findings) {
        let (is_attached, age) = (self.state == AttachState::Attached, self.age(now));
        let worst = if is_attached { &mut findings.attached } else { &mut findings.detached };
        (worst.deepest, worst.oldest) = (worst.deepest.max(self.len()), worst.oldest.max(age));
        let is_lagging = self.is_stalled() || is_losing || self.len() >= LAG.0 && age >= LAG.1;
        findings.stalled += usize::from(self.is_stalled());
        findings.lagging += usize::from(is_attached && is_lagging);
    }
}
