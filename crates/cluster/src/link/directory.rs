//! Reading every node's records from the directory.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashSet;
use tokio::sync::oneshot;
use tokio::task::{spawn_local, yield_now};
use topicroute::{Limits, Portable, Promise, TopicFilter, TopicFilterBuf};

use super::consumer::{Reader, Reading};
use super::peers::Peer;
use super::state::Link;
use super::streams::Stream;
use super::{send, sync};
use crate::node::outbox::Route;
use crate::node::view::{HERE, Health, NodeKey};
use crate::types::claim::Standing;
use crate::types::event::Event;
use crate::types::stats::Loss;
use crate::wire::batch::{Kind, Lane};
use crate::wire::directory::{About, Attendance, Change, Membership, Notice, Record};
use crate::wire::parcel::{Assembler, Note, Parcel, decode};
use crate::wire::records::{Cursor, Key};
use crate::wire::session;

/// The changes after which the other tasks get a turn.
const TURN: usize = 256;

/// Tells `read_all` the highest stamp that this node's earlier runs wrote of, once it has caught up. It
/// ends only if another node has taken this one's name.
pub(crate) async fn run<P: Portable>(link: Rc<Link<P>>, read_all: oneshot::Sender<u64>) {
    let mut reader =
        Reader::new(&link.control, &link.streams, Stream::Directory, Cursor::default());
    let (mut assembler, mut read_all) = (Assembler::default(), Some(read_all));
    let (mut last_key, mut last_stamp) = (HERE, 0);
    loop {
        let entry = match reader.next().await {
            Reading::Entry(entry, _) => entry,
            Reading::CaughtUp => {
                read_all.take().map(|sender| sender.send(last_stamp));
                assembler.forget_older_than(link.node.settings.retention);
                continue;
            }
            Reading::Replaced => {
                link.directories.update(|count| count + 1);
                link.doubts_claims.set(true);
                link.add_to_agenda(|agenda| agenda.wants_snapshot = true);
                continue;
            }
        };
        let read =
            assembler.add(&entry.body, entry.sequence).ok().and_then(|parcel| match parcel {
                Some(parcel) => {
                    decode::<Record>(&parcel.bytes).map(|record| Some((parcel, record)))
                }
                None => Some(None),
            });
        let Some((Parcel { origin, epoch, .. }, record)) = read.unwrap_or_else(|| {
            link.node.count_loss(Loss::Malformed, 1);
            None
        }) else {
            continue;
        };
        if origin != link.node.name {
            if !is_news(&link, &origin, &record, &mut last_key) {
                continue;
            }
            take_in(&link, (&origin, epoch), &record, entry.sequence).await;
        } else if epoch == link.epoch.get() {
            link.records.read_back.update(|number| number.max(record.number));
        } else if link.epoch.get() == 0 || epoch < link.epoch.get() {
            last_stamp = last_stamp.max(record.stamp).max(record.number);
        } else {
            return link
                .control
                .errors
                .tell(format_args!("another node has taken the name {origin}"));
        }
        record.notices.iter().for_each(|notice| heed(&link, notice));
        link.changed.raise();
    }
}

/// Makes a member of its node, if need be.
fn is_news<P: Portable>(
    link: &Rc<Link<P>>,
    name: &str,
    record: &Record,
    last_key: &mut NodeKey,
) -> bool {
    let mut peers = link.peers.borrow_mut();
    peers.get_mut(name).into_iter().for_each(|peer| peer.absence = Duration::ZERO);
    if peers.get(name).is_some_and(|peer| peer.number >= record.number) {
        return false;
    } else if peers.get(name).is_none_or(Peer::has_left) {
        *last_key += 1;
        let mut peer = Peer::new(*last_key);
        link.node.outbox.lock().routes.insert(peer.key, Route::new(name));
        peer.senders
            .extend(Lane::BOTH.map(|lane| send::start(link, peer.key, lane)).into_iter().flatten());
        peers.insert(name.to_owned(), peer);
    }
    true
}

async fn take_in<P: Portable>(
    link: &Rc<Link<P>>,
    (name, epoch): (&str, u64),
    record: &Record,
    sequence: u64,
) {
    let (key, has_restarted, patterns) = {
        let mut peers = link.peers.borrow_mut();
        let peer = peers.get_mut(name).expect("it has been made a member");
        let has_restarted = std::mem::replace(&mut peer.epoch, epoch) != epoch && peer.number > 0;
        (peer.number, peer.sequence, peer.heard) = (record.number, sequence, Instant::now());
        (peer.silence, peer.knows_it_was_skipped) = (Duration::ZERO, false);
        peer.failure_timeout = record.failure_timeout;
        if record.membership != Membership::Left {
            peer.membership = record.membership;
        }
        (peer.key, has_restarted, std::mem::take(&mut peer.patterns))
    };
    review_health(link);
    let patterns = apply(link, key, patterns, record).await;
    if let Some(peer) = link.peers.borrow_mut().get_mut(name) {
        peer.patterns = patterns;
    }
    if record.membership == Membership::Left {
        remove(link, name, false);
    }
    if link.records.read_back.get() == 0 {
        return;
    }
    if has_restarted {
        send::forget_core(link, key);
        link.node.send_item(key, None, &[Kind::Marker as u8], false);
    }
    let (link, name, number) = (Rc::clone(link), name.to_owned(), record.number);
    let (wants_seen, wants_synced) = (record.wants_seen, record.wants_synced);
    if wants_seen || wants_synced {
        spawn_local(async move {
            link.send_note(&name, &Note::Seen(number)).await;
            if wants_synced {
                sync::answer(&link, key).await;
                link.send_note(&name, &Note::Synced(number)).await;
            }
        });
    }
}

/// Additions go first, so that a message that a node wants before and after is never missed.
async fn apply<P: Portable>(
    link: &Link<P>,
    key: NodeKey,
    mut patterns: AHashSet<TopicFilterBuf>,
    record: &Record,
) -> AHashSet<TopicFilterBuf> {
    let mut stale =
        if record.is_snapshot { std::mem::take(&mut patterns) } else { AHashSet::new() };
    let mut stale_groups = AHashSet::new();
    if record.is_snapshot {
        stale_groups.extend(link.node.view.read().groups_of(key).map(|(name, _)| Arc::clone(name)));
    }
    for changes in record.changes.chunks(TURN) {
        let mut attended = Vec::new();
        for change in changes {
            let mut view = link.node.view.write();
            match change {
                Change::Pattern(text, is_wanted) => {
                    let Ok(pattern) = TopicFilter::new_within(text, Limits::PROTOCOL) else {
                        continue;
                    };
                    if *is_wanted {
                        view.set_pattern(key, pattern, true);
                        patterns.insert(stale.take(pattern).unwrap_or_else(|| pattern.to_owned()));
                    } else {
                        stale.extend(patterns.take(pattern));
                    }
                }
                Change::Group(text, attendance) => {
                    let Some(name) = session::filter(text) else { continue };
                    view.set_group(key, &name, *attendance);
                    stale_groups.remove(&name);
                    attended.extend((*attendance == Some(Attendance::Attached)).then_some(name));
                }
            }
        }
        attended.iter().for_each(|name| _ = link.node.router.retire_group(name));
        if changes.len() == TURN {
            yield_now().await;
        }
    }
    stale.iter().for_each(|pattern| link.node.view.write().set_pattern(key, pattern, false));
    stale_groups.iter().for_each(|name| _ = link.node.view.write().set_group(key, name, None));
    patterns
}

fn heed<P: Portable>(link: &Link<P>, Notice { node, epoch, about }: &Notice) {
    let recall =
        |token, standing| link.recalls.borrow().get(token).cloned().map(|it| it.set(standing));
    match about {
        About::Removed(last) if link.peer(node, |peer| peer.number == *last) == Some(true) => {
            remove(link, node, true);
        }
        _ if *node != link.node.name || *epoch != link.epoch.get() => {}
        About::TakenOver(token) => _ = recall(token, Standing::TakenOver),
        About::Mourned(token) => _ = recall(token, Standing::CutOff),
        About::Skipped => fail_in_doubt(link),
        About::Removed(_) => _ = link.add_to_agenda(|agenda| agenda.wants_snapshot = true),
    }
}

/// Fails the confirmations of the messages whose destinations were chosen before this node was taken
/// for dead. They are still sent.
pub(crate) fn fail_in_doubt<P>(link: &Link<P>) {
    let mut outbox = link.node.outbox.lock();
    let batches =
        outbox.routes.values_mut().flat_map(|it| it.lanes[Lane::Stream as usize].batches());
    let promises = Vec::from_iter(batches.filter_map(|batch| batch.stored.take()));
    drop((outbox, promises));
}

/// For a node that has left, or has been silent for the whole retention.
fn remove<P: Portable>(link: &Link<P>, name: &str, is_lost: bool) {
    let mut peers = link.peers.borrow_mut();
    let Some(peer) = peers.get_mut(name) else { return };
    (peer.membership, peer.silence) = (Membership::Left, Duration::ZERO);
    peer.senders.drain(..).for_each(|sender| sender.abort());
    let (key, mut view) = (peer.key, link.node.view.write());
    std::mem::take(&mut peer.patterns).iter().for_each(|it| view.set_pattern(key, it, false));
    for group in Vec::from_iter(view.groups_of(key).map(|(name, _)| Arc::clone(name))) {
        view.set_group(key, &group, None);
    }
    drop((view, peers));
    review_health(link);
    let route = link.node.outbox.lock().routes.remove(&key);
    for (lane, queue) in route
        .into_iter()
        .flat_map(|mut it| Lane::BOTH.into_iter().zip(std::mem::take(&mut it.lanes)))
    {
        for batch in { queue }.batches() {
            let reason = if lane == Lane::Core { Loss::LinkLost } else { Loss::Gap };
            link.node.count_loss(reason, if is_lost { batch.messages() } else { 0 });
            batch
                .journaled
                .iter()
                .for_each(|&stamp| link.node.erase(|| Key::Unsent(stamp, name.to_owned())));
            batch.stored.take().into_iter().chain(batch.routed.take()).for_each(Promise::keep);
        }
    }
}

/// Brings the view's idea of each node's health up to date, and tells of those that come and go.
pub(crate) fn review_health<P: Portable>(link: &Link<P>) {
    let (peers, view) = (link.peers.borrow(), link.node.view.read());
    let changed = peers.iter().filter(|(_, peer)| peer.health() != view.health(peer.key));
    let changed = Vec::from_iter(
        changed.map(|(name, it)| (name.clone(), it.key, view.health(it.key), it.health())),
    );
    drop((view, peers));
    for (name, key, before, now) in changed {
        link.node.view.write().set_health(key, now);
        match (before, now) {
            _ if link.records.read_back.get() == 0 => {}
            (_, None) => link.node.tell(Event::NodeLeft(name)),
            (_, Some(Health::Dead)) => link.node.tell(Event::NodeDown(name)),
            (None | Some(Health::Dead), _) => link.node.tell(Event::NodeUp(name)),
            _ => {}
        }
    }
}
