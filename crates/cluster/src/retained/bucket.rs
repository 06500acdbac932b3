//! The JetStream key-value bucket, which has a record for each retained topic.
//!
//! It is read from the start on each connection and after any fault, since it may have lost records
//! or be a new one. The client's own watcher would go on from a place in the old one.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{AckPolicy, push};
use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::stream::{self, DiscardPolicy, Stream};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, Error, Message, Subscriber};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::watch;
use tokio::task::coop::consume_budget;
use tokio::time::{sleep, timeout};
use topicroute::{TopicName, TopicNameBuf};

use crate::cluster::Node;
use crate::confirmation::promise;
use crate::frame::Head;
use crate::{Event, Loss, Portable, subject};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long JetStream has to answer, or may stay silent.
const PATIENCE: Duration = Duration::from_secs(3);

/// How long joining waits for a bucket that cannot be opened.
const JOIN_PATIENCE: Duration = Duration::from_secs(10);

/// The pause after a fault doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(8)];

/// How long a record that is news waits for its live copy, which may come by a slower route.
const HEAD_START: Duration = Duration::from_millis(250);

/// The most writes in flight, and the most records taken in at once.
const WINDOW: usize = 256;
const CHUNK: usize = 1 << 16;

/// The records that share one round trip stop at this many bytes.
const WRITTEN_BYTES: usize = 8 << 20;

pub(crate) struct Bucket<P> {
    node: Arc<Node<P>>,
    client: Client,
    jetstream: Context,
    name: String,
    replicas: Option<usize>,
    began: Instant,
    /// Whether joining need wait no longer.
    is_settled: watch::Sender<bool>,
}

impl<P: Portable> Bucket<P> {
    pub(crate) fn new(node: Arc<Node<P>>, client: Client, replicas: Option<usize>) -> Rc<Self> {
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(PATIENCE);
        let (name, is_settled) =
            (format!("{}_retained", node.subjects.prefix), watch::Sender::new(false));
        Rc::new(Self { node, client, jetstream, name, replicas, began: Instant::now(), is_settled })
    }

    /// Waits until it has been read once, or has proved to be out of reach.
    pub(crate) async fn first_read(&self) {
        let (mut is_settled, outbox) = (self.is_settled.subscribe(), &self.node.outbox);
        while outbox.is_up() && timeout(HEARTBEAT, is_settled.wait_for(|is| *is)).await.is_err() {}
    }

    /// Reads and writes it for as long as one connection lasts.
    pub(crate) async fn follow(self: Rc<Self>) {
        let ([mut pause, longest], mut told) = (PAUSES, None);
        loop {
            let began = Instant::now();
            let Err(cause) = self.session().await;
            let (was_up, _) = self.node.retained.state();
            self.node.retained.close_bucket();
            let is_off = cause.is::<JetStreamOff>();
            if is_off || self.began.elapsed() >= JOIN_PATIENCE || *self.is_settled.borrow() {
                if told
                    .replace(cause.to_string())
                    .is_none_or(|old| was_up || old != cause.to_string())
                {
                    (self.node.on_event)(&Event::BucketDown(cause.to_string()));
                }
                self.is_settled.send_replace(true);
                pause = if began.elapsed() > longest { PAUSES[0] } else { longest.min(2 * pause) };
            }
            sleep(pause).await;
        }
    }

    async fn session(&self) -> Result<Infallible, Error> {
        let stream = self.open().await?;
        self.node.retained.ledger.lock().mark_all_unstored();
        let deliver_subject = self.client.new_inbox();
        let records = self.client.subscribe(deliver_subject.clone()).await?;
        let consumer = push::Config {
            deliver_subject,
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: HEARTBEAT,
            inactive_threshold: PATIENCE,
            memory_storage: true,
            ..Default::default()
        };
        stream.create_consumer(consumer).await?;
        let state = &stream.cached_info().state;
        let last = if state.messages == 0 { 0 } else { state.last_sequence };
        tokio::select! {
            failure = self.read(records, last) => failure,
            failure = self.write(&stream) => failure,
        }
    }

    /// The client's `create_key_value` fails against NATS 2.9, so this makes the same stream.
    async fn open(&self) -> Result<Stream, Error> {
        let server = self.client.server_info();
        let config = stream::Config {
            name: format!("KV_{}", self.name),
            subjects: vec![format!("$KV.{}.>", self.name)],
            max_messages_per_subject: 1,
            num_replicas: self.replicas.unwrap_or(if server.cluster.is_some() { 3 } else { 1 }),
            discard: DiscardPolicy::New,
            allow_rollup: true,
            allow_direct: true,
            deny_delete: true,
            ..Default::default()
        };
        self.jetstream.get_or_create_stream(config).await.map_err(|cause| match cause.kind() {
            CreateStreamErrorKind::JetStreamUnavailable
                if !server.jetstream || server.cluster.is_none() =>
            {
                JetStreamOff.into()
            }
            CreateStreamErrorKind::JetStream(error)
                if error.error_code() == ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT =>
            {
                JetStreamOff.into()
            }
            _ => cause.into(),
        })
    }

    /// The bucket is up once it has been read as far as revision `last`.
    async fn read(&self, records: Subscriber, last: u64) -> Result<Infallible, Error> {
        let (mut chunks, mut scratch) = (records.ready_chunks(CHUNK), Vec::new());
        let (mut count, mut has_all, mut is_up) = (0, last == 0, false);
        loop {
            if has_all && !std::mem::replace(&mut is_up, true) {
                self.node.retained.ledger.lock().written = Some(promise());
                self.node.retained.upkeep();
                (self.node.on_event)(&Event::BucketUp);
                self.is_settled.send_replace(true);
            }
            let chunk = tokio::task::coop::unconstrained(timeout(PATIENCE, chunks.next())).await;
            let chunk = chunk.ok().flatten().ok_or("it has gone silent")?;
            let is_newer = |message| {
                let record = self.parse(message, &mut scratch);
                record.is_some_and(|(topic, head, _)| self.node.is_newer(topic, &head))
            };
            if *self.is_settled.borrow() && chunk.iter().any(is_newer) {
                sleep(HEAD_START).await;
            }
            for message in chunk {
                consume_budget().await;
                if message.status.is_some() {
                    has_all |= self.answer(message, count).await?;
                    continue;
                }
                let message = jetstream::Message { message, context: self.jetstream.clone() };
                let place = message.info()?;
                count += 1;
                if place.consumer_sequence != count {
                    return Err("a record went missing".into());
                }
                let record = self.parse(&message, &mut scratch).ok_or(Loss::Malformed);
                let learn = |(topic, head, bytes)| {
                    self.node.learn(topic, head, bytes, place.stream_sequence)
                };
                _ = record.and_then(learn).inspect_err(|&reason| self.node.count_loss(reason, 1));
                has_all |= place.pending == 0 || place.stream_sequence >= last;
            }
        }
    }

    fn parse<'a>(
        &self,
        record: &'a Message,
        scratch: &'a mut Vec<u8>,
    ) -> Option<(&'a TopicName, Head<'a>, &'a [u8])> {
        let key = record.subject.get("$KV..".len() + self.name.len()..)?;
        let (head, bytes) =
            Head::parse(&record.payload).filter(|(head, _)| head.version.is_some())?;
        Some((subject::name_of_key(key, scratch)?, head, bytes))
    }

    /// Takes flow control or a heartbeat, after `count` records. Says whether there are no more.
    async fn answer(&self, message: Message, count: u64) -> Result<bool, Error> {
        let header = |name: &str| Some(message.headers.as_ref()?.get(name)?.as_str());
        let sent = header("Nats-Last-Consumer").and_then(|sent| sent.parse::<u64>().ok());
        if sent.is_some_and(|sent| sent != count) {
            return Err("a record went missing".into());
        }
        let Some(reply) = message.reply.as_deref().or(header("Nats-Consumer-Stalled")) else {
            return Ok(sent.is_some());
        };
        self.client.publish(reply.to_owned(), Default::default()).await?;
        Ok(false)
    }

    async fn write(&self, stream: &Stream) -> Result<Infallible, Error> {
        let retained = &self.node.retained;
        loop {
            retained.work.notified().await;
            let (due, purges, written) = {
                let ledger = &mut *retained.ledger.lock();
                let Some(written) = &mut ledger.written else { continue };
                (
                    std::mem::take(&mut ledger.due),
                    std::mem::take(&mut ledger.purges),
                    std::mem::replace(written, promise()),
                )
            };
            let mut due = due.into_iter().peekable();
            while due.peek().is_some() {
                let records = self.next_records(&mut due).await;
                // Their live copies go first, even after an outage. A record that was read after
                // this round trip began could overtake a whole backlog of them.
                self.node.outbox.round_trip().await?;
                let put = async |(subject, record): (String, Vec<u8>)| {
                    self.jetstream.publish(subject, record.into()).await?.await.map(drop)
                };
                let records = futures_util::stream::iter(records).map(Ok);
                records.try_for_each_concurrent(WINDOW, &put).await?;
            }
            written.keep();
            let purges = futures_util::stream::iter(purges).map(Ok);
            let purge = async |(topic, revision): (TopicNameBuf, u64)| {
                stream.purge().filter(self.subject(&topic)).sequence(revision + 1).await.map(drop)
            };
            purges.try_for_each_concurrent(WINDOW, &purge).await?;
        }
    }

    /// The subjects and records of the next few topics.
    async fn next_records(
        &self,
        due: impl Iterator<Item = TopicNameBuf>,
    ) -> Vec<(String, Vec<u8>)> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        for topic in due {
            consume_budget().await;
            let Some(record) = self.node.record(&topic) else { continue };
            if record.len() > self.client.max_payload() {
                self.node.retained.ledger.lock().found(&topic, 0);
                self.node.count_loss(Loss::TooLarge, 1);
                continue;
            }
            bytes += record.len() + topic.as_str().len();
            records.push((self.subject(&topic), record));
            if bytes >= WRITTEN_BYTES {
                break;
            }
        }
        records
    }

    fn subject(&self, topic: &TopicName) -> String {
        format!("$KV.{}.{}", self.name, subject::key(topic.as_str()))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is not enabled for the server (nats-server --jetstream), or for this account")]
struct JetStreamOff;
