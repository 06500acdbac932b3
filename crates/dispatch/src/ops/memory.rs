//! Keeping the queues within the budget, by shedding what may be shed. No lock may be held.

use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use super::core::Core;
use super::hand_back::pass_on_leftovers;
use crate::budget::{Pool, QueueUsage};
use crate::effects::buffer::Effects;
use crate::inbox::ShedTier;
use crate::types::clock::Nanos;

/// A scan that freed too little is not repeated for this long, unless much has been queued since.
const SHED_BACKOFF: Duration = Duration::from_millis(100);

/// The most copies of ended sessions that one review passes on.
const LEFTOVERS_STEPS: usize = 1 << 16;

/// Adds up the queues, and wakes the refused publishers if one of them now fits.
pub(crate) fn observe<P>(core: &Core<P>, effects: &mut Effects<'_, P>) -> QueueUsage {
    effects.count_now();
    let usage = core.budget.observe(core.counters.queued_bytes());
    effects.fire(core.budget.queue_relief.take_if(|cost| usage.fits(cost.max(usage.step()))));
    usage
}

/// Measures what is not counted as it changes, and sheds if the budget has run out.
#[cold]
pub(crate) fn review<P>(core: &Core<P>, effects: &mut Effects<'_, P>) {
    let budget = &*core.budget;
    if budget.mark_reviewed(Pool::State) {
        budget.set_index_bytes(core.subscriptions.trie.stats().bytes);
    }
    budget.mark_reviewed(Pool::Buffers);
    budget.set_active_inboxes(core.lists.active.len(&core.counters));
    effects.fire(budget.take_relieved(Pool::State));
    make_room(core, budget.queue_relief.wanted(), effects);
}

/// Has the next review scan the inboxes, since one of them may have become sheddable.
pub(crate) fn forget_failed_shed<P>(core: &Core<P>, effects: &mut Effects<'_, P>) {
    effects.is_review_due |= core.schedule.failed_shed.lock().take().is_some();
}

/// Sheds until a message of this cost fits, or nothing more may be shed.
pub(super) fn make_room<P>(
    core: &Core<P>,
    cost: usize,
    effects: &mut Effects<'_, P>,
) -> QueueUsage {
    let usage = observe(core, effects);
    if usage.fits(cost) {
        return usage;
    }
    // Those may be all that is in the way, and most will be dropped.
    let has_leftovers = pass_on_leftovers(core, LEFTOVERS_STEPS, effects);
    let (now, charged) = (effects.now_in_nanos(), core.counters.charged());
    let is_backing_off =
        core.schedule.failed_shed.lock().is_some_and(|(then, charged_then): (Nanos, u64)| {
            now.since(then) < SHED_BACKOFF
                && charged.wrapping_sub(charged_then) < usage.step() as u64
        });
    if !has_leftovers && !is_backing_off {
        let is_enough =
            core.lists.active.with(&core.counters, |active| shed(core, active, cost, effects));
        *core.schedule.failed_shed.lock() = (!is_enough).then_some((now, charged));
    }
    observe(core, effects)
}

/// Sheds each tier from the largest inboxes first, and says whether that made room. It frees extra
/// to amortize the O(inboxes) scan, but goes on to a later tier only if it must.
fn shed<P>(
    core: &Core<P>,
    active: &mut VecDeque<u32>,
    cost: usize,
    effects: &mut Effects<'_, P>,
) -> bool {
    // Another thread may have shed while this one waited.
    let mut usage = observe(core, effects);
    if usage.fits(cost) {
        return true;
    }
    let mut tiers = ShedTier::ALL.map(|tier| (tier, Vec::new()));
    active.retain(|&slot| {
        let mut inbox = core.sessions.inbox(slot).lock();
        inbox.review_for_shedding(effects);
        for (tier, inboxes) in &mut tiers {
            inboxes.extend(Some((inbox.sheddable(*tier), slot)).filter(|&(weight, _)| weight > 0));
        }
        inbox.stays_active(None)
    });
    let margin = (usage.room / 8).min((1 << 20) + active.len() * 128);
    let least = usage.needed_for(cost).max(usage.step().min(margin));
    for (tier, inboxes) in tiers {
        let excess = (usage.used + usage.needed_for(cost) + margin).saturating_sub(usage.room);
        shed_tier(core, tier, inboxes.into(), excess, effects);
        usage = observe(core, effects);
        if usage.fits(least) {
            return true;
        }
    }
    false
}

/// Takes an eighth from whichever inbox is largest, until `excess` bytes are free.
fn shed_tier<P>(
    core: &Core<P>,
    tier: ShedTier,
    mut largest: BinaryHeap<(usize, u32)>,
    mut excess: usize,
    effects: &mut Effects<'_, P>,
) {
    let freed = |effects: &Effects<'_, P>| effects.released.saturating_sub(effects.charged);
    while excess > 0
        && let Some((_, slot)) = largest.pop()
    {
        let mut inbox = core.sessions.inbox(slot).lock();
        let mut weight = inbox.sheddable(tier);
        let floor = weight - weight.div_ceil(8);
        while weight > floor && freed(effects) < excess {
            inbox.shed_one(tier, effects);
            weight = inbox.sheddable(tier);
        }
        drop(inbox);
        excess = excess.saturating_sub(freed(effects));
        // Other publishers then soon find the budget kept, and do not queue for the list.
        effects.count_now();
        largest.extend((weight > 0).then_some((weight, slot)));
    }
}
