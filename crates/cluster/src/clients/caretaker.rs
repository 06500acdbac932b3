//! Tidying up: after nodes that are gone, and after this node may have missed something.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::task::spawn_local;
use tokio::time::{sleep, sleep_until};
use topicroute::{Portable, SessionSummary};

use super::state::Clients;
use super::{ownership, wills};
use crate::link::consumer::{Consumer, Entry, SILENCES};
use crate::link::jetstream::{Failure, RETRY};
use crate::link::peers::Peer;
use crate::link::state::Link;
use crate::link::streams::Stream;
use crate::node::lease::{HEARTBEAT, LONGEST_LAPSE};
use crate::types::claim::Standing;
use crate::wire::dialogue::WillRecord;
use crate::wire::directory::About;
use crate::wire::parcel::decode;
use crate::wire::records::Key;

/// The most wills or claims that are worked on at once.
const AT_ONCE: usize = 256;

/// The most notices in one record.
const NOTICES: usize = 16_384;

pub(crate) async fn run<P: Portable>(clients: Rc<Clients<P>>) {
    let link = &clients.link;
    spawn_local(publish_wills(Rc::clone(link), link.node.name.clone(), link.epoch.get() - 1));
    let mut tasks = AHashMap::new();
    loop {
        if link.doubts_claims.take() {
            spawn_local(check_claims(Rc::clone(&clients)));
        }
        review_peers(link, &mut tasks);
        sleep(HEARTBEAT / 2).await;
    }
}

/// `tasks` has the last record that each node wrote, if it is being tidied up after.
fn review_peers<P: Portable>(link: &Rc<Link<P>>, tasks: &mut AHashMap<String, u64>) {
    let (is_caretaker, retention) = (link.is_caretaker(), link.node.settings.retention);
    let peers = &mut *link.peers.borrow_mut();
    let is_forgotten = |_: &String, peer: &mut Peer| {
        peer.has_left() && peer.silence >= retention.max(3 * LONGEST_LAPSE)
    };
    for (name, _) in peers.extract_if(.., is_forgotten) {
        link.origins.borrow_mut().remove(&name);
        link.node.erase(|| Key::Origin(name));
    }
    tasks.retain(|name, number| peers.get(name).is_some_and(|peer| peer.number == *number));
    let gone = peers.iter().filter(|(_, it)| is_caretaker && (it.is_dead() || it.has_left()));
    for (name, peer) in gone {
        if tasks.insert(name.clone(), peer.number).is_none() {
            spawn_local(tidy_up(Rc::clone(link), name.clone(), peer.epoch, peer.number));
        }
    }
}

/// It stops if the node is heard from again.
async fn tidy_up<P: Portable>(link: Rc<Link<P>>, name: String, epoch: u64, number: u64) {
    let silence = || {
        link.peers
            .borrow()
            .get(&name)
            .filter(|it| it.number == number)
            .map(|it| (it.silence, it.sequence))
    };
    let wills = spawn_local(publish_wills(Rc::clone(&link), name.clone(), epoch));
    if link.peer(&name, |_| ()).is_some() {
        link.changed
            .until(|| silence().is_none_or(|(time, _)| time >= link.node.settings.retention))
            .await;
        if silence().is_none() || !link.notify_dead(&name, [About::Removed(number)]).await {
            return;
        }
    }
    // A node that joins must learn of it while it has wills, and one that lags must read that it left.
    let (_, sequence) = silence().unwrap_or_default();
    _ = tokio::join!(wills, sleep(2 * LONGEST_LAPSE));
    // Any sooner, this could take the new stream of one that has only been restarted.
    if silence().is_some() {
        let request = format!("STREAM.DELETE.{}", link.streams.name_of_node(&name));
        _ = link.control.ask::<Value>(request, &Value::Null).await;
    }
    if sequence > 0 {
        let (directory, subject) =
            (link.streams.name(Stream::Directory), link.streams.subject('d', &name));
        _ = link.control.purge(&directory, Some(&subject), sequence + 1).await;
    }
}

/// Publishes the wills of a node's runs up to `last_epoch`, each after its delay.
async fn publish_wills<P: Portable>(link: Rc<Link<P>>, name: String, last_epoch: u64) {
    let (began, mut found) = (Instant::now(), Vec::<(Duration, u64, u64, String)>::new());
    while list_wills(&link, &name, &mut found).await.is_err() {
        sleep(5 * RETRY).await;
    }
    found.retain(|&(_, epoch, ..)| epoch <= last_epoch);
    for some in found.chunks(NOTICES) {
        let notices = some.iter().filter(|it| it.1 == last_epoch).map(|it| About::Mourned(it.2));
        let is_running = link.peer(&name, |peer| peer.epoch == last_epoch) == Some(true);
        if is_running && !link.notify_dead(&name, notices).await {
            return;
        }
    }
    found.sort_unstable();
    let due = stream::iter(found).then(async |(delay, .., subject)| {
        sleep_until((began + delay).into()).await;
        subject
    });
    due.for_each_concurrent(AT_ONCE, async |subject| {
        wills::execute(&link, &subject, |_| true).await
    })
    .await;
}

/// Each one's delay, epoch, token and subject.
async fn list_wills<P: Portable>(
    link: &Link<P>,
    name: &str,
    found: &mut Vec<(Duration, u64, u64, String)>,
) -> Result<(), Failure> {
    let (stream, filter) =
        (link.streams.name(Stream::Clients), link.streams.subject('k', &format!("w.{name}.>")));
    let (mut consumer, mut entries) =
        (Consumer::open(&link.control, &stream, Some(&filter), 1).await?, VecDeque::new());
    found.clear();
    while !consumer.is_caught_up {
        consumer.read(4 * SILENCES[0], &mut entries).await?;
        found.extend(entries.drain(..).filter_map(|Entry { subject, body, .. }| {
            let ((epoch, token), will) = (wills::owner(&subject)?, decode::<WillRecord>(&body)?);
            Some((will.delay, epoch, token, subject.to_string()))
        }));
    }
    Ok(())
}

/// Records the claims to this node's sessions that NATS lacks, and ends those that another node has had.
async fn check_claims<P: Portable>(clients: Rc<Clients<P>>) {
    let link = &*clients.link;
    while link.streams.open(Stream::Clients, &link.control).await.is_err() {
        sleep(5 * RETRY).await;
    }
    let check =
        async |it: SessionSummary| check_claim(&clients, &it.client_id, it.is_attached).await;
    for page in link.node.pages_of_sessions(AT_ONCE) {
        stream::iter(page).for_each_concurrent(None, check).await;
    }
}

async fn check_claim<P: Portable>(clients: &Rc<Clients<P>>, client_id: &str, is_attached: bool) {
    let (link, seat) = (&*clients.link, clients.seat(client_id));
    let _claiming = seat.claiming.lock().await;
    let granted = seat.granted.get().and_then(|token| clients.tenure(token));
    // One that is attached with no claim is the embedder's own.
    if is_attached && granted.is_none() {
        return;
    }
    let mine =
        clients.holder(granted.as_ref().map_or_else(|| fastrand::u64(..), |it| it.token), false);
    let (_, holders) = ownership::read(link, client_id).await;
    match holders.first() {
        None => {
            let added = ownership::add(link, client_id, &mine, <[_]>::is_empty).await;
            granted.zip(added).inspect(|(tenure, (sequence, _))| tenure.record.set(*sequence));
        }
        Some(last) if last.node == mine.node => {}
        // A request that is on its way has come by then, and its session has gone.
        Some(last) => {
            sleep(2 * link.node.settings.failure_timeout).await;
            let _deciding = seat.deciding.lock().await;
            let (_, now) = ownership::read(link, client_id).await;
            if now.first().is_some_and(|it| it.token == last.token) {
                granted.inspect(|tenure| tenure.recall.set(Standing::TakenOver));
                clients.end_session(client_id);
            }
        }
    }
}

/// For a session that has ended with no connection.
pub(crate) async fn forget<P: Portable>(clients: Rc<Clients<P>>, client_id: String) {
    let (link, seat) = (&*clients.link, clients.seat(&client_id));
    let _claiming = seat.claiming.lock().await;
    // That deletes the record itself, once it is over.
    if seat.granted.get().is_some() {
        return;
    }
    let (sequence, holders) = ownership::read(link, &client_id).await;
    let is_mine = holders.first().is_some_and(|last| last.node == link.node.name);
    if is_mine && link.node.router.session_key(&client_id).is_none() {
        ownership::delete(link, &client_id, sequence).await;
    }
}
