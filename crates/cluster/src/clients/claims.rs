//! Claiming a client id.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;
use topicroute::Portable;

use super::ask::{Answer, ask};
use super::restore::Expected;
use super::state::{Clients, Fate, Phase, Tenure};
use super::{give, ownership, tenure, wills};
use crate::types::claim::Recall;
use crate::types::error::ClaimError;
use crate::wire::dialogue::{Found, Handover, Holder, Wish};
use crate::wire::directory::Membership;
use crate::wire::records::Arrival;

/// A connection's claim, on its way to the node's thread.
pub(crate) struct Application {
    pub(crate) client_id: String,
    pub(crate) token: u64,
    pub(crate) wish: Wish,
    /// A [`WillRecord`](crate::wire::dialogue::WillRecord).
    pub(crate) will: Option<Bytes>,
    pub(crate) recall: Arc<Recall>,
    /// Says whether it closed another connection.
    pub(crate) outcome: oneshot::Sender<Result<bool, ClaimError>>,
}

pub(crate) async fn claim<P: Portable>(clients: Rc<Clients<P>>, application: Application) {
    let Application { client_id, token, wish, will, recall, mut outcome } = application;
    let (link, seat) = (&*clients.link, clients.seat(&client_id));
    let _claiming = tokio::select! {
        biased;
        () = outcome.closed() => return,
        claiming = seat.claiming.lock() => claiming,
    };
    if link.agenda.borrow().membership != Membership::Member {
        return drop(outcome.send(Err(ClaimError::Unavailable)));
    }
    let tenure = clients.begin(&seat, token, recall);
    let holder = clients.holder(token, will.is_some());
    let put_will = async {
        if let Some(will) = will {
            wills::put(link, &holder, will).await;
            tenure.has_will.set(true);
        }
    };
    let (found, ()) = tokio::join!(acquire(&clients, (&tenure, &holder), &wish), put_will);
    clients.set_phase(&tenure, Phase::Open);
    let is_granted = found.is_some();
    let result = found.map(|found| found == Found::Connection).ok_or(ClaimError::OverBudget);
    if outcome.send(result).is_err() || !is_granted {
        tenure::close(&clients, token, None);
    }
}

/// Takes the session that a node that is leaving offers, unless somebody else has claimed its id.
pub(crate) async fn adopt<P: Portable>(clients: Rc<Clients<P>>, from: String, client_id: String) {
    clients.link.changed.until(|| clients.has_joined.get()).await;
    let (seat, token) = (clients.seat(&client_id), fastrand::u64(..));
    let _claiming = seat.claiming.lock().await;
    if clients.link.agenda.borrow().membership != Membership::Member || seat.granted.get().is_some()
    {
        return;
    }
    let (tenure, holder) =
        (clients.begin(&seat, token, Arc::default()), clients.holder(token, false));
    let is_theirs = |earlier: &[Holder]| earlier.first().is_none_or(|last| last.node == from);
    let Some((_, earlier)) = ownership::add(&clients.link, &client_id, &holder, is_theirs).await
    else {
        return clients.set_phase(&tenure, Phase::Over);
    };
    let unrecorded = Holder { node: from, epoch: 0, token: 0, has_will: false };
    ask(&clients, (&tenure, &Wish::Adopt), earlier.first().unwrap_or(&unrecorded), None).await;
    clients.set_phase(&tenure, Phase::Over);
}

/// Goes on with a session that was on its way here when the node last stopped. It is being expected.
pub(crate) fn resume_arrival<P: Portable>(
    clients: &Rc<Clients<P>>,
    (token, arrival): (u64, Arrival),
    handover: Option<Handover>,
) -> impl Future<Output = ()> + use<P> {
    let (clients, seat) = (Rc::clone(clients), clients.seat(&arrival.client_id));
    let tenure = clients.begin(&seat, token, Arc::default());
    async move {
        let (_claiming, expected) =
            (seat.claiming.lock().await, Expected::again(&clients.link, token, &arrival));
        match handover {
            Some(handover) => _ = expected.restore(&handover).await,
            None => _ = ask(&clients, (&tenure, &Wish::Adopt), &arrival.from, Some(expected)).await,
        }
        clients.set_phase(&tenure, Phase::Over);
    }
}

/// Gives what the id's last node had, or `None` if its session has no room here.
async fn acquire<P: Portable>(
    clients: &Rc<Clients<P>>,
    (tenure, mine): (&Tenure, &Holder),
    wish: &Wish,
) -> Option<Found> {
    let (link, seat) = (&*clients.link, &*tenure.seat);
    let (sequence, earlier) = ownership::add(link, &seat.client_id, mine, |_| true).await?;
    // A session here is the id's own, unless another node turns out to have had the id since.
    let (mut found, mut is_session_stale) = (Found::Nothing, false);
    // With nothing here, this node's last claim may never have been granted.
    let has_any =
        seat.granted.get().is_some() || link.node.router.session_key(&seat.client_id).is_some();
    let later = earlier.iter().take_while(|holder| holder.node != mine.node || !has_any);
    for holder in later.filter(|holder| holder.node != mine.node) {
        match ask(clients, (tenure, wish), holder, None).await {
            Answer::NoRoom => return None,
            Answer::Moved(had) => (found, is_session_stale) = (had, false),
            Answer::Released(had) => (found, is_session_stale) = (had, had != Found::Nothing),
            Answer::None => {}
        }
        if found != Found::Nothing {
            break;
        }
    }
    let _deciding = seat.deciding.lock().await;
    let fate = || give::fate(&link.node, &seat.client_id, wish);
    if let Some(older) = seat.granted.get().and_then(|token| clients.tenure(token)) {
        found = found.max(tenure::vacate(clients, &older, fate).await);
    }
    if is_session_stale {
        clients.end_session(&seat.client_id);
    }
    let is_resumed = fate() == Fate::Cancel;
    // A node that is leaving has given up the delayed wills of the sessions that it has handed on.
    let is_leaving =
        |name| link.peer(name, |peer| peer.membership == Membership::Leaving) == Some(true);
    for holder in earlier
        .iter()
        .filter(|it| it.has_will && (!link.is_alive(it.epoch) || is_leaving(&it.node)))
    {
        wills::execute(link, &wills::subject(link, holder), |delay| delay.is_zero() || !is_resumed)
            .await;
    }
    if earlier.first().is_none_or(|last| last.epoch != mine.epoch) {
        // What the client published elsewhere, and its will, come before what it publishes here.
        _ = link.node.when_caught_up().await;
    }
    tenure.record.set(sequence);
    seat.granted.set(Some(tenure.token));
    Some(found)
}
