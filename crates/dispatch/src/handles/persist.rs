//! Saving a router's state, and putting it back.

use topicroute_topic::TopicFilter;

use super::router::Router;
use crate::ops::export::{Exported, export_slot, read_retained, take};
use crate::ops::operation::Operation;
use crate::ops::restore::{restore, store_retained};
use crate::ops::shut_down::shut_down;
use crate::types::cursor::Cursor;
use crate::types::error::{OpenError, PublishError};
use crate::types::keys::Detached;
use crate::types::message::Payload;
use crate::types::options::SessionOptions;
use crate::types::saved::{SavedMessage, SavedSession};

impl<P: Payload> Router<P> {
    /// Stops the router for good, so that an export holds every message that it has accepted.
    ///
    /// Each session is ended or detached as dropping its handle would do, and the handle fails with
    /// [`ShutDown`](crate::SessionEnded::ShutDown). Opening and publishing fail from then on.
    /// Exporting, [`store_retained`](Self::store_retained) and ending a session still work.
    pub fn shut_down(&self) {
        shut_down(&self.core, &mut Operation::new(&self.core));
    }
}

impl<P: Payload + Clone> Router<P> {
    /// The session of `client_id`, whole and as it was at one moment.
    pub fn export_session(&self, client_id: &str) -> Option<SavedSession<P>> {
        loop {
            let slot = *self.core.sessions.names(client_id).get(client_id)?;
            // It may have been taken over meanwhile, and then has another slot.
            let saved = export_slot(&self.core, slot, &mut Exported::new());
            if let Some(saved) = saved.filter(|saved| saved.client_id == client_id) {
                return Some(saved);
            }
        }
    }

    /// Exports the session of `client_id` and [ends](Self::end) it in one step, to move it to another
    /// router. Its copies go with it: none passes to another member, and they count as delivered.
    pub fn take_session(&self, client_id: &str) -> Option<SavedSession<P>> {
        take(&self.core, client_id, &mut Operation::new(&self.core))
    }

    /// Every session, read one at a time as the iterator advances, with no lock held in between.
    /// For a restart, [shut down](Self::shut_down) first.
    ///
    /// Each is as it was at one moment, but they are not all of the same moment. One that lasts
    /// throughout comes exactly once. A client id that is opened afresh meanwhile may be missed, or
    /// come twice, the newer session last.
    pub fn export_sessions(&self) -> impl Iterator<Item = SavedSession<P>> {
        let mut exported = Exported::new();
        self.core
            .sessions
            .slots_from(0)
            .filter_map(move |slot| export_slot(&self.core, slot, &mut exported))
    }

    /// Every retained message, `$` names included, read a page at a time as the iterator advances.
    /// A topic that has one throughout comes exactly once.
    pub fn export_retained(&self) -> impl Iterator<Item = SavedMessage<P>> {
        read_retained(&self.core, Cursor::all())
    }

    /// The retained messages that `filter` matches, read as for
    /// [`export_retained`](Self::export_retained). No hook is asked.
    pub fn retained(
        &self,
        filter: &TopicFilter,
    ) -> impl Iterator<Item = SavedMessage<P>> + use<'_, P> {
        read_retained(&self.core, Cursor::new(filter))
    }

    /// Stores a retained message without routing it, or deletes its topic's if it is empty.
    ///
    /// It is for restoring, and asks no hook. Subscribers are not told, so one whose replay is
    /// unfinished may get this value, and then an older one that waited live.
    pub fn store_retained(&self, message: &SavedMessage<P>) -> Result<(), PublishError> {
        store_retained(&self.core, message, &mut Operation::new(&self.core))
    }

    /// Restores each session, detached and with its options, and gives `outcome` the saved session
    /// and the result. One that fails leaves nothing behind, and does not stop the rest.
    ///
    /// Store the retained messages first, for the unfinished replays to find. Hooks are not asked
    /// until a session is resumed, which [reauthorizes](Self::reauthorize) it.
    /// Only [`max_sessions`](crate::RouterBuilder::max_sessions) and the memory budget apply. A
    /// session is restored whole or not at all. Copies that share a [`SavedMessage`] share its
    /// memory again, over any number of calls.
    pub fn restore_sessions(
        &self,
        sessions: impl IntoIterator<Item = (SavedSession<P>, SessionOptions)>,
        mut outcome: impl FnMut(SavedSession<P>, Result<Detached, OpenError>),
    ) {
        for (saved, options) in sessions {
            let result = restore(&self.core, &saved, &options, &mut Operation::new(&self.core));
            outcome(saved, result);
        }
    }
}
