//! The keys under `[parts]`.

use std::fmt;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::values::{Count, Whole};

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
