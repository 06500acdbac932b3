//! The items for one node in one lane, from their publishers until that node has routed them.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use topicroute::{Confirmation, Promise};

use crate::wire::{batch, frame};

/// A batch takes no more once it has this much.
pub(crate) const BATCH_BYTES: usize = 60 << 10;

/// A batch starts with room for its parcel's header, so that it can be sent with no copy.
pub(crate) const HEADROOM: usize = 160;

/// Beyond this many, the batches that a node has yet to route are summed up.
const MOST_UNROUTED: usize = 1024;

pub(crate) fn promise() -> Promise {
    Promise::new("the cluster may not have the message")
}

pub(crate) struct Batch {
    /// Taken when it is sent.
    bytes: Vec<u8>,
    size: usize,
    messages: u64,
    last_stamp: u64,
    began: Instant,
    /// Where each frame that expires starts, and when it was published.
    expiring: Vec<(usize, Instant)>,
    /// The stamps of its items that are in the journal.
    pub(crate) journaled: Vec<u64>,
    /// Kept once the receiver's stream has it, and once the receiver has routed it.
    pub(crate) stored: Option<Promise>,
    pub(crate) routed: Option<Promise>,
}

/// What one parcel carries.
#[derive(Default)]
pub(crate) struct Load {
    /// Each has its headroom.
    pub(crate) batches: Vec<Vec<u8>>,
    /// How many messages were sent before, and how many it has.
    pub(crate) before: u64,
    pub(crate) messages: u64,
    pub(crate) last_stamp: u64,
    pub(crate) is_journaled: bool,
}

#[derive(Default)]
pub(crate) struct LaneQueue {
    waiting: VecDeque<Batch>,
    /// Sent, and not known to be stored. The core lane has none.
    storing: Vec<Batch>,
    unrouted: VecDeque<Batch>,
    /// The sizes of the first two together, and of the last.
    pub(crate) buffered_bytes: usize,
    pub(crate) unrouted_bytes: usize,
    sent_messages: u64,
    sent_stamp: u64,
    routed_stamp: u64,
}

impl LaneQueue {
    /// Gives the batch that has the item, and its body there.
    #[inline]
    pub(crate) fn push(
        &mut self,
        stamp: u64,
        published: Option<Instant>,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> (&mut Batch, usize) {
        if self.waiting.back().is_none_or(|last| last.size >= BATCH_BYTES) {
            // One that follows a full batch is likely to fill too.
            let room = if self.waiting.is_empty() { 0 } else { BATCH_BYTES + BATCH_BYTES / 8 };
            self.waiting.push_back(Batch::new(room));
        }
        let batch = self.waiting.back_mut().expect("there is one now");
        let start = batch::put_item(&mut batch.bytes, stamp, write);
        if let Some(frame) = batch::frame_start(&batch.bytes[start..]) {
            batch.messages += 1;
            batch.expiring.extend(published.map(|published| (start + frame, published)));
        }
        let size = batch.bytes.len() - HEADROOM;
        self.buffered_bytes += size - batch.size;
        (batch.size, batch.last_stamp) = (size, stamp);
        (batch, start)
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(crate) fn is_unrouted(&self) -> bool {
        !self.unrouted.is_empty()
    }

    /// At least one batch, and more until there are `bytes`. With none, it tells the receiver what it
    /// should have had.
    pub(crate) fn take(&mut self, bytes: usize) -> Load {
        let (mut load, mut size) = (Load { before: self.sent_messages, ..Load::default() }, 0);
        while let Some(mut batch) = self.waiting.pop_front_if(|_| size < bytes) {
            for (start, published) in mem::take(&mut batch.expiring) {
                frame::set_off(&mut batch.bytes[start..], frame::now(), published.elapsed());
            }
            (size, self.sent_stamp) = (size + batch.size, batch.last_stamp);
            load.messages += batch.messages;
            load.is_journaled |= !batch.journaled.is_empty();
            load.batches.push(mem::take(&mut batch.bytes));
            self.storing.push(batch);
        }
        self.sent_messages += load.messages;
        Load { last_stamp: self.sent_stamp, ..load }
    }

    /// For all that has been taken. Gives each batch to `finish`, which takes what is due.
    pub(crate) fn mark_stored(&mut self, mut finish: impl FnMut(&mut Batch)) {
        for mut batch in mem::take(&mut self.storing) {
            finish(&mut batch);
            self.buffered_bytes -= batch.size;
            self.unrouted_bytes += batch.size;
            let is_long = self.unrouted.len() >= MOST_UNROUTED;
            if let Some(last) = self.unrouted.pop_back_if(|last| is_long && last.routed.is_none()) {
                (batch.size, batch.began) = (batch.size + last.size, last.began);
                batch.messages += last.messages;
            }
            self.unrouted.push_back(batch);
        }
    }

    /// Gives the batches that this finishes. The receiver may say so before the server has answered.
    pub(crate) fn mark_routed(&mut self, stamp: u64) -> impl Iterator<Item = Batch> {
        self.routed_stamp = self.routed_stamp.max(stamp);
        std::iter::from_fn(|| {
            let batch = self.unrouted.pop_front_if(|it| it.last_stamp <= self.routed_stamp)?;
            self.unrouted_bytes -= batch.size;
            Some(batch)
        })
    }

    pub(crate) fn take_unrouted(&mut self) -> VecDeque<Batch> {
        self.unrouted_bytes = 0;
        mem::take(&mut self.unrouted)
    }

    /// For all so far.
    pub(crate) fn when_stored(&mut self) -> Confirmation {
        let last = self.waiting.back_mut().or(self.storing.last_mut());
        last.map_or(Confirmation::READY, |it| it.stored.get_or_insert_with(promise).confirmation())
    }

    pub(crate) fn when_routed(&mut self) -> Confirmation {
        let last = self.waiting.back_mut().or(self.storing.last_mut()).or(self.unrouted.back_mut());
        last.map_or(Confirmation::READY, |it| it.routed.get_or_insert_with(promise).confirmation())
    }

    /// The oldest first.
    pub(crate) fn batches(&mut self) -> impl Iterator<Item = &mut Batch> {
        self.unrouted.iter_mut().chain(&mut self.storing).chain(&mut self.waiting)
    }

    /// How many messages the receiver has yet to route, and when the first was published.
    pub(crate) fn lag(&mut self) -> (u64, Option<Instant>) {
        let began = self.batches().next().map(|batch| batch.began);
        (self.batches().map(|batch| batch.messages).sum(), began)
    }
}

impl Batch {
    fn new(room: usize) -> Self {
        let (expiring, journaled, stored, routed) = Default::default();
        let (mut bytes, began) = (Vec::with_capacity(2 * HEADROOM + room), Instant::now());
        bytes.resize(HEADROOM, 0);
        Self {
            bytes,
            size: 0,
            messages: 0,
            last_stamp: 0,
            began,
            expiring,
            journaled,
            stored,
            routed,
        }
    }

    pub(crate) fn body(&self, start: usize) -> &[u8] {
        &self.bytes[start..]
    }

    pub(crate) fn messages(&self) -> u64 {
        self.messages
    }
}
