//! Leaving the cluster, with the sessions handed on.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use topicroute::{Portable, SessionSummary};

use super::state::{Clients, Phase};
use crate::link::jetstream::RETRY;
use crate::link::state::Link;
use crate::link::streams::Stream;
use crate::link::sync;
use crate::node::view::{Health, NodeKey};
use crate::wire::batch::Lane;
use crate::wire::dialogue::Line;
use crate::wire::directory::Membership;
use crate::wire::records::Key;

/// The most sessions that are on their way at once, and the most that their queues hold, unless one alone does.
const AT_ONCE: usize = 512;
const BYTES_AT_ONCE: usize = 64 << 20;

/// Gives how many sessions are still here. Each step is given up after `patience` with no progress.
pub(crate) async fn leave<P: Portable>(clients: &Clients<P>, patience: Duration) -> usize {
    let (link, node) = (&*clients.link, &*clients.link.node);
    node.view.write().own_health = Some(Health::Doubtful);
    let is_closing = |phase| phase == Phase::Closing || phase == Phase::Claiming;
    let announced = link.announce(|agenda| agenda.membership = Membership::Leaving);
    // A node that is out of touch already is not likely to be back in time.
    if timeout(if node.is_serving() { patience } else { 10 * RETRY }, announced).await.is_err() {
        return node.router.stats().sessions;
    }
    let mut last_count = (usize::MAX, Instant::now());
    while let count @ 1.. =
        { clients.tenures.borrow().values().filter(|it| is_closing(it.phase.get())).count() }
    {
        if count < last_count.0 {
            last_count = (count, Instant::now());
        } else if last_count.1.elapsed() > patience {
            break;
        }
        sleep(RETRY / 10).await;
    }
    hand_on(clients, patience).await;
    let kept = node.router.stats().sessions;
    if node.has_journal && kept > 0 {
        _ = timeout(patience, sync::settle(link)).await;
        return kept;
    }
    // Their groups' copies can still go to other nodes.
    if node.router.stats().groups > 0 && !takers(link).is_empty() {
        session_ids(link).for_each(|client_id| clients.end_session(&client_id));
    }
    _ = timeout(patience, withdraw(link)).await;
    kept
}

/// Stops being a destination, passes on what is still on its way here, and says that it has left.
pub(crate) async fn withdraw<P: Portable>(link: &Link<P>) {
    link.node.view.write().own_health = None;
    link.add_to_agenda(|agenda| (agenda.wants_nothing, agenda.wants_snapshot) = (true, true));
    sync::with_all(link).await;
    let sent = link.node.outbox.lock().when_sent(Lane::Stream);
    _ = sent.and(link.node.retained.written()).await;
    link.announce(|agenda| agenda.membership = Membership::Left).await;
    link.node.erase(|| Key::Cursor);
    link.has_left.set(true);
    link.changed.raise();
    _ = link
        .control
        .insist(format!("STREAM.DELETE.{}", link.streams.name(Stream::Own)), &json!(null))
        .await;
}

async fn hand_on<P: Portable>(clients: &Clients<P>, patience: Duration) {
    let (link, last_moved) = (&*clients.link, &Cell::new(Instant::now()));
    let has_hope = || last_moved.get().elapsed() < patience && !takers(link).is_empty();
    let room = &Semaphore::new(BYTES_AT_ONCE);
    let offer = async |(number, SessionSummary { client_id, queued_bytes, .. }): (usize, _)| {
        let _room = room.acquire_many(queued_bytes.min(BYTES_AT_ONCE) as u32).await;
        for attempt in number.. {
            let takers = takers(link);
            let Some(&taker) = takers.get(attempt % takers.len().max(1)).filter(|_| has_hope())
            else {
                return;
            };
            link.node.say(taker, &Line::Offer(client_id.clone()), false);
            let offered = Instant::now();
            while offered.elapsed() < patience / 2 && has_hope() {
                sleep(RETRY / 4).await;
                if link.node.router.session_key(&client_id).is_none() {
                    return last_moved.set(Instant::now());
                }
            }
        }
    };
    let absent = session_ids(link)
        .filter_map(|id| link.node.router.session(&id))
        .filter(|it| !it.is_attached);
    stream::iter(absent.take_while(|_| has_hope()).enumerate())
        .for_each_concurrent(AT_ONCE, offer)
        .await;
}

fn takers<P>(link: &Link<P>) -> Vec<NodeKey> {
    link.peers
        .borrow()
        .values()
        .filter(|it| it.health() == Some(Health::Up))
        .map(|it| it.key)
        .collect()
}

fn session_ids<P: Portable>(link: &Link<P>) -> impl Iterator<Item = String> {
    link.node.pages_of_sessions(AT_ONCE).flatten().map(|session| session.client_id)
}
