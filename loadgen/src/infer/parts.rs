//! Makes a template of each family, and finds which variables are one part, and which part is in which.

use ahash::{AHashMap, AHashSet};

use super::sample::{expected_distinct, population};
use super::shape::{HOLE, shape, starts_with_uuid};
use super::split::{Family, MOST_LISTED};

/// As many as a scenario may have.
const MOST_PARTS: usize = 256;

/// One part is in another once this many repeats of its values have kept to one of the other's.
const LEAST_REPEATS: usize = 20;

/// Where no value came twice, there are taken to be this many times as many as were seen.
const UNSEEN: u64 = 100;

pub(super) struct Part<'a> {
    pub(super) name: String,
    pub(super) parent: Option<usize>,
    /// Its level's depth and shape, and its place among that level's variables.
    place: (usize, String, usize),
    counts: AHashMap<&'a str, u64>,
}

pub(super) enum Values<'a> {
    Listed(Vec<&'a str>),
    /// With their style, unless they are numbers.
    Counted(u64, Option<&'static str>),
}

/// The parts that have been found, in the order of their first use.
#[derive(Default)]
pub(super) struct Parts<'a>(pub(super) Vec<Part<'a>>);

impl<'a> Part<'a> {
    fn seen(&self) -> u64 {
        self.counts.values().sum()
    }

    /// The share of messages that have a value which had been seen before.
    pub(super) fn coverage(&self) -> f64 {
        1.0 - self.counts.values().filter(|&&count| count == 1).count() as f64 / self.seen() as f64
    }

    pub(super) fn size(&self) -> u64 {
        match self.values() {
            Values::Listed(values) => values.len() as u64,
            Values::Counted(count, _) => count,
        }
    }

    pub(super) fn values(&self) -> Values<'a> {
        let (values, distinct) = (|| self.counts.keys().copied(), self.counts.len() as u64);
        let estimate = if self.coverage() == 0.0 {
            distinct * UNSEEN
        } else {
            population(self.counts.values().copied())
        };
        let highest = values().try_fold(0, |highest, value| {
            value.parse::<u32>().ok().map(|it| highest.max(u64::from(it)))
        });
        let is_plain = values().all(|value| value == "0" || !value.starts_with('0'));
        match highest {
            Some(highest) if is_plain && highest + 1 == distinct => Values::Counted(distinct, None),
            _ if distinct <= MOST_LISTED as u64 && !(self.is_identifier() && distinct > 3) => {
                let mut values = Vec::from_iter(values());
                values.sort_unstable();
                Values::Listed(values)
            }
            Some(highest) if highest < estimate + estimate / 4 || self.coverage() == 0.0 => {
                Values::Counted(distinct.max(highest + 1), None)
            }
            Some(_) => Values::Counted(estimate, None),
            None => Values::Counted(
                estimate,
                Some(if values().all(starts_with_uuid) { "uuid" } else { "hex" }),
            ),
        }
    }

    fn is_identifier(&self) -> bool {
        self.place.1.contains(HOLE) && self.counts.keys().any(|value| value.parse::<u32>().is_err())
    }

    /// Whether `other`'s values look drawn from the same set as this one's.
    fn takes_in(&self, other: &Self) -> bool {
        let (seen, size) = (other.seen() as f64, self.size() as f64);
        let known = other.counts.iter().filter(|(value, _)| self.counts.contains_key(*value));
        let known = known.map(|(_, &count)| count).sum::<u64>() as f64;
        let is_word = !other.place.1.contains(HOLE) && other.counts.len() <= MOST_LISTED;
        (self.place == other.place
            || (self.is_identifier() && other.is_identifier() && known > 0.0))
            && known >= if is_word { seen } else { 0.7 * seen * self.coverage() - 2.0 }
            && other.counts.len() as f64 > 0.7 * expected_distinct(size, seen)
    }
}

impl<'a> Parts<'a> {
    /// Gives the family's template. The largest families have to come first.
    pub(super) fn template(&mut self, family: &Family<'a>) -> String {
        let (mut levels, mut used, known) = (Vec::<String>::new(), Vec::new(), self.0.len());
        for (depth, values) in family.levels().into_iter().enumerate() {
            let (shape, variables) = variables(values);
            let mut texts = shape.split(HOLE).map(escaped);
            let mut level =
                if shape.contains(HOLE) { texts.next().unwrap_or_default() } else { String::new() };
            for (number, mut values) in variables.into_iter().enumerate() {
                level += &escaped(strip_common_start(&mut values, shape.contains(HOLE)));
                let mut counts = AHashMap::new();
                values.iter().for_each(|&value| *counts.entry(value).or_default() += 1);
                let name = name_for(&level, levels.last(), depth);
                let part =
                    Part { name, parent: None, place: (depth, shape.clone(), number), counts };
                match self.adopt(part, &used) {
                    Some(part) => {
                        level += &format!("{{{}}}", self.0[part].name);
                        used.push((part, values));
                    }
                    None => level += &escaped(values[0]),
                }
                level += &texts.next().unwrap_or_default();
            }
            levels.push(level);
        }
        self.nest(used, known);
        levels.join("/")
    }

    /// `None` for a variable that is better written as text.
    fn adopt(&mut self, mut part: Part<'a>, used: &[(usize, Vec<&str>)]) -> Option<usize> {
        let is_free = |number: &usize| used.iter().all(|(other, _)| other != number);
        if let Some(number) =
            (0..self.0.len()).filter(is_free).find(|&number| self.0[number].takes_in(&part))
        {
            part.counts.into_iter().for_each(|(value, count)| {
                *self.0[number].counts.entry(value).or_default() += count
            });
            return Some(number);
        } else if part.counts.len() == 1 || self.0.len() == MOST_PARTS {
            return None;
        }
        let names = [part.name.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{}_{number}", part.name)));
        part.name =
            names.into_iter().find(|name| self.0.iter().all(|other| other.name != *name))?;
        self.0.push(part);
        Some(self.0.len() - 1)
    }

    /// Puts each new part in the largest other that its value settles. A part gets only one in it,
    /// since a template cannot name two.
    fn nest(&mut self, mut used: Vec<(usize, Vec<&str>)>, first_new: usize) {
        used.sort_by_cached_key(|&(part, _)| (std::cmp::Reverse(self.0[part].size()), part));
        for (at, (part, values)) in
            used.iter().enumerate().filter(|(_, (part, _))| *part >= first_new)
        {
            let settles = |others: &[&str]| {
                let mut beside = AHashMap::new();
                let is_kept = values
                    .iter()
                    .zip(others)
                    .all(|(value, other)| *beside.entry(value).or_insert(other) == other);
                is_kept && values.len() - beside.len() >= LEAST_REPEATS
            };
            let is_free = |parent: usize| self.0.iter().all(|other| other.parent != Some(parent));
            let parent =
                used[at + 1..].iter().find(|(parent, others)| is_free(*parent) && settles(others));
            self.0[*part].parent = parent.map(|&(parent, _)| parent);
        }
    }
}

/// A level's one shape and each of its variables' values. With no such shape, the whole level is one variable.
fn variables(values: Vec<&str>) -> (String, Vec<Vec<&str>>) {
    let first = shape(values[0], |_| ());
    let mut variables = vec![Vec::new(); first.matches(HOLE).count()];
    let has_it = |value| {
        let mut columns = variables.iter_mut();
        shape(value, |variable| columns.next().into_iter().for_each(|column| column.push(variable)))
            == first
    };
    if first.contains(HOLE) && values.iter().copied().all(has_it) {
        (first, variables)
    } else {
        (String::new(), vec![values])
    }
}

/// Such as a maker's code at the start of each address. A few values share a start by chance.
fn strip_common_start<'a>(values: &mut [&'a str], is_ascii_variable: bool) -> &'a str {
    let (first, mut distinct) = (values[0], AHashSet::new());
    let has_many =
        values.iter().any(|value| distinct.insert(*value) && distinct.len() > MOST_LISTED);
    if !is_ascii_variable || !has_many || starts_with_uuid(first) {
        return "";
    }
    let shared = |value: &&str| {
        value
            .bytes()
            .zip(first.bytes())
            .take_while(|(one, other)| one == other)
            .count()
            .min(value.len() - 1)
    };
    let length = values.iter().map(shared).min().unwrap_or(0);
    values.iter_mut().for_each(|value| *value = &value[length..]);
    &first[..length]
}

/// The word before it in its level, or else the level before.
fn name_for(level: &str, before: Option<&String>, depth: usize) -> String {
    let word = |text: &str| {
        let mut words = text.rsplit('}').next()?.split(|c: char| !c.is_ascii_alphabetic());
        words.rfind(|word| (3..=24).contains(&word.len())).map(str::to_lowercase)
    };
    word(level).or_else(|| word(before?)).unwrap_or_else(|| format!("level{}", depth + 1))
}

fn escaped(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}
