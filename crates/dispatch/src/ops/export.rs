//! Reading a router's state while it runs. No lock may be held.

use std::sync::Arc;
use std::time::Instant;

use ahash::AHashMap;

use super::core::Core;
use super::lifecycle::revoke;
use crate::effects::buffer::Effects;
use crate::inbox::{Contents, Inbox};
use crate::retained::Stored;
use crate::sessions::Record;
use crate::types::clock::Nanos;
use crate::types::cursor::Cursor;
use crate::types::delivery::Receipt;
use crate::types::entry::Entry;
use crate::types::envelope::Envelope;
use crate::types::identity::Identity;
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
    let (identity, contents) = (inbox.identity().clone(), inbox.contents());
    drop(inbox);
    let saved = save_record(core, &identity, &record);
    drop(record);
    Some(with_contents(core, saved, contents, exported))
}

/// Removes the session of `client_id`, and gives it whole. Its copies count as delivered.
pub(crate) fn take<P: Clone>(
    core: &Core<P>,
    client_id: &str,
    effects: &mut Effects<'_, P>,
) -> Option<SavedSession<P>> {
    let mut taken = None;
    let last_look = |record: &Record, inbox: &Inbox<P>| {
        taken = Some((save_record(core, inbox.identity(), record), inbox.contents()));
    };
    let mut leftovers = revoke(core, client_id, last_look, effects)?.leftovers;
    while let Some((entry, _)) = leftovers.as_mut().and_then(|it| it.next(effects)) {
        effects.release(&entry.envelope);
        effects.count_deliveries(1);
    }
    taken.map(|(saved, contents)| with_contents(core, saved, contents, &mut Exported::new()))
}

fn save_record<P>(core: &Core<P>, identity: &Identity, record: &Record) -> SavedSession<P> {
    let (client_id, principal) = identity.parts();
    let subscriptions = record.filters.iter().map(|(filter, options)| (filter.to_owned(), options));
    SavedSession {
        principal: principal.map(str::to_owned),
        subscriptions: subscriptions.collect(),
        time_left: match (record.deadline, record.expiry) {
            (Nanos::NEVER, Nanos::NEVER) => None,
            (Nanos::NEVER, expiry) => Some(expiry.since(Nanos(0))),
            (deadline, _) => Some(deadline.since(core.time.nanos(core.time.now()))),
        },
        ..SavedSession::new(client_id)
    }
}

fn with_contents<P: Clone>(
    core: &Core<P>,
    mut saved: SavedSession<P>,
    Contents { held, waiting, replays, next_receipt }: Contents<P>,
    exported: &mut Exported<P>,
) -> SavedSession<P> {
    let now = core.time.now();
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
    saved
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
