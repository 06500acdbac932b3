//! Asking another node to let a client id go.

use std::time::Duration;

use tokio::time::sleep;
use topicroute::Portable;

use super::ownership;
use super::restore::Expected;
use super::state::{Clients, Tenure};
use crate::link::peers::Peer;
use crate::wire::dialogue::{Found, Holder, Line, Reply, Request, Wish};
use crate::wire::directory::About;
use crate::wire::records::Arrival;

/// A request or its reply is lost only with a gap in a stream.
const ASK_AGAIN: Duration = Duration::from_secs(15);

pub(crate) enum Answer {
    /// It has let go of what it had, and no session has come.
    Released(Found),
    /// The session has come.
    Moved(Found),
    /// It is dead, or is no member.
    None,
    /// The session would not fit, and stays there.
    NoRoom,
}

/// `expected` is for a session that was on its way when this node last stopped.
pub(crate) async fn ask<'a, P: Portable>(
    clients: &'a Clients<P>,
    (tenure, wish): (&Tenure, &Wish),
    holder: &Holder,
    mut expected: Option<Expected<'a, P>>,
) -> Answer {
    let answer = converse(clients, (tenure, wish), holder, &mut expected).await;
    clients.listeners.borrow_mut().remove(&tenure.token);
    expected.inspect(Expected::end);
    if let Answer::NoRoom = answer {
        // The id is that node's again.
        let is_mine = |earlier: &[Holder]| earlier[0].token == tenure.token;
        ownership::add(&clients.link, &tenure.seat.client_id, holder, is_mine).await;
    }
    answer
}

async fn converse<'a, P: Portable>(
    clients: &'a Clients<P>,
    (tenure, wish): (&Tenure, &Wish),
    holder: &Holder,
    expected: &mut Option<Expected<'a, P>>,
) -> Answer {
    let (link, name, client_id) = (&*clients.link, &*holder.node, &*tenure.seat.client_id);
    let (mut replies, mut found) = (clients.listen(tenure.token), Found::Remains);
    let request = |wish: &Wish, is_ready| {
        let (client_id, wish) = (client_id.to_owned(), wish.clone());
        let line = Line::Request(Request {
            client_id,
            yours: holder.token,
            mine: tenure.token,
            wish,
            is_ready,
        });
        link.peer(name, |peer| link.node.say(peer.key, &line, false));
    };
    // Its first record came before its claim, but through another stream.
    if link.peer(name, |peer| peer.epoch >= holder.epoch) != Some(true) {
        link.announce(|_| ()).await;
    }
    let (mut asked, mut room) = (None, None);
    loop {
        // A node that has started again has forgotten what it was asked.
        let epoch = link.peer(name, |peer| peer.epoch);
        if asked.replace(epoch) != Some(epoch) {
            request(wish, expected.is_some());
        }
        let has_changed =
            || link.peer(name, |peer| Some(peer.epoch) != epoch || peer.is_dead()) != Some(false);
        let reply = tokio::select! {
            biased;
            Some((from, reply)) = replies.recv() => if from == name { reply } else { continue },
            () = link.changed.until(has_changed) => {
                let is_gone = link.peer(name, Peer::is_dead) != Some(false)
                    && link.notify_dead(name, [About::TakenOver(holder.token)]).await;
                // It may have answered before it died.
                if is_gone && link.node.when_caught_up().await.is_ok() {
                    tokio::task::yield_now().await;
                }
                if !is_gone || !replies.is_empty() {
                    continue;
                } else if *wish != Wish::Adopt {
                    request(&Wish::Clean, false);
                }
                return Answer::None;
            }
            () = sleep(ASK_AGAIN) => {
                asked = None;
                continue;
            }
        };
        match reply {
            Reply::Released(found) => return Answer::Released(found),
            Reply::Filters { filters, bytes, found: had } => {
                found = found.max(had);
                if expected.is_none() {
                    room = clients.promised.reserve(&link.node.router, &filters, bytes);
                    if room.is_none() {
                        return Answer::NoRoom;
                    }
                    let arrival =
                        Arrival { client_id: client_id.to_owned(), from: holder.clone(), filters };
                    *expected = Some(Expected::begin(link, tenure.token, &arrival));
                }
                _ = link.node.when_subscribed().and(link.node.router.confirmation()).await;
                request(wish, true);
            }
            Reply::Session(handover) => {
                let Some(expected) = expected.take() else { continue };
                let _deciding = tenure.seat.deciding.lock().await;
                // Any session that is here already is one that this has outlived.
                clients.end_session(client_id);
                room.iter_mut().for_each(|room| room.state = None);
                let is_restored = expected.restore(&handover).await;
                return if is_restored { Answer::Moved(found) } else { Answer::Released(found) };
            }
        }
    }
}
