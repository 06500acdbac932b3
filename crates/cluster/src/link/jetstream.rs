//! Writing to streams and asking JetStream, through any outage.

use std::time::{Duration, Instant};

use async_nats::jetstream::response::Response;
use async_nats::{HeaderMap, Request};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::connection::Connection;

/// The pause before asking again, when the server has said no or has nobody to answer.
pub(crate) const RETRY: Duration = Duration::from_millis(100);

const LONGEST_PATIENCE: Duration = Duration::from_secs(30);

/// JetStream's error codes.
pub(crate) mod code {
    pub(crate) const FULL: [u64; 5] = [10002, 10023, 10028, 10047, 10077];
    pub(crate) const NO_PEERS: u64 = 10005;
    pub(crate) const UNAVAILABLE: u64 = 10008;
    pub(crate) const NOT_ENABLED: [u64; 2] = [10039, 10076];
    pub(crate) const NAME_IN_USE: u64 = 10058;
    pub(crate) const NO_STREAM: u64 = 10059;
    pub(crate) const WRONG_SEQUENCE: u64 = 10071;
    pub(crate) const NOT_CLUSTERED: u64 = 10074;
}

/// The server's answer, if it gave one, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(crate) struct Failure(pub(crate) Option<u64>, pub(crate) String);

impl Failure {
    pub(crate) fn unanswered(cause: impl ToString) -> Self {
        Self(None, cause.to_string())
    }

    pub(crate) fn is(&self, codes: &[u64]) -> bool {
        self.0.is_some_and(|code| codes.contains(&code))
    }

    /// Whether asking again may help.
    pub(crate) fn is_passing(&self) -> bool {
        self.0.is_none_or(|code| code == code::UNAVAILABLE)
    }
}

fn outcome<T>(response: Response<T>) -> Result<T, Failure> {
    match response {
        Response::Ok(value) => Ok(value),
        Response::Err { error } => Err(Failure(Some(error.error_code().0), error.to_string())),
    }
}

#[derive(Deserialize)]
struct Acknowledgement {
    seq: u64,
}

impl Connection {
    /// One request to `$JS.API.{subject}`.
    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        subject: String,
        body: &Value,
    ) -> Result<T, Failure> {
        let number = self.connected().await;
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = self.client.request(format!("$JS.API.{subject}"), body.into());
        let answer = tokio::select! {
            biased;
            answer = request => answer.map_err(Failure::unanswered)?,
            () = self.lost(number) => return Err(Failure::unanswered("the connection was lost")),
            () = sleep(2 * self.patience()) => return Err(Failure::unanswered("JetStream does not answer")),
        };
        outcome(serde_json::from_slice(&answer.payload).map_err(Failure::unanswered)?)
    }

    /// The same, until there is an answer that asking again would not change.
    pub(crate) async fn insist(&self, subject: String, body: &Value) -> Result<Value, Failure> {
        loop {
            match self.ask(subject.clone(), body).await {
                Err(failure) if failure.is_passing() => sleep(RETRY).await,
                outcome => return outcome,
            }
        }
    }

    /// Gives the message's place in its stream, or the server's refusal. Until one of those comes it
    /// sends the message again and again, so the stream may get it more than once.
    pub(crate) async fn try_store(
        &self,
        subject: &str,
        headers: Option<HeaderMap>,
        body: Bytes,
    ) -> Result<u64, Failure> {
        let (mut attempts, mut patience, mut number) =
            (FuturesUnordered::new(), self.patience(), 0);
        loop {
            // A slow link is not a lost one: an earlier attempt's answer is as good.
            let current = self.connected().await;
            if std::mem::replace(&mut number, current) != current || attempts.len() > 8 {
                attempts.clear();
            }
            let mut request = Request::new().payload(body.clone());
            request.headers = headers.clone();
            attempts.push(self.client.send_request(subject.to_owned(), request));
            tokio::select! {
                biased;
                Some(answer) = attempts.next() => {
                    let answer = answer.map_err(Failure::unanswered).and_then(|answer| {
                        outcome::<Acknowledgement>(serde_json::from_slice(&answer.payload).map_err(Failure::unanswered)?)
                    });
                    match answer {
                        Err(failure) if failure.is_passing() => sleep(RETRY).await,
                        outcome => return outcome.map(|acknowledgement| acknowledgement.seq),
                    }
                }
                () = self.lost(number) => {}
                // A small message is cheap to repeat, and an election must not be overslept.
                () = sleep(patience) => if body.len() > 16 << 10 { patience = LONGEST_PATIENCE.min(patience * 2) }
            }
        }
    }

    /// The same, but it waits out a refusal, unless that is for a wrong sequence.
    pub(crate) async fn store(
        &self,
        subject: &str,
        headers: Option<HeaderMap>,
        body: Bytes,
    ) -> Option<u64> {
        loop {
            match self.try_store(subject, headers.clone(), body.clone()).await {
                Ok(sequence) => return Some(sequence),
                Err(failure) if failure.is(&[code::WRONG_SEQUENCE]) => return None,
                Err(failure) => {
                    self.errors.tell(format_args!("JetStream refuses to store: {failure}"))
                }
            }
            sleep(RETRY).await;
        }
    }

    /// Gives the place of the first of them in the stream.
    pub(crate) async fn store_all(&self, subject: &str, fragments: &[Bytes]) -> u64 {
        let (began, size) = (Instant::now(), fragments.iter().map(Bytes::len).sum());
        let mut first = u64::MAX;
        for some in fragments.chunks(8) {
            let places =
                join_all(some.iter().map(|it| self.store(subject, None, it.clone()))).await;
            first = places.into_iter().flatten().fold(first, u64::min);
        }
        self.note_round_trip(size, began.elapsed());
        first
    }

    /// Takes out the messages on `subject`, or on any, that are before `sequence`, or with 0 all.
    pub(crate) async fn purge(
        &self,
        stream: &str,
        subject: Option<&str>,
        sequence: u64,
    ) -> Result<(), Failure> {
        // To the server, "before 1" is all too.
        if sequence == 1 {
            return Ok(());
        }
        let request = json!({ "filter": subject.unwrap_or_default(), "seq": sequence });
        self.ask::<Value>(format!("STREAM.PURGE.{stream}"), &request).await.map(drop)
    }
}
