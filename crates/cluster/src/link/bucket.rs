//! The JetStream key-value bucket, which has a record for each retained topic.
//!
//! It is read from the start on each connection and after any fault, since it may have lost records
//! or be a new one.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use topicroute::{Portable, TopicName, TopicNameBuf};

use super::connection::PATIENCE;
use super::consumer::{Consumer, Entry, SILENCES};
use super::jetstream::{Failure, code};
use super::state::Link;
use super::streams::Stream;
use crate::node::lane::promise;
use crate::node::ledger::Write;
use crate::types::event::Event;
use crate::types::stats::Loss;
use crate::wire::batch::Lane;
use crate::wire::frame::Head;
use crate::wire::keys;

/// How long joining waits for a bucket that cannot be opened.
const JOIN_PATIENCE: Duration = Duration::from_secs(10);

/// The pause after a fault doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(125), Duration::from_secs(2)];

/// How long a record that is news waits for its live copy at QoS 0, which may come by a slower route.
const HEAD_START: Duration = Duration::from_millis(250);

/// The most writes in flight, and the records after which the other tasks get a turn.
const WINDOW: usize = 256;

pub(crate) struct Bucket<P> {
    link: Rc<Link<P>>,
    name: String,
    /// Whether joining need wait no longer.
    is_settled: watch::Sender<bool>,
}

/// A record to write.
struct Put {
    subject: String,
    record: Bytes,
    is_deletion: bool,
    write: Write,
}

impl<P: Portable> Bucket<P> {
    pub(crate) fn new(link: Rc<Link<P>>, is_settled: watch::Sender<bool>) -> Self {
        Self { name: link.streams.name(Stream::Bucket), link, is_settled }
    }

    pub(crate) async fn follow(self) {
        let (node, joined) = (&*self.link.node, Instant::now());
        let ([mut pause, longest], mut patience, mut told) = (PAUSES, 2 * SILENCES[0], None);
        loop {
            let (connection, began) = (self.link.data.connected().await, Instant::now());
            let Err(cause) = self.session(patience).await;
            let (was_up, _) = node.retained.state();
            node.retained.close_bucket();
            let is_link_up = self.link.data.number() == Some(connection);
            if joined.elapsed() >= JOIN_PATIENCE || *self.is_settled.borrow() {
                let is_news = told
                    .replace(cause.to_string())
                    .is_none_or(|old| was_up || old != cause.to_string());
                if is_news && is_link_up {
                    node.tell(Event::BucketDown(cause.to_string()));
                }
                self.is_settled.send_replace(true);
            }
            let has_lasted = began.elapsed() > SILENCES[1] || !is_link_up;
            pause = if has_lasted { PAUSES[0] } else { longest.min(2 * pause) };
            patience = if has_lasted { 2 * SILENCES[0] } else { SILENCES[1].min(2 * patience) };
            sleep(pause).await;
        }
    }

    async fn session(&self, patience: Duration) -> Result<Infallible, Failure> {
        let opened = self.link.streams.open(Stream::Bucket, &self.link.data).await?;
        self.link.node.retained.ledger.lock().mark_all_unstored();
        let consumer = Consumer::open(&self.link.data, &self.name, None, 1).await?;
        tokio::select! {
            failure = self.read(consumer, opened.last_sequence, patience) => failure,
            failure = self.write() => failure,
        }
    }

    /// The bucket is up once it has been read as far as revision `last`.
    async fn read(
        &self,
        mut consumer: Consumer<'_>,
        last: u64,
        patience: Duration,
    ) -> Result<Infallible, Failure> {
        let (node, mut entries, mut scratch) = (&*self.link.node, VecDeque::new(), Vec::new());
        let (mut has_all, mut is_up) = (false, false);
        loop {
            if (has_all || consumer.is_caught_up) && !std::mem::replace(&mut is_up, true) {
                node.retained.ledger.lock().written = Some(promise());
                node.retained.upkeep();
                node.tell(Event::BucketUp);
                self.is_settled.send_replace(true);
            }
            consumer.read(patience, &mut entries).await?;
            let mut has_news = |entries: &VecDeque<Entry>| {
                let mut is_newer =
                    |it| self.parse(it, &mut scratch).is_some_and(|it| node.is_newer(it.0, &it.1));
                entries.iter().any(&mut is_newer)
            };
            // A live copy was sent before its record, and must be routed before it, in its order.
            if *self.is_settled.borrow() && has_news(&entries) {
                sleep(HEAD_START).await;
                if has_news(&entries) {
                    _ = node.when_caught_up().await;
                }
            }
            for (count, entry) in (1..).zip(entries.drain(..)) {
                let record = self.parse(&entry, &mut scratch).ok_or(Loss::Malformed);
                let learn = |(topic, head, bytes)| node.learn(topic, head, bytes, entry.sequence);
                _ = record.and_then(learn).inspect_err(|&reason| node.count_loss(reason, 1));
                has_all |= entry.sequence >= last;
                if count % WINDOW == 0 {
                    yield_now().await;
                }
            }
        }
    }

    fn parse<'a>(
        &self,
        entry: &'a Entry,
        scratch: &'a mut Vec<u8>,
    ) -> Option<(&'a TopicName, Head<'a>, &'a [u8])> {
        let key = entry.subject.splitn(3, '.').nth(2)?;
        let (head, bytes) = Head::parse(&entry.body).filter(|(head, _)| head.version.is_some())?;
        Some((keys::name_of_key(key, scratch)?, head, bytes))
    }

    async fn write(&self) -> Result<Infallible, Failure> {
        let (node, nats) = (&*self.link.node, &self.link.data);
        loop {
            node.retained.work.notified().await;
            let (due, purges, written) = {
                let ledger = &mut *node.retained.ledger.lock();
                let Some(written) = &mut ledger.written else { continue };
                let written = std::mem::replace(written, promise());
                (std::mem::take(&mut ledger.due), std::mem::take(&mut ledger.purges), written)
            };
            let mut due = due.into_iter().peekable();
            while due.peek().is_some() {
                let (puts, bytes) = self.next_puts(&mut due);
                self.await_live_copies(&puts).await?;
                let began = Instant::now();
                try_join_all(puts.into_iter().map(|put| self.put(put))).await?;
                nats.note_round_trip(bytes, began.elapsed());
                yield_now().await;
            }
            written.keep();
            for purges in purges.chunks(WINDOW) {
                let purge = async |(topic, revision): &(TopicNameBuf, u64)| {
                    nats.purge(&self.name, Some(&self.subject(topic)), revision + 1).await
                };
                try_join_all(purges.iter().map(purge)).await?;
            }
        }
    }

    /// Those of the next few topics, and their size.
    fn next_puts(&self, due: impl Iterator<Item = (TopicNameBuf, Write)>) -> (Vec<Put>, usize) {
        let (node, mut puts, mut bytes) = (&*self.link.node, Vec::new(), 0);
        for (topic, write) in due.take(WINDOW) {
            let Some((record, is_deletion)) = node.record(&topic) else { continue };
            if record.len() > self.link.data.client.max_payload() {
                node.retained.ledger.lock().found(&topic, 0);
                node.count_loss(Loss::TooLarge, 1);
                continue;
            }
            bytes += record.len();
            puts.push(Put {
                subject: self.subject(&topic),
                record: record.into(),
                is_deletion,
                write,
            });
            if bytes >= self.link.data.window() {
                break;
            }
        }
        (puts, bytes)
    }

    /// A record that went first could overtake a whole backlog of them. But if they cannot be stored,
    /// the deletions may be what makes room.
    async fn await_live_copies(&self, puts: &[Put]) -> Result<(), Failure> {
        let mut sent = {
            let mut outbox = self.link.node.outbox.lock();
            outbox.when_sent(Lane::Stream).and(outbox.when_sent(Lane::Core))
        };
        if timeout(PATIENCE, &mut sent).await.is_err() {
            let deletions = puts.iter().filter(|put| put.is_deletion);
            try_join_all(
                deletions.map(|put| self.link.data.purge(&self.name, Some(&put.subject), 0)),
            )
            .await?;
            _ = sent.await;
        }
        Ok(())
    }

    /// A full bucket refuses even a deletion. The topic's older record is then taken out, so that it
    /// cannot come back.
    async fn put(&self, Put { subject, record, is_deletion, write }: Put) -> Result<(), Failure> {
        let nats = &self.link.data;
        match nats.try_store(&subject, None, record.clone()).await {
            Err(failure) if failure.is(&code::FULL) => {
                nats.purge(&self.name, Some(&subject), 0).await?
            }
            outcome => return outcome.map(drop),
        }
        if let Err(failure) = nats.try_store(&subject, None, record).await {
            nats.errors.tell(format_args!("the bucket of retained messages is full: {failure}"));
            if !is_deletion {
                write.fail();
            }
        }
        Ok(())
    }

    fn subject(&self, topic: &TopicName) -> String {
        self.link.streams.bucket_subject(&keys::key(topic.as_str()))
    }
}
