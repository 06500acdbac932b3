//! Letting a client id go to another node.

use std::rc::Rc;

use tokio::time::{sleep, timeout};
use topicroute::{Message, Portable, QoS, SavedCopy, SessionSummary, SubscriptionQuery};

use super::state::{Clients, Fate, Phase, Seat};
use super::{ownership, tenure};
use crate::link::jetstream::RETRY;
use crate::link::sync;
use crate::node::state::Node;
use crate::node::view::NodeKey;
use crate::wire::batch::Crossing;
use crate::wire::dialogue::{Found, Handover, Line, Reply, Request, Wish};
use crate::wire::frame::Head;
use crate::wire::keys;
use crate::wire::session::PackedSession;

/// About what a copy takes besides its topic and payload.
const COPY_BYTES: usize = 160;

/// Whether `wish` would have this session go on.
pub(crate) fn continues(wish: &Wish, session: &SessionSummary) -> bool {
    match wish {
        Wish::Clean => false,
        Wish::Resume(principal) => *principal == session.principal,
        Wish::Adopt => true,
    }
}

/// What `wish` makes of a delayed will of the client's last connection here.
pub(crate) fn fate<P: Portable>(node: &Node<P>, client_id: &str, wish: &Wish) -> Fate {
    match node.router.session(client_id) {
        _ if *wish == Wish::Adopt => Fate::Bequeath,
        Some(session) if continues(wish, &session) => Fate::Cancel,
        _ => Fate::Publish,
    }
}

pub(crate) async fn answer<P: Portable>(clients: Rc<Clients<P>>, asker: String, request: Request) {
    let (link, seat) = (&*clients.link, clients.seat(&request.client_id));
    let (node, client_id, wish) = (&*link.node, &*seat.client_id, &request.wish);
    // Its first record comes before its request, but through another stream.
    let is_known = link.changed.until(|| link.peers.borrow().contains_key(&asker));
    _ = timeout(100 * RETRY, is_known).await;
    if let Some(tenure) = clients.tenure(request.yours) {
        tenure.changed.until(|| tenure.phase.get() > Phase::Claiming).await;
    }
    let _deciding = seat.deciding.lock().await;
    let reply = |reply| {
        link.peer(&asker, |peer| node.say(peer.key, &Line::Reply(request.mine, reply), false));
    };
    let found = match clients.tenure(request.yours) {
        Some(tenure) => tenure::vacate(&clients, &tenure, || fate(node, client_id, wish)).await,
        None if is_stale(&clients, &seat).await => {
            return reply(Reply::Released(Found::Nothing));
        }
        None => Found::Nothing,
    };
    let Some(session) = node.router.session(client_id).filter(|it| continues(wish, it)) else {
        let has_session = node.router.session_key(client_id).is_some();
        clients.end_session(client_id);
        sync::settle(link).await;
        return reply(Reply::Released(if has_session { found.max(Found::Remains) } else { found }));
    };
    if !request.is_ready {
        let subscriptions =
            node.router.subscriptions(SubscriptionQuery::Of(client_id), None, usize::MAX);
        let filters = subscriptions.items.into_iter().map(|it| it.filter.into()).collect();
        let bytes = session.queued_bytes + session.queued * COPY_BYTES;
        return reply(Reply::Filters { filters, bytes: bytes as u64, found });
    }
    tokio::join!(sync::settle(link), sync::with_all(link));
    let Some(asker) = link.peer(&asker, |peer| peer.key) else { return };
    let try_send = || (!node.has_deferred()).then(|| send(&clients, asker, &request));
    while node.pause.between(try_send).is_none() {
        sleep(RETRY).await;
    }
}

/// Whether the id has come back here since the request was made, as after its sender's death.
async fn is_stale<P: Portable>(clients: &Clients<P>, seat: &Seat) -> bool {
    if seat.granted.get().is_some()
        || clients.link.node.router.session_key(&seat.client_id).is_none()
    {
        return seat.granted.get().is_some();
    }
    let (_, holders) = ownership::read(&clients.link, &seat.client_id).await;
    let is_claiming =
        |token| clients.tenure(token).is_some_and(|it| it.phase.get() == Phase::Claiming);
    holders
        .first()
        .is_some_and(|last| last.node == clients.link.node.name && !is_claiming(last.token))
}

/// No publish is under way, so every stamp so far is either in the session or not for it.
fn send<P: Portable>(clients: &Clients<P>, asker: NodeKey, request: &Request) {
    let (link, node, client_id) = (&*clients.link, &*clients.link.node, &*request.client_id);
    node.router.together(|| {
        let key = node.router.session_key(client_id);
        let Some((key, mut saved)) = key.zip(node.router.take_session(client_id)) else {
            return node.say(
                asker,
                &Line::Reply(request.mine, Reply::Released(Found::Remains)),
                false,
            );
        };
        let state = node.settings.host.take_state(client_id, key).into();
        if request.wish == Wish::Adopt {
            saved.copies.retain(|copy| !pass_on(node, copy));
        }
        let origins = link.origins.borrow();
        let others = origins.iter().filter(|(name, _)| **name != node.name);
        let others = others.map(|(name, lanes)| (name.clone(), lanes.map(|origin| origin.stamp)));
        let positions =
            others.chain([(node.name.clone(), [node.outbox.lock().stamp; 2])]).collect();
        let handover = Handover { session: PackedSession::new(saved), state, positions };
        node.say(asker, &Line::Reply(request.mine, Reply::Session(handover.into())), true);
    });
}

/// Gives a group's copy to an attached member on another node, if there is one and it may move.
pub(crate) fn pass_on<P: Portable>(node: &Node<P>, copy: &SavedCopy<P>) -> bool {
    // The client may have this one already, and would then not be the only one [MQTT-4.8.2-5].
    let has_begun = copy.receipt.is_some() && copy.qos == QoS::ExactlyOnce;
    let Some(id) = copy.group.as_ref().filter(|_| !has_begun).map(|it| keys::id_of(it.as_str()))
    else {
        return false;
    };
    let (saved, mut payload) = (&*copy.message, Vec::new());
    saved.payload.encode(&mut payload);
    let header = Message::new(&saved.topic, ())
        .qos(saved.qos)
        .retain(saved.retain)
        .expires_in(saved.time_left);
    let message = Crossing {
        topic: &saved.topic,
        head: Head::new(node.id, &header.parts()),
        payload: &payload,
    };
    let is_attended = node.view.read().is_attended_elsewhere(&id);
    is_attended && !keys::is_local(saved.topic.as_str()) && node.pass_on(id, message).is_some()
}
