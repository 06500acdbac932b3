//! Messages on their way from publishers to the link, in batches that each share a round trip.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use event_listener::Event;
use parking_lot::Mutex;
use tokio::sync::Notify;
use topicroute::Promise;

use crate::confirmation::promise;
use crate::{Confirmation, LinkBackpressure};

/// A batch takes no more once it has this much.
pub(crate) const BATCH_BYTES: usize = 60 << 10;

/// Publishers are asked to wait beyond this much, or a quarter of the limit if that is less.
const BEHIND: usize = 4 << 20;

pub(crate) struct Outbox {
    /// `None` once the link's thread has ended.
    batches: Mutex<Option<VecDeque<Batch>>>,
    pub(crate) has_work: Notify,
    /// Those of the batches here, and of those that the server has not confirmed.
    bytes: AtomicUsize,
    pub(crate) limit: usize,
    is_up: AtomicBool,
    relief: Event,
}

#[derive(Default)]
pub(crate) struct Batch {
    /// Each message's subject and then its frame.
    pub(crate) bytes: Vec<u8>,
    pub(crate) items: Vec<Item>,
    /// Fails if the link does.
    pub(crate) sent: Option<Promise>,
    /// Passes to the next connection if the link fails.
    pub(crate) synced: Vec<Promise>,
}

/// One message in a batch.
pub(crate) struct Item {
    pub(crate) subject_bytes: usize,
    pub(crate) frame_bytes: usize,
    /// When it was published, if it expires.
    pub(crate) since: Option<Instant>,
}

impl Outbox {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            batches: Mutex::new(Some(VecDeque::new())),
            has_work: Notify::new(),
            bytes: AtomicUsize::new(0),
            limit,
            is_up: AtomicBool::new(false),
            relief: Event::new(),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    /// Publishers ask before they route, so each thread may pass the limit by one message.
    pub(crate) fn is_full(&self) -> bool {
        self.bytes() >= self.limit
    }

    pub(crate) fn is_up(&self) -> bool {
        self.is_up.load(SeqCst)
    }

    pub(crate) fn set_up(&self, is_up: bool) {
        self.is_up.store(is_up, SeqCst);
        self.relief.notify(usize::MAX);
    }

    /// `None` once the link's thread has ended.
    pub(crate) fn push(&self, bytes: &[u8], item: Item) -> Option<Confirmation> {
        self.with_last_batch(|batch| {
            self.bytes.fetch_add(bytes.len(), Relaxed);
            batch.bytes.extend_from_slice(bytes);
            batch.items.push(item);
            batch.sent.get_or_insert_with(promise).confirmation()
        })
    }

    pub(crate) fn round_trip(&self) -> Confirmation {
        let confirmation = self.with_last_batch(|batch| match batch.synced.last() {
            Some(promise) => promise.confirmation(),
            None => batch.synced.push_mut(promise()).confirmation(),
        });
        confirmation.unwrap_or_else(|| promise().confirmation())
    }

    /// Leaves round trips that a lost connection did not finish to the next one.
    pub(crate) fn defer(&self, mut synced: Vec<Promise>) {
        synced.retain(Promise::is_awaited);
        if !synced.is_empty() {
            self.with_last_batch(|batch| batch.synced.append(&mut synced));
        }
    }

    pub(crate) fn backpressure(&self) -> Option<LinkBackpressure> {
        let listener = self.is_behind().then(|| self.relief.listen());
        listener.filter(|_| self.is_behind()).map(LinkBackpressure)
    }

    pub(crate) fn take(&self) -> Option<Batch> {
        self.batches.lock().as_mut()?.pop_front()
    }

    /// For a batch that has been confirmed or lost.
    pub(crate) fn release(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, SeqCst);
        if !self.is_behind() {
            self.relief.notify(usize::MAX);
        }
    }

    /// Fails all that waits, and all that comes later.
    pub(crate) fn close(&self) {
        let batches = self.batches.lock().take();
        drop(batches);
        self.set_up(false);
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.bytes() > BEHIND.min(self.limit / 4) && self.is_up()
    }

    fn with_last_batch<T>(&self, add: impl FnOnce(&mut Batch) -> T) -> Option<T> {
        let mut guard = self.batches.lock();
        let batches = guard.as_mut()?;
        let was_empty = batches.is_empty();
        let result = match batches.back_mut() {
            Some(last) if last.bytes.len() < BATCH_BYTES => add(last),
            last => {
                // One that follows a full batch is likely to fill too.
                let [bytes, items] = last.map_or([0; 2], |last| [BATCH_BYTES, last.items.len()]);
                let (bytes, items) =
                    (Vec::with_capacity(bytes + bytes / 8), Vec::with_capacity(items));
                add(batches.push_back_mut(Batch { bytes, items, ..Batch::default() }))
            }
        };
        drop(guard);
        if was_empty {
            self.has_work.notify_one();
        }
        Some(result)
    }
}
