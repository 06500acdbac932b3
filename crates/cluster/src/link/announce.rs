//! Writing this node's records to the directory, one at a time, and what each one's return shows.

use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_local;
use tokio::time::{sleep, sleep_until, timeout, timeout_at};
use topicroute::{Portable, Promise};

use super::connection::PATIENCE;
use super::directory::{fail_in_doubt, review_health};
use super::interest::Interest;
use super::state::Link;
use super::streams::Stream;
use crate::node::lease::{FRESH, HEARTBEAT, LONGEST_LAPSE};
use crate::wire::directory::{Change, Membership, Record};
use crate::wire::parcel::encode;

/// A snapshot is written once the records since the last take more than it did, and than this.
const LEAST_BETWEEN_SNAPSHOTS: usize = 32 << 10;

struct Writer<P> {
    link: Rc<Link<P>>,
    interest: Interest<P>,
    /// When the last record was sent.
    last_sent: Instant,
    last_narrowed: Instant,
    /// The size of the last snapshot, and of the records since.
    snapshot_bytes: usize,
    later_bytes: usize,
    /// The last record that added interest, and for each node, when its lease from before that ends.
    last_addition: Rc<(u64, Vec<(String, Instant)>)>,
}

pub(crate) async fn run<P: Portable>(link: Rc<Link<P>>) {
    let (interest, now) = (Interest::new(Arc::clone(&link.node)), Instant::now());
    link.add_to_agenda(|agenda| agenda.wants_snapshot = true);
    let (snapshot_bytes, later_bytes, last_addition) = Default::default();
    let mut writer = Writer {
        link,
        interest,
        last_sent: now,
        last_narrowed: now,
        snapshot_bytes,
        later_bytes,
        last_addition,
    };
    let mut promises = Vec::new();
    loop {
        let node = &writer.link.node;
        // Taken before the interest, so that they cover every subscribe before them.
        promises.extend(node.news.lock().as_mut().and_then(|news| news.subscribed.take()));
        let pins = mem::take(&mut writer.link.agenda.borrow_mut().pins);
        let is_whole = writer.interest.catch_up().await;
        if is_whole {
            pins.iter().for_each(|(filter, is_pinned)| writer.interest.pin(filter, *is_pinned));
        } else {
            writer.link.agenda.borrow_mut().pins.splice(..0, pins);
        }
        let has_written = writer.write_if_due().await;
        if is_whole && !promises.is_empty() {
            let (link, addition) = (Rc::clone(&writer.link), Rc::clone(&writer.last_addition));
            spawn_local(keep_when_seen(link, addition, mem::take(&mut promises)));
        }
        if writer.link.agenda.borrow().membership == Membership::Left
            && !writer.link.agenda.borrow().is_due
        {
            return std::future::pending().await;
        } else if is_whole && !has_written {
            _ = timeout_at((writer.last_sent + HEARTBEAT).into(), writer.interest.changed()).await;
        }
    }
}

impl<P: Portable> Writer<P> {
    async fn write_if_due(&mut self) -> bool {
        let Some(record) = self.next_record() else { return false };
        let (link, bytes, sent) = (Rc::clone(&self.link), encode(&record), Instant::now());
        let (subject, number) = (link.streams.subject('d', &link.node.name), record.number);
        let (is_snapshot, wants_seen) = (record.is_snapshot, record.wants_seen);
        let (fragments, size) = (link.fragments(number, &[&bytes]), bytes.len());
        drop((record, bytes));
        let write = async {
            loop {
                let sequence = link.control.store_all(&subject, &fragments).await;
                let read_back = link.changed.until(|| link.records.read_back.get() >= number);
                let patience = if size < LEAST_BETWEEN_SNAPSHOTS {
                    2 * HEARTBEAT
                } else {
                    link.control.patience() + PATIENCE
                };
                if timeout(patience, read_back).await.is_ok() {
                    return sequence;
                }
            }
        };
        let sequence = tokio::select! {
            sequence = write => sequence,
            () = self.interest.follow() => unreachable!("it goes on for ever"),
        };
        self.later_bytes += size + 64;
        if is_snapshot {
            (self.snapshot_bytes, self.later_bytes) = (size, 0);
            spawn_local(purge_later(Rc::clone(&link), subject, sequence));
        }
        if wants_seen {
            let peers = link.peers.borrow();
            let leases = peers.iter().map(|(name, peer)| (name.clone(), peer.heard + FRESH));
            self.last_addition = Rc::new((number, leases.collect()));
        }
        self.confirm(number, sent);
        true
    }

    fn next_record(&mut self) -> Option<Record> {
        let (link, is_heartbeat_due) = (&*self.link, self.last_sent.elapsed() >= HEARTBEAT);
        if self.last_narrowed.elapsed() >= HEARTBEAT {
            self.last_narrowed = Instant::now();
            self.interest.narrow();
        }
        let agenda = &mut *link.agenda.borrow_mut();
        let wants_snapshot = agenda.wants_snapshot
            || self.later_bytes > self.snapshot_bytes.max(LEAST_BETWEEN_SNAPSHOTS);
        let changes = match self.interest.take_changes(wants_snapshot) {
            // Its first record would have the others forget what its last run wanted.
            None if link.records.written.get() == link.epoch.get() => return None,
            changes => changes,
        };
        let is_snapshot = wants_snapshot && changes.is_some();
        let changes = changes.filter(|_| !agenda.wants_nothing).unwrap_or_default();
        if changes.is_empty() && !is_snapshot && !is_heartbeat_due && !agenda.is_due {
            return None;
        }
        (agenda.is_due, agenda.wants_snapshot) = (false, wants_snapshot && !is_snapshot);
        link.records.written.update(|number| number + 1);
        let adds = |it: &Change| matches!(it, Change::Pattern(_, true) | Change::Group(..));
        Some(Record {
            number: link.records.written.get(),
            stamp: link.node.outbox.lock().stamp,
            failure_timeout: link.node.settings.failure_timeout,
            membership: agenda.membership,
            is_snapshot,
            wants_seen: changes.iter().any(adds),
            wants_synced: mem::take(&mut agenda.wants_synced),
            changes,
            notices: mem::take(&mut agenda.notices),
        })
    }

    /// For a record that has come back, and so all that the others wrote before it was sent.
    fn confirm(&mut self, number: u64, sent: Instant) {
        let (link, previous) = (&self.link, mem::replace(&mut self.last_sent, sent));
        for peer in link.peers.borrow_mut().values_mut() {
            let time = sent.saturating_duration_since(previous.max(peer.heard)).min(2 * HEARTBEAT);
            (peer.silence, peer.absence) = (peer.silence + time, peer.absence + time);
        }
        review_health(link);
        let was_serving = link.node.is_serving();
        if link.node.lease.has_lapsed() {
            link.cut_off_all();
            fail_in_doubt(link);
            link.doubts_claims.set(true);
            link.add_to_agenda(|agenda| agenda.wants_snapshot = true);
        }
        link.node.lease.renew(sent);
        link.records.confirmed.set(number);
        link.changed.raise();
        if !was_serving {
            let recalls = Vec::from_iter(link.recalls.borrow().values().cloned());
            recalls.iter().for_each(|recall| recall.waker.wake());
        }
    }
}

/// Keeps them once each node routes by that record, or can no longer route by an older one.
async fn keep_when_seen<P: Portable>(
    link: Rc<Link<P>>,
    addition: Rc<(u64, Vec<(String, Instant)>)>,
    promises: Vec<Promise>,
) {
    let (number, leases) = &*addition;
    for (name, lease_end) in leases.iter().filter(|(_, end)| *end > Instant::now()) {
        let seen =
            link.changed.until(|| link.peer(name, |peer| peer.seen >= *number) != Some(false));
        tokio::select! {
            biased;
            () = seen => {}
            () = sleep_until((*lease_end).into()) => {}
        }
    }
    // The others must still take this node for a member.
    link.serving().await;
    promises.into_iter().for_each(Promise::keep);
}

/// The records before a snapshot stay for as long as a node may be away and still need them all.
async fn purge_later<P: Portable>(link: Rc<Link<P>>, subject: String, sequence: u64) {
    let directory = link.streams.name(Stream::Directory);
    let (losses, timeout) = (link.directories.get(), link.node.settings.failure_timeout);
    sleep(2 * LONGEST_LAPSE.max(timeout) + Duration::from_secs(1)).await;
    if losses == link.directories.get() && link.node.lease.is_fresh() {
        _ = link.control.purge(&directory, Some(&subject), sequence).await;
    }
}
