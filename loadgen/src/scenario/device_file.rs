//! The keys under `[[devices]]`.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

use super::part_file::Style;
use crate::values::{Chance, Count, PayloadSize, Positive, Time, Whole};

pub(super) type Qos = Whole<0, 2>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [[devices]]")]
pub(super) struct Devices {
    pub(super) name: Spanned<String>,
    pub(super) count: Option<Count>,
    pub(super) style: Option<Style>,
    #[serde(rename = "in")]
    pub(super) parent: Option<String>,
    #[serde(default)]
    pub(super) scales: bool,
    pub(super) client_id: Option<Spanned<String>>,
    pub(super) username: Option<Spanned<String>>,
    #[serde(default, deserialize_with = "secret")]
    pub(super) password: Option<Spanned<String>>,
    pub(super) logins: Option<PathBuf>,
    pub(super) cert_file: Option<Spanned<String>>,
    pub(super) key_file: Option<Spanned<String>>,
    pub(super) keep_alive: Option<Time>,
    #[serde(default)]
    pub(super) session_expiry: Time,
    pub(super) qos: Option<Qos>,
    #[serde(default)]
    pub(super) filters: Vec<Spanned<String>>,
    #[serde(default)]
    pub(super) idle: bool,
    #[serde(default)]
    pub(super) publish: Vec<Spanned<Message>>,
    pub(super) will: Option<Spanned<Message>>,
    pub(super) respond: Option<Spanned<Message>>,
    #[serde(default)]
    pub(super) stages: Vec<Spanned<Stage>>,
    pub(super) backoff: Option<Backoff>,
}

/// The usual error for a value of the wrong type would repeat it.
fn secret<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Spanned<String>>, D::Error> {
    Spanned::deserialize(from).map(Some).map_err(|_| de::Error::custom("a password is a string"))
}

/// A publish, a will or a response. Each takes some of these keys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { topic = \"a/b\" }")]
pub(super) struct Message {
    pub(super) topic: Option<Spanned<String>>,
    pub(super) qos: Option<Qos>,
    #[serde(default)]
    pub(super) retain: bool,
    pub(super) payload: Option<Spanned<String>>,
    pub(super) payload_size: Option<PayloadSize>,
    pub(super) rate: Option<Positive>,
    pub(super) every: Option<Time>,
    pub(super) arrivals: Option<Arrivals>,
    #[serde(default)]
    pub(super) request: bool,
    pub(super) response_topic: Option<Spanned<String>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Arrivals {
    Steady,
    Poisson,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { hold = \"10s\" }")]
pub(super) struct Stage {
    pub(super) ramp: Option<Time>,
    pub(super) to: Option<Chance>,
    pub(super) hold: Option<Time>,
    pub(super) spike: Option<Time>,
    pub(super) times: Option<Positive>,
    pub(super) drop: Option<Chance>,
    pub(super) away: Option<Time>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { first = \"1s\", most = \"30s\" }")]
pub(super) struct Backoff {
    pub(super) first: Time,
    pub(super) most: Option<Time>,
}
