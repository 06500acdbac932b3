//! Whether a message may be routed: by the policy, and by the budget.

use std::sync::atomic::Ordering::Relaxed;

use super::core::Core;
use super::memory;
use super::select::Selection;
use crate::effects::buffer::Effects;
use crate::types::backpressure::OverBudget;
use crate::types::entry::COPY_COST;
use crate::types::envelope::Envelope;
use crate::types::error::PublishError;
use crate::types::message::{Message, QoS};
use crate::types::route::Route;

/// How many of a group's attached members are looked at. With more, one is assumed to protect.
const MEMBER_PROBES: usize = 16;

/// Why a message was not routed, and its payload if waiting can help.
pub(crate) struct Refusal<P> {
    pub(crate) error: PublishError,
    pub(crate) payload: Option<P>,
}

/// Boxed, to keep the usual result small.
pub(crate) type Refused<P> = Box<Refusal<P>>;

impl<P> Refusal<P> {
    #[cold]
    pub(super) fn new(error: PublishError) -> Refused<P> {
        Box::new(Self { error, payload: None })
    }

    #[cold]
    pub(super) fn for_now(error: OverBudget, payload: P) -> Refused<P> {
        Box::new(Self { error: PublishError::OverBudget(error), payload: Some(payload) })
    }

    /// Counts the refusal as final.
    #[cold]
    pub(crate) fn count(self, effects: &Effects<'_, P>) -> PublishError {
        effects.tally.refuse(self.error)
    }
}

/// Asks the publish hook. No lock may be held.
#[inline]
pub(super) fn check_policy<P>(core: &Core<P>, message: &Message<'_, P>) -> Result<(), Refused<P>> {
    check_running(core)?;
    core.policy.admit_message(message).map_err(Refusal::new)
}

/// Checked after routing too, since an export may have read an inbox before its copy came.
#[inline]
pub(super) fn check_running<P>(core: &Core<P>) -> Result<(), Refused<P>> {
    if core.is_shut_down() { Err(Refusal::new(PublishError::ShutDown)) } else { Ok(()) }
}

/// About what a message of this size adds to the queues.
#[inline]
pub(super) fn cost<P>(size: usize, selection: Selection<'_>) -> usize {
    Envelope::<P>::cost_of(size) + selection.len() * COPY_COST
}

/// For a message that the journal may have to keep.
#[inline]
pub(super) fn check_journal<P>(core: &Core<P>) -> Result<(), OverBudget> {
    let refuse = |relief| Err(OverBudget::new(core.budget.total, relief, core.this.clone()));
    core.journal.refusal().map_or(Ok(()), refuse)
}

/// Refuses a message that does not fit, if any of its copies could not be shed afterwards. No lock
/// may be held.
#[inline]
pub(super) fn check_budget<P>(
    core: &Core<P>,
    qos: QoS,
    cost: usize,
    selection: Selection<'_>,
    effects: &mut Effects<'_, P>,
) -> Result<(), OverBudget> {
    if qos != QoS::AtMostOnce {
        check_journal(core)?;
    }
    if cost <= core.budget.allowance() {
        Ok(())
    } else {
        find_room(core, qos, cost, selection, effects)
    }
}

#[cold]
fn find_room<P>(
    core: &Core<P>,
    qos: QoS,
    cost: usize,
    selection: Selection<'_>,
    effects: &mut Effects<'_, P>,
) -> Result<(), OverBudget> {
    if qos == QoS::AtMostOnce && !core.may_protect_qos_0.load(Relaxed) {
        return Ok(());
    }
    let mut usage = memory::observe(core, effects);
    if !usage.fits(cost) && is_protected(core, qos, selection, effects) {
        usage = memory::make_room(core, cost, effects);
        if !usage.fits(cost) {
            let relief = core.budget.queue_relief.join(cost);
            if !memory::observe(core, effects).fits(cost) {
                return Err(OverBudget::new(core.budget.total, relief, core.this.clone()));
            }
        }
    }
    effects.fair_share = core.budget.fair_share();
    Ok(())
}

/// Whether some inbox would have to keep its copy.
fn is_protected<P>(
    core: &Core<P>,
    qos: QoS,
    selection: Selection<'_>,
    effects: &mut Effects<'_, P>,
) -> bool {
    let mut protects = |route: Route| {
        let mut inbox = core.sessions.inbox(route.session().slot).lock();
        inbox.review_for_shedding(effects);
        inbox.key() == route.session() && inbox.protects(qos.min(route.qos()) != QoS::AtMostOnce)
    };
    if selection.plain.iter().copied().any(&mut protects) {
        return true;
    }
    let mut groups =
        selection.groups.iter().filter_map(|it| core.subscriptions.groups.lock(it.group()));
    groups.any(|group| {
        let members = group.members.attached();
        members.len() > MEMBER_PROBES || members.iter().any(|member| protects(member.route))
    })
}
