//! Reading this node's own stream, and emptying it of what the router has safely.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;
use topicroute::Portable;

use super::consumer::{Reader, Reading};
use super::receive::Receiver;
use super::state::Link;
use super::streams::Stream;
use crate::types::event::Event;
use crate::types::stats::Loss;
use crate::wire::parcel::encode;
use crate::wire::records::{Cursor, Key};

const PURGE_EVERY: Duration = Duration::from_millis(500);

/// The entries up to `repeats_until` were there before this run, which has no journal to say which of
/// them the last one routed.
pub(crate) async fn run<P: Portable>(
    link: Rc<Link<P>>,
    receiver: Receiver<P>,
    from: Cursor,
    repeats_until: u64,
) {
    let done = RefCell::new(from.clone());
    tokio::select! {
        () = read(&link, receiver, (from, repeats_until), &done) => {}
        () = purge(&link, &done) => {}
        () = link.changed.until(|| link.has_left.get()) => {}
    }
    std::future::pending().await
}

async fn read<P: Portable>(
    link: &Link<P>,
    mut receiver: Receiver<P>,
    (from, mut repeats_until): (Cursor, u64),
    done: &RefCell<Cursor>,
) {
    let (node, mut reader) =
        (&*link.node, Reader::new(&link.data, &link.streams, Stream::Own, from));
    loop {
        let (entry, missing) = match reader.next().await {
            Reading::Entry(entry, missing) => (Some(entry), missing),
            Reading::CaughtUp => {
                receiver.assembler.forget_older_than(node.settings.retention);
                continue;
            }
            Reading::Replaced => {
                (repeats_until, receiver.assembler) = Default::default();
                *done.borrow_mut() = reader.cursor.clone();
                (None, 1)
            }
        };
        if missing > 0 {
            receiver.counted_ahead += missing;
            node.count_loss(Loss::Gap, missing);
            node.tell(Event::Gap(missing));
            link.doubts_claims.set(true);
            // The marker that somebody waits for may be among them.
            drop(node.when_caught_up());
            link.changed.raise();
        }
        let Some(entry) = entry else { continue };
        // Its subscribers are paused, and could not keep up.
        link.serving().await;
        receiver.may_repeat = entry.sequence <= repeats_until;
        receiver.take(&entry.body, entry.sequence).await;
        let sequence = receiver.assembler.first_needed().map_or(entry.sequence, |first| first - 1);
        let cursor = Cursor { sequence, ..reader.cursor.clone() };
        if node.has_journal {
            node.save(|| Key::Cursor, &encode(&cursor));
        }
        *done.borrow_mut() = cursor;
        yield_now().await;
    }
}

async fn purge<P: Portable>(link: &Link<P>, done: &RefCell<Cursor>) {
    let (name, mut purged) = (link.streams.name(Stream::Own), 0);
    loop {
        sleep(PURGE_EVERY).await;
        let Cursor { stream, sequence } = done.borrow().clone();
        if sequence == purged || link.node.router.confirmation().await.is_err() {
            continue;
        }
        // A place in an earlier stream would take out what has not been read.
        let opened = link.streams.open(Stream::Own, &link.data).await;
        let is_same = opened.is_ok_and(|it| it.identity == stream && it.last_sequence >= sequence);
        if is_same && link.data.purge(&name, None, sequence + 1).await.is_ok() {
            purged = sequence;
        }
    }
}
