//! What waits for time to pass: the link's state, slow nodes, and the stats.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::time::sleep;
use topicroute::Portable;

use super::jetstream::RETRY;
use super::state::Link;
use crate::node::lease::HEARTBEAT;
use crate::node::view::HERE;
use crate::types::event::Event;
use crate::types::metrics::Reporter;
use crate::types::stats::PeerStats;
use crate::wire::batch::Lane;

/// All nodes together may have this much in a node's stream before their publishers wait, or a quarter
/// of the stream if that is less.
const UNROUTED: u64 = 64 << 20;

pub(crate) async fn run<P: Portable>(link: Rc<Link<P>>, mut reporter: Reporter) {
    let (node, mut last_report) = (&*link.node, Instant::now());
    loop {
        review_link(&link);
        review_routes(&link);
        if last_report.elapsed() >= HEARTBEAT {
            last_report = Instant::now();
            node.retained.upkeep();
            node.view.read().reclaim();
            node.stash.reclaim();
            reporter.report(node.stats());
            if node.lease.has_lapsed() {
                link.cut_off_all();
            }
        }
        sleep(RETRY).await;
    }
}

pub(crate) fn review_link<P: Portable>(link: &Link<P>) {
    let node = &*link.node;
    let is_up = link.control.number().and(link.data.number()).is_some() && node.lease.is_fresh();
    node.max_payload
        .store(link.data.client.max_payload().min(link.control.client.max_payload()), Relaxed);
    node.stats.lock().server_errors = link.data.errors.count_from_server();
    if node.is_link_up.swap(is_up, Relaxed) != is_up {
        node.stats.lock().link_losses += u64::from(!is_up);
        node.tell(if is_up { Event::LinkUp } else { Event::LinkDown });
    }
}

fn review_routes<P: Portable>(link: &Link<P>) {
    let (node, peers) = (&*link.node, link.peers.borrow());
    let (mut outbox, mut given_up, mut stats) = (node.outbox.lock(), Vec::new(), Vec::new());
    let unrouted = UNROUTED.min(node.settings.retention_bytes / 4) / outbox.routes.len() as u64;
    outbox.limits.unrouted = unrouted.min(16 << 20) as usize;
    for key in
        outbox.find_stuck(link.data.number().is_some()).into_iter().filter(|&key| key != HERE)
    {
        outbox.routes[&key].has_work[Lane::Core as usize].notify_one();
    }
    for (name, peer) in &*peers {
        let Some(route) = outbox.routes.get_mut(&peer.key) else { continue };
        if peer.is_silent() {
            let batches = route.lanes.iter_mut().flat_map(|queue| queue.batches());
            given_up.extend(batches.filter_map(|batch| batch.routed.take()));
        }
        let (lag_messages, since) = route.lanes[Lane::Stream as usize].lag();
        let lag = since.map(|since| since.elapsed()).unwrap_or_default();
        stats.push(PeerStats { name: name.clone(), is_up: !peer.is_dead(), lag_messages, lag });
    }
    drop((outbox, peers));
    node.stats.lock().peers = stats;
}
