//! The embedder's code that the router tells of events, or asks for a strategy.

use std::sync::Arc;

use parking_lot::RwLock;
use topicroute_topic::SubscriptionFilter;

use super::dropped::DroppedCopy;
use super::identity::Identity;
use super::keys::SessionKey;
use super::message::MessageParts;
use super::strategy::Strategy;
use super::taps::Taps;

type StrategyFor<P> = dyn Fn(&SubscriptionFilter) -> Strategy<P> + Send + Sync;
type ExpiryHook = dyn Fn(&Identity, SessionKey) + Send + Sync;
type MissedHook = dyn Fn(&Identity, u64) + Send + Sync;
type DropHook<P> = dyn Fn(&DroppedCopy<'_, P>) + Send + Sync;
type AttendanceHook = dyn Fn(&SubscriptionFilter) + Send + Sync;
type NoMemberHook<P> = dyn Fn(MessageParts<'_, P>) -> bool + Send + Sync;

pub(crate) struct Hooks<P> {
    pub(crate) strategy_for: Box<StrategyFor<P>>,
    pub(crate) on_session_expired: Option<Box<ExpiryHook>>,
    pub(crate) on_missed: Option<Box<MissedHook>>,
    pub(crate) on_drop: Option<Box<DropHook<P>>>,
    pub(crate) taps: Taps<P>,
    /// These are cloned out of their locks before they are called.
    pub(crate) on_attendance: RwLock<Option<Arc<AttendanceHook>>>,
    pub(crate) on_no_member: RwLock<Option<Arc<NoMemberHook<P>>>>,
}

impl<P> Hooks<P> {
    pub(crate) fn new() -> Self {
        Self {
            strategy_for: Box::new(|_| Strategy::RoundRobin),
            on_session_expired: None,
            on_missed: None,
            on_drop: None,
            taps: Taps::new(),
            on_attendance: RwLock::new(None),
            on_no_member: RwLock::new(None),
        }
    }
}
