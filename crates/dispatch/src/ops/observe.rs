//! Showing messages to taps, and to the groups that have lost their members. No lock may be held.

use std::cell::Cell;

use super::core::Core;
use crate::effects::buffer::Effects;
use crate::effects::metrics::Sampling;
use crate::types::message::Header;

/// Of each thread's publishes in a second, this many are matched with the vacated groups, and of the
/// rest, one in this many.
const WATCHED: u32 = 64;

/// For a message that is being routed, and has this many matches.
#[inline]
pub(super) fn observe<P>(
    core: &Core<P>,
    header: &Header<'_>,
    payload: &P,
    matches: usize,
    effects: &mut Effects<'_, P>,
) {
    if core.subscriptions.groups.vacated.has_any() {
        watch_vacated_groups(core, header, effects);
    }
    if core.hooks.taps.is_any_open() {
        show_to_taps(core, header, payload, matches, effects);
    }
}

#[cold]
fn watch_vacated_groups<P>(core: &Core<P>, header: &Header<'_>, effects: &Effects<'_, P>) {
    let (now, tally) = (core.time.recent(), effects.tally);
    let sampling = const { Sampling::one_in(WATCHED) };
    if tally.count_within(now) < WATCHED || sampling.takes(tally.publishes.get()) {
        core.subscriptions.groups.vacated.note_message(header.topic, header.audience, now);
    }
}

#[cold]
fn show_to_taps<P>(
    core: &Core<P>,
    header: &Header<'_>,
    payload: &P,
    matches: usize,
    effects: &mut Effects<'_, P>,
) {
    thread_local!(static IS_IN_TAP: Cell<bool> = const { Cell::new(false) });
    if !IS_IN_TAP.replace(true) {
        let message = header.parts(payload);
        for tap in core.hooks.taps.matching(&message) {
            effects.call(|| (tap.hook)(&message, matches));
            effects.call(|| drop(tap));
        }
        IS_IN_TAP.set(false);
    }
}
