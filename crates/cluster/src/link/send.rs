//! From the outbox to each node.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_local, yield_now};
use tokio::time::timeout;
use topicroute::{Confirmation, Portable, Promise};

use super::jetstream::RETRY;
use super::state::Link;
use crate::node::forward::may_be_bouncing;
use crate::node::lane::{BATCH_BYTES, HEADROOM, Load};
use crate::node::outbox::{Route, Undecided};
use crate::node::view::{HERE, NodeKey};
use crate::types::stats::Loss;
use crate::wire::batch::Lane;
use crate::wire::parcel::{Note, encode};
use crate::wire::records::Key;

/// All nodes together have this much QoS 0 on its way to one. A server holds back every producer for
/// a reader that is 32 MiB behind, and cuts it off at 64.
const CORE_WINDOW: usize = 16 << 20;
const CORE_WINDOWS: [usize; 2] = [128 << 10, 2 << 20];

/// The deferred messages after which the other tasks get a turn.
const TURN: usize = 256;

pub(crate) fn start<P: Portable>(
    link: &Rc<Link<P>>,
    node: NodeKey,
    lane: Lane,
) -> Option<JoinHandle<()>> {
    let (link, outbox) = (Rc::clone(link), link.node.outbox.lock());
    let route = outbox.routes.get(&node)?;
    let (name, has_work) = (route.name.clone(), Arc::clone(&route.has_work[lane as usize]));
    Some(match lane {
        Lane::Core => spawn_local(send_core(link, node, name, has_work)),
        Lane::Stream => spawn_local(send_stream(link, node, name, has_work)),
    })
}

fn fragments<P: Portable>(
    link: &Link<P>,
    Load { before, last_stamp, mut batches, .. }: Load,
) -> Vec<Bytes> {
    let note = encode(&Note::Batch { before, last_stamp });
    let fits =
        |batch: &[u8]| batch.len() <= link.node.max_payload.load(Relaxed).min(2 * BATCH_BYTES);
    if let [batch] = &mut batches[..]
        && fits(batch)
    {
        let header = link.fragments(last_stamp, &[&note]).concat();
        let start = HEADROOM - header.len();
        batch[start..HEADROOM].copy_from_slice(&header);
        return vec![Bytes::from(std::mem::take(batch)).slice(start..)];
    }
    let items = batches.iter().map(|batch| &batch[HEADROOM..]);
    link.fragments(last_stamp, &Vec::from_iter([&note[..]].into_iter().chain(items)))
}

/// One parcel is under way at a time, so that sending it again cannot pass a later one.
async fn send_stream<P: Portable>(
    link: Rc<Link<P>>,
    key: NodeKey,
    name: String,
    has_work: Arc<Notify>,
) {
    let (node, subject) = (&*link.node, link.streams.subject('s', &name));
    loop {
        let load = node.outbox.lock().routes.get_mut(&key).and_then(|route| {
            let queue = &mut route.lanes[Lane::Stream as usize];
            queue.is_waiting().then(|| queue.take(link.data.window()))
        });
        let Some(load) = load else {
            has_work.notified().await;
            continue;
        };
        // If it went first, a crash could have its publisher send it again as a new message.
        if load.is_journaled && node.router.confirmation().await.is_err() {
            return;
        }
        let (messages, fragments) = (load.messages, fragments(&link, load));
        link.data.store_all(&subject, &fragments).await;
        // A notice may be on its way that these must not be confirmed.
        link.serving().await;
        let (mut promises, mut journaled) = (Vec::new(), Vec::new());
        node.outbox.lock().change(key, |route| {
            let queue = &mut route.lanes[Lane::Stream as usize];
            queue.mark_stored(|batch| {
                promises.extend(batch.stored.take());
                journaled.append(&mut batch.journaled);
            });
            promises.extend(queue.mark_routed(0).filter_map(|batch| batch.routed));
        });
        journaled.into_iter().for_each(|stamp| node.erase(|| Key::Unsent(stamp, name.clone())));
        node.stats.lock().forwarded += if key == HERE { 0 } else { messages };
        promises.into_iter().for_each(Promise::keep);
    }
}

/// It sends only while the node says how far it has got. Otherwise it sends empty batches, which tell
/// the node what it has missed and have it answer.
async fn send_core<P: Portable>(
    link: Rc<Link<P>>,
    key: NodeKey,
    name: String,
    has_work: Arc<Notify>,
) {
    let (node, subject) = (&*link.node, link.streams.subject('c', &name));
    let (mut connection, mut last_probe) = (None, None::<Instant>);
    loop {
        let mut is_owed = false;
        let load = {
            let mut outbox = node.outbox.lock();
            let window =
                (CORE_WINDOW / outbox.routes.len()).clamp(CORE_WINDOWS[0], CORE_WINDOWS[1]);
            let take = |route: &mut Route| {
                let is_same = std::mem::replace(&mut connection, link.data.number()) == connection;
                route.is_listening &= is_same && !route.is_stuck;
                is_owed = route.is_owed();
                let queue = &mut route.lanes[Lane::Core as usize];
                if !route.is_listening {
                    let is_due = is_owed && last_probe.is_none_or(|then| then.elapsed() >= RETRY);
                    return is_due
                        .then(|| last_probe = Some(Instant::now()))
                        .map(|()| queue.take(0));
                }
                let load =
                    (queue.is_waiting() && queue.unrouted_bytes < window).then(|| queue.take(1));
                queue.mark_stored(|_| ());
                load
            };
            outbox.change(key, take).flatten()
        };
        match load.filter(|_| connection.is_some()) {
            Some(load) => {
                node.stats.lock().forwarded += load.messages;
                for body in fragments(&link, load) {
                    _ = link.data.client.publish(subject.clone(), body).await;
                }
                yield_now().await;
            }
            None if is_owed => _ = timeout(RETRY, has_work.notified()).await,
            None => has_work.notified().await,
        }
    }
}

/// Takes a node's word on how far it has routed this node's items.
pub(crate) fn note_progress<P>(link: &Link<P>, key: NodeKey, stamps: [u64; 2]) {
    let mut promises = Vec::new();
    link.node.outbox.lock().change(key, |route| {
        (route.heard, route.is_stuck, route.is_listening) = (Instant::now(), false, true);
        for (queue, stamp) in route.lanes.iter_mut().zip(stamps) {
            promises.extend(queue.mark_routed(stamp).filter_map(|batch| batch.routed));
        }
        if route.lanes[Lane::Core as usize].is_waiting() {
            route.has_work[Lane::Core as usize].notify_one();
        }
    });
    promises.into_iter().for_each(Promise::keep);
}

/// For a node that has started again, and will never say what became of the QoS 0 on its way.
pub(crate) fn forget_core<P>(link: &Link<P>, key: NodeKey) {
    let lost = link.node.outbox.lock().change(key, |route| {
        route.is_listening = false;
        route.lanes[Lane::Core as usize].take_unrouted()
    });
    link.node.count_loss(Loss::LinkLost, lost.iter().flatten().map(|batch| batch.messages()).sum());
}

/// Chooses the destinations of the messages that came while the lease was stale.
pub(crate) async fn decide_deferred<P: Portable>(link: Rc<Link<P>>) {
    let (node, mut read_at) = (&*link.node, Instant::now());
    loop {
        _ = timeout(RETRY, link.changed.until(|| node.has_deferred() && node.lease.is_fresh()))
            .await;
        let mut waits = Vec::<(Confirmation, Promise)>::new();
        while waits.len() < TURN && node.lease.is_fresh() {
            if node
                .outbox
                .lock()
                .undecided
                .front()
                .is_some_and(|it| it.published > read_at && may_be_bouncing(it))
            {
                read_at = Instant::now();
                link.announce(|_| ()).await;
                break;
            }
            let mut outbox = node.outbox.lock();
            let Some(first) = outbox.undecided.pop_front() else {
                node.has_undecided.store(false, Release);
                break;
            };
            outbox.undecided_bytes -= first.body.len();
            outbox.relief.notify(usize::MAX);
            drop(outbox);
            let (confirmation, Undecided { stored, .. }) = (node.decide(&first), first);
            waits.push((confirmation, stored));
        }
        for (confirmation, stored) in waits {
            spawn_local(async { confirmation.await.map(|()| stored.keep()) });
        }
        yield_now().await;
    }
}
