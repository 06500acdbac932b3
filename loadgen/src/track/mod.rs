//! Accounts for every copy among clients that have a connection each, by what MQTT promises them.
//!
//! Each message's payload has a [`probe`]. As it is published, the [`tracker`] finds its
//! [`recipients`], and adds a copy to what each one has [`expected`]. Whatever arrives is looked up there.

mod expected;
mod probe;
mod recipients;
mod retained;
mod sent;
mod tally;
#[cfg(test)]
mod tests;
mod tracker;
mod wills;

pub(crate) use self::probe::{Probe, Probes};
pub(crate) use self::recipients::Presence;
pub(crate) use self::sent::{Request, Sent};
pub(crate) use self::tally::{ClassFigures, SUBSCRIBER_LEFT, Tally};
pub(crate) use self::tracker::{Outgoing, Tracker};
pub(crate) use self::wills::Will;
