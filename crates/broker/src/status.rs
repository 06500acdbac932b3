//! What the broker says of itself, on `$SYS` topics.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use topicroute::{Message, SavedMessage, TopicName};

use crate::broker::Broker;
use crate::content::Content;
use crate::metrics;

/// To be called once a second.
pub(crate) fn report(broker: &Broker, now: Instant) {
    let (router, connected) = (&broker.router, broker.connected.load(Relaxed));
    metrics::set_connected(connected);

    let stats = router.stats();
    for (topic, value) in [
        (
            "$SYS/broker/version",
            concat!("topicroute-broker ", env!("CARGO_PKG_VERSION")).to_owned(),
        ),
        ("$SYS/broker/uptime", format!("{} seconds", (now - broker.started).as_secs())),
        ("$SYS/broker/clients/connected", connected.to_string()),
        ("$SYS/broker/clients/total", stats.sessions.to_string()),
        ("$SYS/broker/subscriptions/count", stats.subscriptions.to_string()),
        ("$SYS/broker/publish/messages/received", stats.publishes.to_string()),
        ("$SYS/broker/publish/messages/sent", stats.deliveries.to_string()),
        ("$SYS/broker/publish/messages/dropped", stats.dropped().to_string()),
    ] {
        let topic = TopicName::new(topic).expect("these names are valid");
        let content = Content::new(&[], value.as_bytes());
        // With nobody listening it is only stored, so that unmatched publishes still mean typos.
        // Either way, a store that is full just leaves it out.
        _ = match router.subscribers(topic).is_empty() {
            true => router.store_retained(&SavedMessage::new(topic.to_owned(), content)),
            false => {
                router.publish(Message::new(topic, content).by_broker().retain(true)).map(drop)
            }
        };
    }
}
