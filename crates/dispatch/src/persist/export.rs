//! Reading a router's state while it runs.

use std::sync::Arc;
use std::time::Instant;

use ahash::AHashMap;
use topicroute_topic::TopicFilter;
use topicroute_trie::Cursor;

use super::{SavedCopy, SavedMessage, SavedReplay, SavedSession};
use crate::entry::Entry;
use crate::envelope::Envelope;
use crate::inbox::{Contents, Link};
use crate::retained::Stored;
use crate::{Payload, Receipt, Router};

/// The large messages exported so far, by the address of an envelope that is kept from reuse.
type Exported<P> = AHashMap<usize, (Arc<Envelope<P>>, Arc<SavedMessage<P>>)>;

impl<P: Payload + Clone> Router<P> {
    /// The session of `client_id`, whole and as it was at one moment.
    pub fn export_session(&self, client_id: &str) -> Option<SavedSession<P>> {
        loop {
            let slot = *self.core.sessions.names(client_id).get(client_id)?;
            // It may have been taken over meanwhile, and then has another slot.
            let saved = self.export_slot(slot, &mut Exported::new());
            if let Some(saved) = saved.filter(|saved| saved.client_id == client_id) {
                return Some(saved);
            }
        }
    }

    /// Every session, read one at a time as the iterator advances, with no lock held in between.
    ///
    /// Each is as it was at one moment, but they are not all of the same moment. One that lasts
    /// throughout comes exactly once. A client id that is opened afresh meanwhile may be missed, or
    /// come twice, the newer session last.
    pub fn export_sessions(&self) -> impl Iterator<Item = SavedSession<P>> {
        let mut exported = Exported::new();
        let slots = (0..).take_while(|&slot| self.core.sessions.has_slot(slot));
        slots.filter_map(move |slot| self.export_slot(slot, &mut exported))
    }

    /// Every retained message, `$` names included, read a page at a time as the iterator advances.
    /// A topic that has one throughout comes exactly once.
    pub fn export_retained(&self) -> impl Iterator<Item = SavedMessage<P>> {
        self.read_retained(Cursor::all())
    }

    /// The retained messages that `filter` matches, read as for
    /// [`export_retained`](Self::export_retained). No hook is asked.
    pub fn retained(
        &self,
        filter: &TopicFilter,
    ) -> impl Iterator<Item = SavedMessage<P>> + use<'_, P> {
        self.read_retained(Cursor::new(filter))
    }

    fn read_retained(&self, mut cursor: Cursor) -> impl Iterator<Item = SavedMessage<P>> {
        let pages = std::iter::from_fn(move || {
            let mut page = (!cursor.is_finished()).then(Vec::new)?;
            self.core
                .retained
                .index
                .read_page(&mut cursor, usize::MAX, |_, stored| page.push(stored.clone()));
            Some(page)
        });
        pages.flatten().filter_map(|Stored { envelope, sender }| {
            let (now, sender) = (self.core.time.now(), sender.as_deref().map(str::to_owned));
            (!envelope.has_expired(|| now)).then(|| SavedMessage { sender, ..save(&envelope, now) })
        })
    }

    fn export_slot(&self, slot: u32, exported: &mut Exported<P>) -> Option<SavedSession<P>> {
        let (mut saved, Contents { held, waiting, replays, next_receipt }) = {
            let subscriptions = self.core.sessions.subscriptions(slot);
            let inbox = self.core.sessions.inbox(slot).lock();
            if matches!(inbox.link(), Link::Vacant | Link::Revoked) {
                return None;
            }
            let (mut saved, contents) = (SavedSession::new(&**inbox.client_id()), inbox.contents());
            drop(inbox);
            let subscriptions = subscriptions.iter();
            saved
                .subscriptions
                .extend(subscriptions.map(|(filter, options)| (filter.to_owned(), options)));
            (saved, contents)
        };
        saved.next_receipt = Receipt(next_receipt);
        saved.subscriptions.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));

        let now = self.core.time.now();
        let mut copy = |entry: &Entry<P>, receipt: Option<Receipt>| SavedCopy {
            message: save_once(&entry.envelope, now, exported),
            qos: entry.qos,
            retain: entry.retain,
            subscription_ids: entry.ids().to_vec(),
            group: entry.group().map(ToOwned::to_owned),
            receipt,
        };
        saved.copies.extend(held.iter().map(|entry| copy(entry, Some(Receipt(entry.place)))));
        saved.copies.extend(waiting.iter().map(|entry| copy(entry, None)));
        saved.replays.extend(replays.into_iter().map(|(copies_ahead, replay)| SavedReplay {
            filter: (*replay.filter).clone(),
            after: replay.cursor.last().map(ToOwned::to_owned),
            copies_ahead,
        }));
        Some(saved)
    }
}

fn save<P: Clone>(envelope: &Envelope<P>, now: Instant) -> SavedMessage<P> {
    SavedMessage {
        qos: envelope.qos,
        retain: envelope.retain,
        time_left: envelope.time_left(now),
        ..SavedMessage::new(envelope.topic.clone(), envelope.payload.clone())
    }
}

fn save_once<P: Clone>(
    envelope: &Arc<Envelope<P>>,
    now: Instant,
    exported: &mut Exported<P>,
) -> Arc<SavedMessage<P>> {
    let new = || Arc::new(save(envelope, now));
    if !envelope.is_shared_and_large() {
        return exported
            .get(&Arc::as_ptr(envelope).addr())
            .map_or_else(new, |(_, saved)| Arc::clone(saved));
    }
    let known = exported.entry(Arc::as_ptr(envelope).addr());
    Arc::clone(&known.or_insert_with(|| (Arc::clone(envelope), new())).1)
}
