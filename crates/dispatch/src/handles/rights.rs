//! Applying a change of rights to the sessions that exist.

use super::router::Router;
use crate::ops::operation::Operation;
use crate::ops::reauthorize::reauthorize;
use crate::types::message::Payload;
use crate::types::policy::Revoked;

impl<P: Payload> Router<P> {
    /// Asks the hooks again about the session of `client_id`, if it has one, and takes away what they
    /// now refuse. Call it once they answer by the new rights.
    ///
    /// A refused subscription is removed with its replays, and with the copies that no allowed one
    /// matches. The delivery hook is asked about each other copy. A group's copy goes to another
    /// member if it can; the rest count as [`NotAuthorized`](crate::DropReason::NotAuthorized).
    ///
    /// A held copy that the present connection has received stays for it to settle, and is asked
    /// about again before a resume repeats it. A publish that is under way may go by the old rights.
    pub fn reauthorize(&self, client_id: &str) -> Option<Revoked> {
        loop {
            let slot = *self.core.sessions.names(client_id).get(client_id)?;
            // It may have been taken over meanwhile, and then has another slot.
            let revoked = reauthorize(&self.core, slot, &mut Operation::new(&self.core));
            if let Some(revoked) = revoked.filter(|it| it.identity.client_id() == client_id) {
                return Some(revoked);
            }
        }
    }

    /// [Reauthorizes](Self::reauthorize) one session for each step of the iterator, with no lock held
    /// in between, so the caller sets the pace. Each that lasts throughout comes once. The call
    /// itself suspends every [exemption](crate::RouterBuilder::exempt_subscriptions) until its step.
    pub fn reauthorize_all(&self) -> impl Iterator<Item = Revoked> {
        let core = &*self.core;
        core.policy.end_exemptions();
        core.sessions
            .slots_from(0)
            .filter_map(|slot| reauthorize(core, slot, &mut Operation::new(core)))
    }
}
