//! The work that waits for time to pass, in bounded steps. No lock may be held.

use std::sync::atomic::Ordering::Relaxed;

use super::core::Core;
use super::hand_back::pass_on_leftovers;
use super::lifecycle::{Remains, end};
use super::memory;
use super::retain::remove_expired;
use super::waits::review_waits;
use crate::effects::buffer::Effects;
use crate::effects::metrics::Report;
use crate::inbox::AttachState;
use crate::types::survey::Survey;

/// What one call looks at, before it finishes the inbox or the session in hand.
const INBOX_STEPS: usize = 1 << 14;
const RETAINED_STEPS: usize = 1 << 15;
const SESSION_STEPS: usize = 1 << 15;
const LEFTOVERS_STEPS: usize = 1 << 17;
const RESTORED_STEPS: usize = 1 << 16;

pub(crate) fn maintain<P>(core: &Core<P>, effects: &mut Effects<'_, P>) {
    core.schedule.maintain_calls.fetch_add(1, Relaxed);
    core.time.set_recent(effects.now());
    if core.journal.is_on() && core.journal.is_stuck(effects.now_in_nanos()) {
        effects.call(|| core.journal.fail());
    }
    review_waits(core, effects);
    core.flush(effects);
    expire_sessions(core, effects);
    pass_on_leftovers(core, LEFTOVERS_STEPS, effects);
    sweep_inboxes(core, effects);
    remove_expired(core, RETAINED_STEPS, effects);
    core.flush(effects);
    core.restored.lock().forget_some(RESTORED_STEPS);
    core.subscriptions.trie.reclaim();
    core.subscriptions.groups.vacated.forget_quiet(core.time.recent());
    core.takeovers.forget_calm(core.time.recent());

    memory::forget_failed_shed(core, effects);
    memory::review(core, effects);
    // A refused publisher's subscribers may have stalled or gone, which needs no room to be freed.
    effects.fire(core.budget.queue_relief.take_if(|_| true));
    core.flush(effects);
    report_metrics(core, effects);
}

/// Their copies wait until all that are due have left their groups, so that few move twice.
fn expire_sessions<P>(core: &Core<P>, effects: &mut Effects<'_, P>) {
    let (now, mut steps) = (effects.now_in_nanos(), 0);
    while steps < SESSION_STEPS
        && let Some(connection) = core.timers.pop_due(now)
    {
        steps += 1;
        let ended = end(core, connection, |state| state == AttachState::Detached, effects);
        let Some(Remains { identity, key, subscriptions, leftovers }) = ended else { continue };
        steps += subscriptions;
        effects.tally.sessions_expired.add(1);
        leftovers.into_iter().for_each(|leftovers| core.ended.add_leftovers(leftovers));
        if let Some(hook) = &core.hooks.on_session_expired {
            effects.call(|| hook(&identity, key));
        }
    }
}

/// Gives the next active inboxes their turn to drop what has expired, to be surveyed, to say what they
/// have missed, and to leave the list.
fn sweep_inboxes<P>(core: &Core<P>, effects: &mut Effects<'_, P>) {
    let (mut steps, mut losses) = (0, core.ended.take_unreported());
    let second = core.time.second(effects.now());
    core.lists.active.with(&core.counters, |active| {
        let Survey { left, mut so_far, mut last_round } = *core.survey.lock();
        let mut left = if left == 0 { active.len() } else { left.min(active.len()) };
        while let Some(slot) = active.pop_front_if(|_| left > 0 && steps < INBOX_STEPS) {
            left -= 1;
            let mut inbox = core.sessions.inbox(slot).lock();
            steps += 1 + inbox.drop_expired(effects);
            let missed = inbox.take_unreported();
            losses.extend((missed > 0).then(|| (inbox.identity().clone(), missed)));
            inbox.survey(missed > 0, second, &mut so_far);
            active.extend(inbox.stays_active(Some(second)).then_some(slot));
        }
        if left == 0 {
            last_round = std::mem::take(&mut so_far);
        }
        *core.survey.lock() = Survey { left, so_far, last_round };
    });
    if let Some(hook) = &core.hooks.on_missed {
        losses
            .into_iter()
            .for_each(|(identity, missed)| _ = effects.call(|| hook(&identity, missed)));
    }
}

fn report_metrics<P>(core: &Core<P>, effects: &mut Effects<'_, P>) {
    let mut reported = core.reported.lock();
    let now = core.stats();
    let report =
        Report::new(&core.counters.labels, reported.replace(now.clone()).unwrap_or_default(), now);
    drop(reported);
    effects.call(|| report.send());
}
