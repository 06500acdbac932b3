//! What upkeep finds as it goes round the inboxes that have copies.

use std::time::Duration;

/// The worst of the attached sessions' inboxes, or of the detached ones'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorstQueues {
    /// The most copies in one of them.
    pub deepest: usize,
    /// The greatest [age](crate::SessionSummary::age).
    pub oldest: Duration,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Findings {
    pub(crate) attached: WorstQueues,
    pub(crate) detached: WorstQueues,
    pub(crate) stalled: usize,
    pub(crate) lagging: usize,
}

/// A round may take several calls of `maintain`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Survey {
    /// The inboxes that this round has yet to visit.
    pub(crate) left: usize,
    pub(crate) so_far: Findings,
    pub(crate) last_round: Findings,
}
