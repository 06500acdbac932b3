//! Reading a router's state while it runs. No lock may be held.

use std::sync::Arc;
use std::time::Instant;

use ahash::AHashMap;

use super::core::Core;
use crate::inbox::Contents;
use crate::retained::Stored;
use crate::types::clock::Nanos;
use crate::types::cursor::Cursor;
use crate::types::delivery::Receipt;
use crate::types::entry::Entry;
use crate::types::envelope::Envelope;
use crate::types::saved::{SavedCopy, SavedMessage, SavedReplay, SavedSession};

/// The shared messages exported so far, by the address of an envelope that is kept from reuse.
pub(crate) type Exported<P> = AHashMap<usize, (Envelope<P>, Arc<SavedMessage<P>>)>;

pub(crate) fn read_retained<P: Clone>(
    core: &Core<P>,
    mut cursor: Cursor,
) -> impl Iterator<Item = SavedMessage<P>> {
    let pages = std::iter::from_fn(move || {
        let mut page = (!cursor.is_finished()).then(Vec::new)?;
        core.retained.index.read_page(&mut cursor, usize::MAX, |stored| page.push(stored.clone()));
        Some(page)
    });
    pages.flatten().filter_map(|Stored { envelope, sender }| {
        let (now, sender) = (core.time.now(), sender.as_deref().map(str::to_owned));
        (!envelope.has_expired(|| now)).then(|| SavedMessage { sender, ..save(&envelope, now) })
    })
}

/// The session in `slot`, if it has one.
pub(crate) fn export_slot<P: Clone>(
    core: &Core<P>,
    slot: u32,
    exported: &mut Exported<P>,
) -> Option<SavedSession<P>> {
    let record = core.sessions.record(slot);
    let inbox = core.sessions.inbox(slot).lock();
    if !inbox.state().has_session() {
        return None;
    }
    let (client_id, principal) = inbox.identity().parts();
    let principal = principal.map(str::to_owned);
    let mut saved = SavedSession { principal, ..SavedSession::new(client_id) };
    let Contents { held, waiting, replays, next_receipt } = inbox.contents();
    drop(inbox);
    saved
        .subscriptions
        .extend(record.filters.iter().map(|(filter, options)| (filter.to_owned(), options)));
    let (expiry, deadline) = (record.expiry, record.deadline);
    drop(record);

    let now = core.time.now();
    saved.time_left = match (deadline, expiry) {
        (Nanos::NEVER, Nanos::NEVER) => None,
        (Nanos::NEVER, _) => Some(expiry.since(Nanos(0))),
        _ => Some(deadline.since(core.time.nanos(now))),
    };
    saved.next_receipt = Receipt(next_receipt);
    saved.subscriptions.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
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
        after: replay.cursor.last,
        copies_ahead,
    }));
    Some(saved)
}

fn save<P: Clone>(envelope: &Envelope<P>, now: Instant) -> SavedMessage<P> {
    SavedMessage {
        qos: envelope.qos,
        retain: envelope.retain,
        time_left: envelope.time_left(now),
        ..SavedMessage::new(envelope.topic().to_owned(), envelope.payload().clone())
    }
}

fn save_once<P: Clone>(
    envelope: &Envelope<P>,
    now: Instant,
    exported: &mut Exported<P>,
) -> Arc<SavedMessage<P>> {
    let is_shared = envelope.copies() > 1 || envelope.original().is_some();
    let envelope = envelope.original().unwrap_or(envelope);
    let (address, new) = (envelope.address(), || Arc::new(save(envelope, now)));
    if !is_shared {
        return exported.get(&address).map_or_else(new, |(_, saved)| Arc::clone(saved));
    }
    Arc::clone(&exported.entry(address).or_insert_with(|| (envelope.clone(), new())).1)
}
