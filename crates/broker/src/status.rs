//! What the broker says of itself: `$SYS` topics, and its own metrics beside the router's.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};
use topicroute::{Message, SavedMessage, TopicName};
use topicroute_common::wire::Reason;

use crate::broker::Broker;
use crate::content::Content;

const CONNECTED: &str = "topicroute_broker_connections";
const ACCEPTED: &str = "topicroute_broker_connects_total";
const CLOSED: &str = "topicroute_broker_disconnects_total";

pub(crate) fn describe_metrics() {
    describe_gauge!(CONNECTED, Unit::Count, "Clients that are connected.");
    describe_counter!(ACCEPTED, Unit::Count, "CONNECT packets accepted.");
    describe_counter!(CLOSED, Unit::Count, "Connections closed, accepted or not.");
    counter!(ACCEPTED).increment(0);
    counter!(CLOSED, "reason" => label(Some(Reason::NormalDisconnection))).increment(0);
}

pub(crate) fn count_connect() {
    counter!(ACCEPTED).increment(1);
}

/// With no reason, the network closed it.
pub(crate) fn count_close(reason: Option<Reason>) {
    counter!(CLOSED, "reason" => label(reason)).increment(1);
}

fn label(reason: Option<Reason>) -> &'static str {
    match reason {
        None => "connection_lost",
        Some(Reason::NormalDisconnection) => "normal",
        Some(Reason::KeepAliveTimeout | Reason::MaximumConnectTime) => "timeout",
        Some(Reason::SessionTakenOver) => "taken_over",
        Some(Reason::ServerShuttingDown) => "shutdown",
        Some(Reason::PacketTooLarge | Reason::QuotaExceeded | Reason::ReceiveMaximumExceeded) => {
            "over_limit"
        }
        Some(Reason::UnspecifiedError) => "link_lost",
        Some(_) => "protocol_error",
    }
}

/// To be called once a second.
pub(crate) fn report(broker: &Broker, now: Instant) {
    let (router, connected) = (&broker.router, broker.connected.load(Relaxed));
    router.maintain();
    gauge!(CONNECTED).set(connected as f64);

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
