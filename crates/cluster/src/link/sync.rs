//! Waiting until messages that are on their way have arrived.

use tokio::time::timeout;
use topicroute::Portable;

use super::connection::PATIENCE;
use super::peers::Peer;
use super::state::Link;
use crate::node::lease::FRESH;
use crate::node::view::NodeKey;
use crate::wire::batch::Lane;
use crate::wire::directory::About;

/// Ends once this node has routed every message for it that any node had routed before the call. A
/// node that is dead is passed over, and will confirm none of those that it had yet to store.
pub(crate) async fn with_all<P: Portable>(link: &Link<P>) {
    let number = link.announce(|agenda| agenda.wants_synced = true).await;
    let peers =
        Vec::from_iter(link.peers.borrow().iter().map(|(name, it)| (name.clone(), it.epoch)));
    for (name, epoch) in &peers {
        let is_done =
            || link.peer(name, |it| it.synced >= number || it.epoch != *epoch) != Some(false);
        while !is_done() {
            let answered =
                link.changed.until(|| is_done() || link.peer(name, Peer::is_dead) == Some(true));
            if timeout(PATIENCE, answered).await.is_err() {
                link.add_to_agenda(|agenda| agenda.wants_synced = true);
            } else if is_done() || pass_over(link, name).await {
                break;
            }
        }
    }
    _ = link.node.when_caught_up().await;
}

async fn pass_over<P: Portable>(link: &Link<P>, name: &str) -> bool {
    link.peer(name, |peer| peer.knows_it_was_skipped) == Some(true)
        || link.notify_dead(name, [About::Skipped]).await && {
            link.peers
                .borrow_mut()
                .get_mut(name)
                .into_iter()
                .for_each(|it| it.knows_it_was_skipped = true);
            true
        }
}

/// This node's side of another's [`with_all`].
pub(crate) async fn answer<P: Portable>(link: &Link<P>, asker: NodeKey) {
    let node = &link.node;
    let undecided = node
        .pause
        .between(|| node.outbox.lock().undecided.back().map(|it| it.stored.confirmation()));
    if let Some(undecided) = undecided {
        _ = undecided.await;
    }
    let sent = node.outbox.lock().routes.get_mut(&asker).map(|route| {
        let [core, stream] = &mut route.lanes;
        (stream.when_stored(), core.when_routed())
    });
    if let Some((stored, routed)) = sent {
        _ = stored.await;
        _ = timeout(PATIENCE / 2, routed).await;
    }
}

/// Ends once all that this node has published is stored, and the nodes that keep up have routed it. So
/// nothing that a client then publishes elsewhere can pass it.
pub(crate) async fn settle<P: Portable>(link: &Link<P>) {
    let stored = link.node.outbox.lock().when_sent(Lane::Stream);
    _ = stored.await;
    let routed = link.node.outbox.lock().when_routed();
    _ = timeout(FRESH, routed).await;
}
