//! Putting saved state into a router. What it has been given it keeps whole: hooks are not asked,
//! and the limits of an inbox, of subscriptions and of groups apply only to what comes later.

use std::sync::Arc;

use ahash::AHashMap;

use super::{SavedCopy, SavedMessage, SavedSession};
use crate::entry::{Entry, Via};
use crate::envelope::{Envelope, size_of_message};
use crate::group::Groups;
use crate::inbox::Replay;
use crate::route::Route;
use crate::session::Existing;
use crate::{Detached, Message, OpenError, Payload, PublishError, Router, SessionOptions};

/// The large messages restored so far, by the address of a saved one that is kept from reuse.
type Restored<P> = AHashMap<usize, (Arc<SavedMessage<P>>, Arc<Envelope<P>>)>;

impl<P: Payload + Clone> Router<P> {
    /// Stores a retained message without routing it, or deletes its topic's if it is empty.
    ///
    /// It is for restoring, and asks no hook. Subscribers are not told, so one whose replay is
    /// unfinished may get this value, and then an older one that waited live.
    pub fn store_retained(&self, message: &SavedMessage<P>) -> Result<(), PublishError> {
        let mut envelope = self.envelope(message);
        envelope.retain = true;
        self.core.retain(envelope, message.sender.as_deref(), None)
    }

    /// Restores each session, detached and with its options, and gives `outcome` the saved session
    /// and the result. One that fails leaves nothing behind, and does not stop the rest.
    ///
    /// Store the retained messages first, for the unfinished replays to find. Hooks are not asked,
    /// and only [`max_sessions`](crate::RouterBuilder::max_sessions) and the memory budget apply.
    pub fn restore_sessions(
        &self,
        sessions: impl IntoIterator<Item = (SavedSession<P>, SessionOptions)>,
        mut outcome: impl FnMut(SavedSession<P>, Result<Detached, OpenError>),
    ) {
        let mut restored = Restored::new();
        for (saved, options) in sessions {
            let result = self.restore(&saved, &options, &mut restored);
            outcome(saved, result);
        }
    }

    fn restore(
        &self,
        saved: &SavedSession<P>,
        options: &SessionOptions,
        restored: &mut Restored<P>,
    ) -> Result<Detached, OpenError> {
        let core = &*self.core;
        let (mut held, mut waiting) = (Vec::new(), Vec::new());
        for copy in &saved.copies {
            let entry = self.entry(copy, restored);
            // A receipt out of order could not be found again, so that copy waits for a new one.
            let rises = held.last().is_none_or(|last: &Entry<P>| last.place < entry.place);
            if copy.receipt.is_some() && rises { held.push(entry) } else { waiting.push(entry) }
        }

        let opened = core.open(
            &saved.client_id,
            options,
            Existing::Refuse,
            |session, subscriptions, effects| {
                effects.tally.copies.add(saved.copies.len());
                let places = saved.replays.iter().map(|replay| replay.copies_ahead);
                let inbox = core.sessions.inbox(session.key.slot);
                let places = inbox.lock().fill(held, waiting, places, saved.next_receipt, effects);
                for (filter, options) in &saved.subscriptions {
                    let options =
                        options.no_local(options.no_local && filter.share_name().is_none());
                    let routed =
                        core.add_route(session, subscriptions, filter, options, Groups::<P>::MOST);
                    routed.expect("memory runs out long before the slots for groups");
                }
                for (place, saved) in places.into_iter().zip(&saved.replays) {
                    let options = subscriptions
                        .get_mut(&saved.filter)
                        .filter(|_| saved.filter.share_name().is_none());
                    let route = options.map(|options| Route::new(session.key, *options));
                    if let Some(replay) =
                        route.and_then(|route| core.retained.begin_replay(&saved.filter, route))
                    {
                        let cursor = replay.cursor.after(saved.after.as_deref());
                        inbox.lock().start_replay(place, Replay { cursor, ..replay }, effects);
                    }
                }
                let detached = core.detach_locked(session.connection(), subscriptions, effects);
                detached.expect("nobody else can have fenced it yet");
            },
        );
        opened.map(|session| Detached(session.connection()))
    }

    fn entry(&self, copy: &SavedCopy<P>, restored: &mut Restored<P>) -> Entry<P> {
        let address = Arc::as_ptr(&copy.message).addr();
        let known = restored.get(&address).map(|(_, envelope)| Arc::clone(envelope));
        let envelope = known.unwrap_or_else(|| {
            let envelope = Arc::new(self.envelope(&copy.message));
            if envelope.is_large() && Arc::strong_count(&copy.message) > 1 {
                restored.insert(address, (Arc::clone(&copy.message), Arc::clone(&envelope)));
            }
            envelope
        });
        let mut entry = Entry {
            envelope,
            via: None,
            place: copy.receipt.map_or(0, |receipt| receipt.0),
            id: None,
            qos: copy.qos,
            retain: copy.retain,
            is_timed: false,
            moves: 0,
        };
        entry.set_ids(&copy.subscription_ids);
        if let Some(group) = &copy.group {
            entry.via = Some(Arc::new(Via::Group(group.clone())));
        }
        entry
    }

    fn envelope(&self, saved: &SavedMessage<P>) -> Envelope<P> {
        let message = Message::new(&saved.topic, saved.payload.clone());
        let Message { header, payload } =
            message.qos(saved.qos).retain(saved.retain).expires_in(saved.time_left);
        let size = size_of_message(&header, &payload);
        Envelope::new(&header, payload, size, &self.core.time)
    }
}
