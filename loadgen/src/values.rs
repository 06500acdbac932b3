//! Values that check their own range as they are read, so that an error has their line.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer, Unexpected, Visitor};

/// A whole number from `LEAST` to `MOST`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Whole<const LEAST: u64, const MOST: u64>(pub(crate) u64);

/// The bytes at the start of a payload, or anywhere in a template's, that identify its message.
pub(crate) const PROBE_SIZE: usize = 16;

pub(crate) const LARGEST_PAYLOAD: u64 = 1 << 27;

pub(crate) type PayloadSize = Whole<{ PROBE_SIZE as u64 }, LARGEST_PAYLOAD>;

pub(crate) const LONGEST_TIME: Duration = Duration::from_hours(24 * 366);

/// How many there are of something. Each of that many can have ten hex digits of its own.
pub(crate) type Count = Whole<1, { 1 << 40 }>;

impl<'de, const LEAST: u64, const MOST: u64> Deserialize<'de> for Whole<LEAST, MOST> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_i64(Self(0))
    }
}

impl<const LEAST: u64, const MOST: u64> Visitor<'_> for Whole<LEAST, MOST> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "a whole number from {LEAST} to {MOST}")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self, E> {
        let within = u64::try_from(number).ok().filter(|number| (LEAST..=MOST).contains(number));
        within.map(Self).ok_or_else(|| E::invalid_value(Unexpected::Signed(number), &self))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Positive(pub(crate) f64);

impl TryFrom<f64> for Positive {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (number > 0.0 && number <= 1e12)
            .then_some(Self(number))
            .ok_or("expected a number above 0, up to 1e12")
    }
}

/// Reads a flag's value.
pub(crate) fn positive(text: &str) -> Result<f64, &'static str> {
    Positive::try_from(text.parse().unwrap_or(0.0)).map(|number| number.0)
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Chance(pub(crate) f64);

impl TryFrom<f64> for Chance {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0)
            .contains(&number)
            .then_some(Self(number))
            .ok_or("expected a share or a chance from 0 to 1")
    }
}

/// A time such as `"250ms"`, of up to a year.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Time(pub(crate) Duration);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_str(Self::default())
    }
}

impl Visitor<'_> for Time {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "a time of up to a year, such as \"250ms\" or \"2s\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        let time = humantime::parse_duration(text).ok().filter(|&time| time <= LONGEST_TIME);
        time.map(Self).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}
