//! Stopping a router, so that an export of it is final. No lock may be held.

use std::sync::atomic::Ordering::Relaxed;

use super::core::Core;
use super::hand_back::pass_on_leftovers;
use super::lifecycle::{detach, revoke};
use crate::effects::buffer::Effects;
use crate::inbox::AttachState;

/// All sessions that end leave their groups before any copy moves, so that none moves twice.
pub(crate) fn shut_down<P>(core: &Core<P>, effects: &mut Effects<'_, P>) {
    core.is_shut_down.store(true, Relaxed);
    core.budget.take_all_waiters().for_each(|signal| effects.fire(Some(signal)));
    // An open checks the flag under its stripe's lock, so none adds an id to a stripe once read.
    for stripe in core.sessions.stripes().map(|it| Vec::from_iter(it.keys().map(|it| it.0.clone())))
    {
        stripe.iter().for_each(|identity| stop_session(core, identity.client_id(), effects));
        core.flush(effects);
    }
    pass_on_leftovers(core, usize::MAX, effects);
}

/// Does what dropping the session's handle would.
fn stop_session<P>(core: &Core<P>, client_id: &str, effects: &mut Effects<'_, P>) {
    let Some((slot, mut record)) = core.sessions.find(client_id) else { return };
    let inbox = core.sessions.inbox(slot).lock();
    let (connection, state) = (inbox.connection(), inbox.state());
    drop(inbox);
    if state == AttachState::Detached {
        return;
    } else if record.detaches_on_drop {
        _ = detach(core, connection, &mut record, effects);
        return;
    }
    drop(record);
    let leftovers =
        revoke(core, client_id, |_, _| (), effects).and_then(|remains| remains.leftovers);
    leftovers.into_iter().for_each(|leftovers| core.ended.add_leftovers(leftovers));
}
