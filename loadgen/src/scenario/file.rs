//! The keys of a scenario file. Later releases may add to them, and never take one away.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::device_file::Devices;
use super::part_file::AnyPart;
use crate::behavior::{Behavior, Cycle, Slow};
use crate::values::{Chance, Count, PayloadSize, Positive, Time, Whole};

/// The longest list of topics that a run goes round.
pub(super) const MOST_DRAWS: u64 = 1 << 30;

/// Read before the rest, whose keys it may change.
#[derive(Deserialize)]
pub(super) struct Version {
    pub(super) version: Option<Spanned<Count>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: Option<Count>,
    pub(super) name: Option<String>,
    #[serde(default)]
    pub(super) description: String,
    pub(super) traffic: Option<Spanned<Traffic>>,
    #[serde(default)]
    pub(super) parts: BTreeMap<Spanned<String>, AnyPart>,
    #[serde(default)]
    pub(super) subscribers: Vec<Spanned<Subscribers>>,
    #[serde(default)]
    pub(super) topics: Vec<Topics>,
    #[serde(default)]
    pub(super) retained: Vec<Retained>,
    #[serde(default)]
    pub(super) devices: Vec<Spanned<Devices>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [traffic]")]
pub(crate) struct Traffic {
    #[serde(default)]
    pub(super) distribution: Distribution,
    pub(super) distinct: Option<Whole<1, MOST_DRAWS>>,
    pub(super) exponent: Option<Positive>,
    pub(super) draws: Option<Whole<1, MOST_DRAWS>>,
    pub(super) publishers: Option<Count>,
    pub(super) rate: Option<Positive>,
    pub(super) rate_per_publisher: Option<Positive>,
    pub(super) qos: Option<Whole<0, 2>>,
    pub(super) payload_size: Option<PayloadSize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Distribution {
    #[default]
    Uniform,
    Zipf,
    InTurn,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [[subscribers]]")]
pub(super) struct Subscribers {
    pub(super) name: Option<String>,
    pub(super) filters: Vec<Spanned<String>>,
    #[serde(default)]
    pub(super) idle: bool,
    pub(super) count: Option<Count>,
    #[serde(default)]
    pub(super) plus: Chance,
    slow: Option<Slow>,
    churn: Option<Cycle>,
    reconnect: Option<Reconnect>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [[topics]]")]
pub(super) struct Topics {
    pub(super) template: Spanned<String>,
    pub(super) weight: Option<Positive>,
    pub(super) payload_size: Option<PayloadSize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [[retained]]")]
pub(super) struct Retained {
    pub(super) template: Spanned<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { every = \"1s\" }")]
struct Reconnect {
    every: Time,
    #[serde(default)]
    away: Time,
    #[serde(default)]
    resume: bool,
}

impl Subscribers {
    pub(super) fn behavior(&self) -> Result<Behavior, &'static str> {
        let behavior = match (self.slow, self.churn, self.reconnect) {
            (None, None, None) => Behavior::Steady,
            (Some(slow), None, None) => Behavior::Slow(slow),
            (None, Some(cycle), None) => Behavior::Churn(cycle),
            (None, None, Some(Reconnect { every, away, resume })) => {
                (if resume { Behavior::Resume } else { Behavior::Restart })(Cycle { every, away })
            }
            _ => return Err("subscribers can have only one of slow, churn and reconnect"),
        };
        match behavior.cycle() {
            Some(cycle) if cycle.every() < Duration::from_millis(1) => {
                Err("every must be 1ms or more")
            }
            Some(cycle) if cycle.away() >= cycle.every() => Err("away must be shorter than every"),
            _ => Ok(behavior),
        }
    }
}
