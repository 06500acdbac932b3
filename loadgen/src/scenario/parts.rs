//! The named parts of templates, and the combinations of their values.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use fastrand::Rng;
use toml::Spanned;
use topicroute_cli::document::{Document, InputError};
use topicroute_cli::text::quoted;

use super::part_file::{AnyPart, Style};
use super::scale::Scale;
use crate::mix::{mix, mix_text};

const MOST_PARTS: usize = 256;

pub(super) struct Part {
    pub(super) name: String,
    count: u64,
    /// If there are none, the values are made in `style`.
    values: Vec<String>,
    style: Style,
    /// The part that each of this one's values belongs to a value of.
    parent: Option<usize>,
    pub(super) scales: bool,
}

pub(super) fn read(
    written: BTreeMap<Spanned<String>, AnyPart>,
    document: &Document,
) -> Result<Vec<Part>, InputError> {
    let names = Vec::from_iter(written.keys().cloned());
    let error = |index: usize, cause: &str| {
        let name: &Spanned<String> = &names[index];
        document
            .error_at(name.span().start, format_args!("the part {} {cause}", quoted(name.as_ref())))
    };
    if names.len() > MOST_PARTS {
        return Err(document.error(format_args!("over the limit of {MOST_PARTS} parts")));
    }
    let mut parts = Vec::new();
    for (index, (name, AnyPart(part))) in written.into_iter().enumerate() {
        let count = match (part.count, &part.values) {
            (Some(count), None) => count.0,
            (None, Some(values)) if !values.is_empty() => values.len() as u64,
            _ => return Err(error(index, "needs either a count or some values")),
        };
        if part.values.is_some() && (part.scales || part.style.is_some()) {
            return Err(error(index, "has values, so it cannot scale or have a style"));
        }
        let parent = part.parent.map(|parent| {
            let known = names.iter().position(|name| *name.as_ref() == parent);
            known.ok_or_else(|| {
                error(index, &format!("is in {}, which is no part", quoted(&parent)))
            })
        });
        parts.push(Part {
            name: name.into_inner(),
            count,
            values: part.values.unwrap_or_default(),
            style: part.style.unwrap_or_default(),
            parent: parent.transpose()?,
            scales: part.scales,
        });
    }
    match (0..parts.len()).find(|&part| lineage(&parts, part).nth(parts.len()).is_some()) {
        Some(part) => Err(error(part, "is in a circle of parts that are in each other")),
        None => Ok(parts),
    }
}

/// Unless a part is marked to scale, the largest that these spaces count through does.
pub(super) fn choose_one_to_scale<'a>(parts: &mut [Part], spaces: impl Iterator<Item = &'a Space>) {
    let counted = spaces
        .flat_map(|space| space.0.iter().copied())
        .filter(|&part| parts[part].values.is_empty());
    let largest = counted.max_by_key(|&part| parts[part].count);
    if let Some(largest) = largest.filter(|_| !parts.iter().any(|part| part.scales)) {
        parts[largest].scales = true;
    }
}

/// A part, the one that it is in, and so on.
fn lineage(parts: &[Part], part: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(part), |&part| parts[part].parent)
}

impl Part {
    /// Gives its numbers these names. There have to be enough at whatever scale is run.
    pub(super) fn name_values(&mut self, values: Vec<String>) {
        self.values = values;
    }

    pub(super) fn count(&self, scale: Scale) -> u64 {
        if self.scales { scale.multiply(self.count) } else { self.count }
    }

    /// The bytes of its longest value.
    pub(super) fn width(&self, scale: Scale) -> usize {
        let made = match self.style {
            Style::Number => self.count(scale).ilog10() as usize + 1,
            Style::Hex => 10,
            Style::Uuid => 36,
        };
        self.values.iter().map(String::len).max().unwrap_or(made)
    }
}

/// The combinations of some parts. A part that another is in follows from that one, and adds none.
#[derive(Clone)]
pub(super) struct Space(Vec<usize>);

impl Space {
    pub(super) fn new(
        parts: &[Part],
        named: impl Iterator<Item = usize> + Clone,
    ) -> Result<Self, String> {
        let follows =
            |part| named.clone().any(|other| lineage(parts, other).skip(1).any(|up| up == part));
        let (mut free, mut settled_by) = (Vec::new(), vec![None; parts.len()]);
        for part in named.clone() {
            if free.contains(&part) || settled_by[part].is_some() || follows(part) {
                continue;
            }
            for up in lineage(parts, part) {
                if let Some(other) = settled_by[up].replace(part) {
                    let [one, other, up] = [other, part, up].map(|part| quoted(&parts[part].name));
                    return Err(format!(
                        "{one} and {other} are both in {up}, so only one can be named"
                    ));
                }
            }
            free.push(part);
        }
        Ok(Self(free))
    }

    pub(super) fn size(&self, parts: &[Part], scale: Scale) -> u64 {
        self.0.iter().fold(1, |size, &part| parts[part].count(scale).saturating_mul(size))
    }
}

/// A value for each part, at one scale and seed.
#[derive(Clone)]
pub(super) struct Choice {
    parts: Arc<[Part]>,
    counts: Vec<u64>,
    /// What makes each part's identifiers its own.
    keys: Vec<u64>,
    indexes: Vec<u64>,
}

impl Choice {
    pub(super) fn new(parts: &Arc<[Part]>, scale: Scale, seed: u64) -> Self {
        Self {
            parts: Arc::clone(parts),
            counts: parts.iter().map(|part| part.count(scale)).collect(),
            keys: parts.iter().map(|part| mix(mix_text(&part.name) ^ seed)).collect(),
            indexes: vec![0; parts.len()],
        }
    }

    /// Takes the combination with this number. The part that was named last changes fastest.
    pub(super) fn set(&mut self, space: &Space, mut number: u64) {
        for &part in space.0.iter().rev() {
            self.set_part(part, number);
            number /= self.counts[part];
        }
    }

    pub(super) fn draw(&mut self, space: &Space, rng: &mut Rng) {
        space.0.iter().for_each(|&part| self.set_part(part, rng.u64(..self.counts[part])));
    }

    /// Draws among the combinations in which `own` has the value with this index.
    pub(super) fn draw_for(&mut self, space: &Space, (own, index): (usize, u64), rng: &mut Rng) {
        for &part in &space.0 {
            let drawn = self.draw_in(part, (own, index), rng);
            self.set_part(part, drawn.unwrap_or_else(|| rng.u64(..self.counts[part])));
        }
    }

    /// One of `part`'s values that belongs to that of `own`. `None` if it is not in `own`.
    fn draw_in(&self, part: usize, (own, index): (usize, u64), rng: &mut Rng) -> Option<u64> {
        if part == own {
            return Some(index);
        }
        let parent = self.parts[part].parent?;
        let (first, step) = (self.draw_in(parent, (own, index), rng)?, self.counts[parent]);
        Some(
            first + step * rng.u64(..self.counts[part].saturating_sub(first).div_ceil(step).max(1)),
        )
    }

    pub(super) fn index(&self, part: usize) -> u64 {
        self.indexes[part]
    }

    fn set_part(&mut self, part: usize, mut index: u64) {
        for part in lineage(&self.parts, part) {
            index %= self.counts[part];
            self.indexes[part] = index;
        }
    }

    pub(super) fn write(&self, part: usize, out: &mut String) {
        let (Part { values, style, .. }, index) = (&self.parts[part], self.indexes[part]);
        let keyed = index.wrapping_add(self.keys[part]);
        let written = match style {
            _ if !values.is_empty() => out.write_str(&values[index as usize]),
            Style::Number => write!(out, "{index}"),
            Style::Hex => write!(out, "{:010x}", scramble_40_bits(keyed)),
            Style::Uuid => {
                let (high, low) = (mix(keyed), mix(!keyed));
                let [a, b, c] = [high >> 32, high >> 16 & 0xffff, high & 0xffff];
                write!(out, "{a:08x}-{b:04x}-{c:04x}-{:04x}-{:012x}", low >> 48, low % (1 << 48))
            }
        };
        written.expect("a string takes any text");
    }
}

/// Each step can be undone, so no two of a part's values are the same.
fn scramble_40_bits(number: u64) -> u64 {
    (0..3).fold(number, |number, _| {
        let spread = number.wrapping_mul(0x9e_3779_b97f) % (1 << 40);
        spread ^ spread >> 21
    })
}
