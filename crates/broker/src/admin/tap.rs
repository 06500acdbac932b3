//! A short look at the messages on a filter, and who sends them.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;
use topicroute::TopicFilterBuf;

use super::query::{Failure, Query};
use crate::broker::Broker;

/// It ends early once the answer has this many bytes of topics and client ids.
const MOST_BYTES: usize = 1 << 20;

/// Payloads are left out, since the access rules do not cover an operator.
pub(super) async fn listen(broker: &Broker, mut query: Query<'_>) -> Result<Value, Failure> {
    let filter = query.require::<TopicFilterBuf>("filter")?;
    let only_unmatched = query.take("unmatched")?.unwrap_or(false);
    let seconds = query.number("seconds", 5, 1..=30)?;
    let limit = query.limit()?;
    let (sender, mut receiver) = mpsc::channel(limit);
    let _tap = broker.router.tap(&filter, move |message, matches| {
        if let Some(Ok(place)) = (matches == 0 || !only_unmatched).then(|| sender.try_reserve()) {
            let seen = json!({
                "topic": message.topic.as_str(),
                "client_id": message.sender,
                "qos": message.qos as u8,
                "retain": message.retain,
                "payload_bytes": message.payload.payload_size(),
                "matches": matches,
            });
            place.send((seen, message.topic.as_str().len() + message.sender.map_or(0, str::len)));
        }
    });
    let (mut messages, mut bytes) = (Vec::new(), 0);
    let collect = async {
        while messages.len() < limit
            && bytes < MOST_BYTES
            && let Some((seen, size)) = receiver.recv().await
        {
            messages.push(seen);
            bytes += size;
        }
    };
    _ = timeout(Duration::from_secs(seconds as u64), collect).await;
    Ok(json!({ "filter": filter.as_str(), "messages": messages }))
}
