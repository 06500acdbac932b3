//! Reading a stream in order.
//!
//! The client's own ordered consumer does not notice messages that have expired, and would go on from
//! a place in a stream that has since been made anew.

use std::collections::VecDeque;
use std::time::Duration;

use async_nats::{Message, Subject, Subscriber, jetstream};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::connection::Connection;
use super::jetstream::{Failure, RETRY};
use super::streams::{Stream, Streams};
use crate::wire::frame::nanoseconds;
use crate::wire::records::Cursor;

const HEARTBEAT: Duration = Duration::from_millis(500);

/// A consumer that is silent for the first of these is given up. Each time that happens with no
/// message in between, the next has twice as long, since the link may only be slow.
pub(crate) const SILENCES: [Duration; 2] = [Duration::from_millis(1500), Duration::from_secs(24)];

pub(crate) struct Entry {
    pub(crate) sequence: u64,
    pub(crate) subject: Subject,
    pub(crate) body: Bytes,
}

/// An ephemeral consumer, for as long as nothing goes wrong.
pub(crate) struct Consumer<'a> {
    nats: &'a Connection,
    connection: u64,
    messages: Subscriber,
    count: u64,
    /// Whether it had no more to give, the last time that it said.
    pub(crate) is_caught_up: bool,
}

impl<'a> Consumer<'a> {
    pub(crate) async fn open(
        nats: &'a Connection,
        stream: &str,
        filter: Option<&str>,
        from: u64,
    ) -> Result<Self, Failure> {
        let (connection, subject) = (nats.connected().await, nats.client.new_inbox());
        let messages = nats.client.subscribe(subject.clone()).await.map_err(Failure::unanswered)?;
        let config = json!({
            "deliver_subject": subject,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": from,
            "filter_subject": filter.unwrap_or_default(),
            "ack_policy": "none",
            "flow_control": true,
            "idle_heartbeat": nanoseconds(HEARTBEAT),
            "inactive_threshold": nanoseconds(10 * HEARTBEAT),
            "num_replicas": 1,
            "mem_storage": true,
        });
        let request = json!({ "stream_name": stream, "config": config });
        let info: Value = nats.ask(format!("CONSUMER.CREATE.{stream}"), &request).await?;
        let is_caught_up = info["num_pending"] == 0 && info["delivered"]["consumer_seq"] == 0;
        Ok(Self { nats, connection, messages, count: 0, is_caught_up })
    }

    /// Waits for a sign of life, and takes all that has come.
    pub(crate) async fn read(
        &mut self,
        patience: Duration,
        into: &mut VecDeque<Entry>,
    ) -> Result<(), Failure> {
        let mut next = tokio::select! {
            biased;
            Some(message) = self.messages.next() => Some(message),
            () = self.nats.lost(self.connection) => return Err(Failure::unanswered("the connection was lost")),
            () = sleep(patience) => return Err(Failure::unanswered("it has gone silent")),
        };
        while let Some(message) = next {
            match message.status {
                Some(_) => self.answer(message).await?,
                None => into.push_back(self.entry(message)?),
            }
            next = self.messages.next().now_or_never().flatten();
        }
        Ok(())
    }

    fn entry(&mut self, message: Message) -> Result<Entry, Failure> {
        let message = jetstream::Message { message, context: self.nats.jetstream.clone() };
        let place = message.info().map_err(Failure::unanswered)?;
        self.count += 1;
        self.check_count(place.consumer_sequence)?;
        self.is_caught_up = place.pending == 0;
        let (sequence, Message { subject, payload: body, .. }) =
            (place.stream_sequence, message.message);
        Ok(Entry { sequence, subject, body })
    }

    /// Takes flow control or a heartbeat.
    async fn answer(&mut self, message: Message) -> Result<(), Failure> {
        let header = |name: &str| Some(message.headers.as_ref()?.get(name)?.as_str());
        let sent = header("Nats-Last-Consumer").and_then(|sent| sent.parse().ok());
        self.check_count(sent.unwrap_or(self.count))?;
        match message.reply.as_deref().or(header("Nats-Consumer-Stalled")) {
            Some(reply) => _ = self.nats.client.publish(reply.to_owned(), Bytes::new()).await,
            None => self.is_caught_up |= sent.is_some(),
        }
        Ok(())
    }

    fn check_count(&self, sent: u64) -> Result<(), Failure> {
        (sent == self.count)
            .then_some(())
            .ok_or_else(|| Failure::unanswered("a message went missing"))
    }
}

/// Follows one of the cluster's streams for ever, through one consumer after another.
pub(crate) struct Reader<'a> {
    nats: &'a Connection,
    streams: &'a Streams,
    stream: Stream,
    /// Its sequence is 0 if the next entry's may be any.
    pub(crate) cursor: Cursor,
    consumer: Option<Consumer<'a>>,
    entries: VecDeque<Entry>,
    patience: Duration,
}

pub(crate) enum Reading {
    /// With how many before it the stream no longer had.
    Entry(Entry, u64),
    CaughtUp,
    /// The stream is not the one that was being read. It is read from its start.
    Replaced,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(
        nats: &'a Connection,
        streams: &'a Streams,
        stream: Stream,
        cursor: Cursor,
    ) -> Self {
        let (entries, patience) = (VecDeque::new(), SILENCES[0]);
        Self { nats, streams, stream, cursor, consumer: None, entries, patience }
    }

    pub(crate) async fn next(&mut self) -> Reading {
        loop {
            if let Some(entry) = self.entries.pop_front() {
                // A consumer on a replica that is behind starts at that replica's end.
                let Some(skipped) = entry.sequence.checked_sub(self.cursor.sequence + 1) else {
                    continue;
                };
                let is_first = std::mem::replace(&mut self.cursor.sequence, entry.sequence) == 0;
                self.patience = SILENCES[0];
                return Reading::Entry(entry, if is_first { 0 } else { skipped });
            }
            let Some(consumer) = &mut self.consumer else {
                match self.open().await {
                    Ok(true) => return Reading::Replaced,
                    Ok(false) => {}
                    Err(failure) if failure.is_passing() => sleep(RETRY).await,
                    Err(failure) => {
                        self.nats.errors.tell(failure);
                        sleep(5 * RETRY).await;
                    }
                }
                continue;
            };
            if std::mem::take(&mut consumer.is_caught_up) {
                return Reading::CaughtUp;
            }
            let (count, connection) = (consumer.count, consumer.connection);
            if consumer.read(self.patience, &mut self.entries).await.is_err() {
                let is_slow = count == 0 && self.nats.number() == Some(connection);
                self.patience = SILENCES[1].min(self.patience * if is_slow { 2 } else { 1 });
                self.consumer = None;
            }
        }
    }

    /// Says whether the stream has been replaced, in which case it has yet to be opened.
    async fn open(&mut self) -> Result<bool, Failure> {
        let opened = self.streams.open(self.stream, self.nats).await?;
        if opened.identity != self.cursor.stream {
            let old = std::mem::replace(
                &mut self.cursor,
                Cursor { stream: opened.identity, sequence: 0 },
            );
            if !old.stream.is_empty() {
                return Ok(true);
            }
        } else if opened.last_sequence < self.cursor.sequence {
            // A power cut has taken its end.
            self.cursor.sequence = 0;
        }
        let name = self.streams.name(self.stream);
        self.consumer =
            Some(Consumer::open(self.nats, &name, None, self.cursor.sequence + 1).await?);
        Ok(false)
    }
}
