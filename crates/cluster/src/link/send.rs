//! From the outbox to the server, and the round trips that confirm it.
//!
//! A round trip is a message to the node's own inbox. A request that expects "no responders" would
//! go unanswered whenever someone subscribes to `>`. Nothing is sent twice: what a lost connection
//! leaves unconfirmed is counted, and its publishers are told.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, PublishErrorKind, Subject};
use bytes::Bytes;
use tokio::sync::{Notify, watch};
use tokio::task::yield_now;
use tokio::time::{Interval, MissedTickBehavior, interval};
use topicroute::Promise;

use super::interest::Interest;
use crate::cluster::Node;
use crate::outbox::Batch;
use crate::{Event, Loss, Portable, frame};

/// What nobody waits for is confirmed this often, and after this many bytes.
const TICK: Duration = Duration::from_millis(100);
const TRIP_BYTES: usize = 512 << 10;

/// A connection whose round trip takes longer than this counts as lost.
const PATIENCE: Duration = Duration::from_secs(20);

/// One of the client's connections, by its count of them.
#[derive(Clone, Copy)]
pub(super) struct Connection(u64);

impl Connection {
    fn of(client: &Client) -> Option<Self> {
        let is_connected = client.connection_state() == State::Connected;
        is_connected.then(|| Self(client.statistics().connects.load(Relaxed)))
    }

    pub(super) fn is_current(self, client: &Client) -> bool {
        Self::of(client).is_some_and(|current| current.0 == self.0)
    }
}

/// What one round trip confirms.
#[derive(Default)]
struct Trip {
    messages: usize,
    bytes: usize,
    sent: Vec<Promise>,
    synced: Vec<Promise>,
    retired: Vec<u64>,
}

pub(super) struct Sender<P> {
    node: Arc<Node<P>>,
    client: Client,
    own: Subject,
    interest: Interest<P>,
    pong: watch::Receiver<u64>,
    ticks: Interval,
    last_stamp: u64,
    /// What has been sent since the last round trip began.
    next: Trip,
    /// Those that have begun, with their numbers.
    trips: VecDeque<(u64, Instant, Trip)>,
    last_trip: u64,
}

impl<P: Portable> Sender<P> {
    pub(super) fn new(
        node: Arc<Node<P>>,
        client: Client,
        own: Subject,
        interest: Interest<P>,
        pong: watch::Receiver<u64>,
    ) -> Self {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (next, trips) = (Trip::default(), VecDeque::new());
        Self { node, client, own, interest, pong, ticks, last_stamp: 0, next, trips, last_trip: 0 }
    }

    /// Follows the router's filters meanwhile, so that publishers can serve its groups.
    pub(super) async fn await_connection(&mut self, changed: &Notify) -> Connection {
        loop {
            self.interest.catch_up().await;
            if let Some(connection) = Connection::of(&self.client) {
                return connection;
            }
            tokio::select! {
                () = self.interest.changed() => {}
                () = changed.notified() => {}
                _ = self.ticks.tick() => {}
            }
        }
    }

    /// Restores interest, and after `grace` forwards. It ends only when the connection is no use.
    pub(super) async fn serve(&mut self, connection: Connection, grace: Duration) -> Option<()> {
        let (began, mut is_trip_due) = (Instant::now(), true);
        let (first_trip, mut is_up) = (self.last_trip + 1, false);
        self.node.max_payload.store(self.client.max_payload(), Relaxed);
        loop {
            // An answer that came on a newer connection says nothing of what the older one took.
            connection.is_current(&self.client).then_some(())?;
            let answered = *self.pong.borrow_and_update();
            if !is_up && answered >= first_trip && began.elapsed() >= grace {
                is_up = true;
                self.node.outbox.set_up(true);
                (self.node.on_event)(&Event::LinkUp);
            }
            self.confirm(answered)?;

            // Taken before interest is sent, so each message follows the subscribes that it followed.
            let batch = if is_up { self.node.outbox.take() } else { None };
            let messages = batch.map(|batch| self.enter(batch));
            self.interest.send(&self.client).await?;
            self.next.retired.append(&mut self.interest.retired);
            let is_busy = messages.is_some();
            for (subject, frame) in messages.into_iter().flatten() {
                let subject = Subject::from_utf8(subject).expect("subjects are ASCII");
                if let Err(error) = self.client.publish(subject, frame).await {
                    (error.kind() == PublishErrorKind::MaxPayloadExceeded).then_some(())?;
                    // It was buffered for a server that took more. Its batch cannot be confirmed.
                    self.node.count_loss(Loss::TooLarge, 1);
                    self.next.messages -= 1;
                    self.next.sent.clear();
                }
            }
            let Trip { bytes, sent, synced, .. } = &self.next;
            is_trip_due |= *bytes >= TRIP_BYTES || *bytes > 0 && self.node.outbox.is_behind();
            is_trip_due |= !sent.is_empty() || !synced.is_empty();
            if std::mem::take(&mut is_trip_due) {
                self.begin_trip().await?;
            }
            if is_busy {
                yield_now().await;
            }
            tokio::select! {
                biased;
                _ = self.ticks.tick() => {
                    self.interest.upkeep();
                    is_trip_due = self.next.bytes > 0 || !self.next.retired.is_empty();
                }
                () = std::future::ready(()), if is_busy => {}
                () = self.node.outbox.has_work.notified() => {}
                () = self.interest.changed() => {}
                _ = self.pong.changed() => {}
            }
        }
    }

    /// Fails what a lost connection has left unconfirmed. Interest is restored on the next one.
    pub(super) fn give_up(&mut self) {
        let next = std::mem::take(&mut self.next);
        for trip in self.trips.drain(..).map(|(_, _, trip)| trip).chain([next]) {
            self.node.count_loss(Loss::LinkLost, trip.messages);
            self.node.outbox.release(trip.bytes);
            self.node.outbox.defer(trip.synced);
            self.next.retired.extend(trip.retired);
        }
    }

    /// Adds a batch to the next round trip, and gives the subject and the frame of each of its messages.
    fn enter(&mut self, batch: Batch) -> impl Iterator<Item = (Bytes, Bytes)> + use<P> {
        let Batch { mut bytes, items, sent, synced } = batch;
        self.next.messages += items.len();
        self.next.bytes += bytes.len();
        self.next.sent.extend(sent.filter(Promise::is_awaited));
        self.next.synced.extend(synced);

        self.last_stamp = self.last_stamp.max(frame::now());
        let mut start = 0;
        for item in &items {
            self.last_stamp += 1;
            let waited = item.since.map_or(Duration::ZERO, |since| since.elapsed());
            frame::set_off(&mut bytes[start + item.subject_bytes..], self.last_stamp, waited);
            start += item.subject_bytes + item.frame_bytes;
        }
        let mut rest = Bytes::from(bytes);
        items
            .into_iter()
            .map(move |it| (rest.split_to(it.subject_bytes), rest.split_to(it.frame_bytes)))
    }

    async fn begin_trip(&mut self) -> Option<()> {
        self.last_trip += 1;
        self.trips.push_back((self.last_trip, Instant::now(), std::mem::take(&mut self.next)));
        let number = Bytes::copy_from_slice(&self.last_trip.to_be_bytes());
        self.client.publish(self.own.clone(), number).await.ok()
    }

    /// Ends the round trips up to this one. `None` if the next is overdue.
    fn confirm(&mut self, answered: u64) -> Option<()> {
        while let Some((_, _, trip)) = self.trips.pop_front_if(|(number, ..)| *number <= answered) {
            self.node.stats.lock().forwarded += trip.messages as u64;
            self.node.outbox.release(trip.bytes);
            self.interest.linger(trip.retired);
            trip.sent.into_iter().chain(trip.synced).for_each(Promise::keep);
        }
        self.trips.front().is_none_or(|(_, began, _)| began.elapsed() < PATIENCE).then_some(())
    }
}
