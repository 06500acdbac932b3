//! The stream of claims and wills, with the last few records on each subject.
//!
//! NATS 2.9 with replicas lets two writes that are under way together both pass a compare-and-set, so a
//! writer reads what has come before its own. Its replicas' sequences can also drift apart, so nothing
//! is deleted by its sequence alone.

use async_nats::HeaderMap;
use async_nats::jetstream::stream::RawMessageErrorKind;
use bytes::Bytes;
use tokio::time::sleep;

use crate::link::jetstream::RETRY;
use crate::link::state::Link;
use crate::link::streams::Stream;

/// A subject's last record, as it was read.
pub(crate) struct Latest {
    /// 0 if there is none.
    pub(crate) sequence: u64,
    pub(crate) body: Bytes,
    /// Every later record on the subject is beyond this, which spares the server a long search.
    floor: u64,
}

/// A record that has been written.
pub(crate) struct Written {
    pub(crate) sequence: u64,
    /// Those that came between it and the one that it was to follow, in order.
    pub(crate) rivals: Vec<Bytes>,
}

pub(crate) async fn latest<P>(link: &Link<P>, subject: &str) -> Latest {
    let _turn = link.registry_turns.acquire().await;
    let floor = link.last_registered.get();
    let (sequence, body) = find(link, subject, None).await.unwrap_or_default();
    Latest { sequence, body, floor: floor.max(sequence) }
}

/// Writes `body` unless `latest` is out of date. No two calls may have the same body.
pub(crate) async fn swap<P>(
    link: &Link<P>,
    subject: &str,
    latest: &Latest,
    body: Bytes,
) -> Option<Written> {
    let _turn = link.registry_turns.acquire().await;
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Expected-Last-Subject-Sequence", latest.sequence.to_string());
    // A refusal may be of a second attempt, when only the answer to the first was lost.
    let mut stored = link.control.store(subject, Some(headers), body.clone()).await;
    let (mut next, mut rivals) = (latest.floor + 1, Vec::new());
    while stored != Some(next)
        && let Some((sequence, found)) = find(link, subject, Some(next)).await
    {
        if found == body || stored.is_some_and(|own| own < sequence) {
            stored = stored.or(Some(sequence));
            break;
        }
        rivals.push(found);
        next = sequence + 1;
    }
    link.last_registered.set(stored?);
    Some(Written { sequence: stored?, rivals })
}

/// Takes out the subject's records up to `sequence`, or with `None` all.
pub(crate) async fn delete<P>(link: &Link<P>, subject: &str, sequence: Option<u64>) {
    let _turn = link.registry_turns.acquire().await;
    let (stream, end) = (link.streams.name(Stream::Clients), sequence.map_or(0, |last| last + 1));
    while let Err(failure) = link.control.purge(&stream, Some(subject), end).await {
        if !failure.is_passing() {
            return link.control.errors.tell(failure);
        }
        sleep(RETRY).await;
    }
}

/// The first from a sequence on, or else the last.
async fn find<P>(link: &Link<P>, subject: &str, from: Option<u64>) -> Option<(u64, Bytes)> {
    let name = link.streams.name(Stream::Clients);
    let stream = link.control.jetstream.get_stream_no_info(name).await.ok()?;
    loop {
        link.control.connected().await;
        let found = match from {
            Some(sequence) => stream.get_first_raw_message_by_subject(subject, sequence).await,
            None => stream.get_last_raw_message_by_subject(subject).await,
        };
        match found {
            Ok(message) => return Some((message.sequence, message.payload)),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => return None,
            Err(_) => sleep(RETRY).await,
        }
    }
}
