//! The keys of a scenario file. Later releases may add to them, and never take one away.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use toml::Spanned;
use topicroute::Overflow;

use super::values::{Chance, Count, Positive, Time, Whole};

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
    pub(super) payload_size: Option<Whole<16, { 1 << 27 }>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Distribution {
    #[default]
    Uniform,
    Zipf,
    InTurn,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Part {
    pub(super) count: Option<Count>,
    pub(super) values: Option<Vec<String>>,
    pub(super) style: Option<Style>,
    #[serde(rename = "in")]
    pub(super) parent: Option<String>,
    #[serde(default)]
    pub(super) scales: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Style {
    #[default]
    Number,
    Hex,
    Uuid,
}

/// A part's table, or its count or values alone.
#[derive(Default)]
pub(super) struct AnyPart(pub(super) Part);

impl<'de> Deserialize<'de> for AnyPart {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for AnyPart {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "a count, a list of values or a table")
    }

    fn visit_i64<E: de::Error>(self, count: i64) -> Result<Self, E> {
        Ok(Self(Part { count: Some(Whole(0).visit_i64(count)?), ..self.0 }))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, values: A) -> Result<Self, A::Error> {
        let values = Some(Vec::deserialize(SeqAccessDeserializer::new(values))?);
        Ok(Self(Part { values, ..self.0 }))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self, A::Error> {
        Part::deserialize(MapAccessDeserializer::new(table)).map(Self)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [[subscribers]]")]
pub(super) struct Subscribers {
    pub(super) filters: Vec<Spanned<String>>,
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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [[retained]]")]
pub(super) struct Retained {
    pub(super) template: Spanned<String>,
}

/// What a subscriber does besides reading all that it can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Habit {
    Steady,
    Slow(Slow),
    /// Unsubscribes, and subscribes again. Such subscribers take turns.
    Churn(Cycle),
    /// Loses its connection, and resumes its session. Such subscribers all go at once.
    Resume(Cycle),
    /// The same with a clean start.
    Restart(Cycle),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { rate = 100 }")]
pub(crate) struct Slow {
    rate: Positive,
    inbox: Option<Whole<1, { 1 << 31 }>>,
    #[serde(default)]
    overflow: WhenFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum WhenFull {
    #[default]
    DropNewest,
    DropOldest,
    KeepLatest,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { every = \"1s\" }")]
pub(crate) struct Cycle {
    every: Time,
    #[serde(default)]
    away: Time,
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
    pub(super) fn habit(&self) -> Result<Habit, &'static str> {
        let habit = match (self.slow, self.churn, self.reconnect) {
            (None, None, None) => Habit::Steady,
            (Some(slow), None, None) => Habit::Slow(slow),
            (None, Some(cycle), None) => Habit::Churn(cycle),
            (None, None, Some(Reconnect { every, away, resume })) => {
                (if resume { Habit::Resume } else { Habit::Restart })(Cycle { every, away })
            }
            _ => return Err("subscribers can have only one of slow, churn and reconnect"),
        };
        match habit.cycle() {
            Some(cycle) if cycle.every() < Duration::from_millis(1) => {
                Err("every must be 1ms or more")
            }
            Some(cycle) if cycle.away() >= cycle.every() => Err("away must be shorter than every"),
            _ => Ok(habit),
        }
    }
}

impl Habit {
    pub(crate) fn cycle(self) -> Option<Cycle> {
        match self {
            Self::Steady | Self::Slow(_) => None,
            Self::Churn(cycle) | Self::Resume(cycle) | Self::Restart(cycle) => Some(cycle),
        }
    }
}

impl Slow {
    /// The time that it takes over one copy, up to an hour.
    pub(crate) fn gap(self) -> Duration {
        Duration::from_secs_f64(self.rate.0.recip().clamp(1e-9, 3600.0))
    }

    pub(crate) fn inbox(self) -> usize {
        self.inbox.map_or(1000, |inbox| inbox.0 as usize)
    }

    pub(crate) fn overflow(self) -> Overflow {
        match self.overflow {
            WhenFull::DropNewest => Overflow::DropNewest,
            WhenFull::DropOldest => Overflow::DropOldest,
            WhenFull::KeepLatest => Overflow::KeepLatest,
        }
    }
}

impl Cycle {
    pub(crate) fn every(self) -> Duration {
        self.every.0
    }

    pub(crate) fn away(self) -> Duration {
        self.away.0
    }
}
