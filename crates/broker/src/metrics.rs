//! The broker's own metrics, beside the router's.

use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};
use topicroute_wire::Reason;

const CONNECTED: &str = "topicroute_broker_connections";
const ACCEPTED: &str = "topicroute_broker_connects_total";
const CLOSED: &str = "topicroute_broker_disconnects_total";
const DROPPED: &str = "topicroute_broker_dropped_total";
const RELOADS: &str = "topicroute_broker_reloads_total";
const BUILD: &str = "topicroute_broker_build_info";

const RESULTS: [&str; 2] = ["failed", "applied"];

/// Why a message that the broker had read was never routed.
#[derive(Clone, Copy)]
pub(crate) enum Dropped {
    ConnectionClosed,
    WillRefused,
}

pub(crate) fn describe() {
    describe_gauge!(CONNECTED, Unit::Count, "Clients that are connected.");
    describe_counter!(ACCEPTED, Unit::Count, "CONNECT packets accepted.");
    describe_counter!(CLOSED, Unit::Count, "Connections closed, accepted or not.");
    describe_counter!(DROPPED, Unit::Count, "Messages read, and neither routed nor acknowledged.");
    describe_counter!(
        RELOADS,
        Unit::Count,
        "Files of passwords, rules or certificates read again."
    );
    describe_gauge!(BUILD, "Always 1, with the broker's version.");
    gauge!(BUILD, "version" => env!("CARGO_PKG_VERSION")).set(1);
    // A series that began with its first event would have no rate for that burst.
    counter!(ACCEPTED).increment(0);
    RESULTS.into_iter().for_each(|result| counter!(RELOADS, "result" => result).increment(0));
    let closes = (0..=u8::MAX).map(|code| close_label(code.try_into().ok()));
    closes.for_each(|reason| counter!(CLOSED, "reason" => reason).increment(0));
    count_dropped(Dropped::ConnectionClosed, 0);
    count_dropped(Dropped::WillRefused, 0);
}

pub(crate) fn set_connected(clients: usize) {
    gauge!(CONNECTED).set(clients as f64);
}

pub(crate) fn count_connect() {
    counter!(ACCEPTED).increment(1);
}

pub(crate) fn count_reload(is_good: bool) {
    counter!(RELOADS, "result" => RESULTS[usize::from(is_good)]).increment(1);
}

/// With no reason, the network closed it.
pub(crate) fn count_close(reason: Option<Reason>) {
    counter!(CLOSED, "reason" => close_label(reason)).increment(1);
}

pub(crate) fn count_dropped(reason: Dropped, messages: u64) {
    let label = match reason {
        Dropped::ConnectionClosed => "connection_closed",
        Dropped::WillRefused => "will_refused",
    };
    counter!(DROPPED, "reason" => label).increment(messages);
}

fn close_label(reason: Option<Reason>) -> &'static str {
    match reason {
        None => "connection_lost",
        Some(Reason::NormalDisconnection) => "normal",
        Some(Reason::KeepAliveTimeout | Reason::MaximumConnectTime) => "timeout",
        Some(Reason::SessionTakenOver) => "taken_over",
        Some(Reason::ServerShuttingDown) => "shutdown",
        Some(
            Reason::PacketTooLarge
            | Reason::QuotaExceeded
            | Reason::ReceiveMaximumExceeded
            | Reason::ServerBusy,
        ) => "over_limit",
        Some(Reason::NotAuthorized) => "not_authorized",
        Some(Reason::AdministrativeAction) => "administrative",
        Some(Reason::UnspecifiedError) => "link_lost",
        Some(Reason::ImplementationSpecificError) => "store_failed",
        Some(_) => "protocol_error",
    }
}
