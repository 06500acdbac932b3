//! Splits topics into families. In one, the words of a level are about equally common, and say
//! nothing of any other level.

use std::collections::{BTreeMap, BinaryHeap};

use ahash::{AHashMap, AHashSet};

use super::sample::Row;
use super::shape::{HOLE, shape};

/// Splitting stops here, apart from that by depth.
const MOST_FAMILIES: usize = 64;

/// A level with up to this many values is judged by those, and any other by their shapes.
const FEW_VALUES: usize = 8;

/// The longest list of values. Past this many shapes, a level's rare ones count as one.
pub(super) const MOST_LISTED: usize = 32;

/// Two kinds are alike if their counts are within this ratio, and what stands beside them differs
/// by at most this share, apart from chance.
const LIKE_COUNTS: f64 = 1.5;
const LIKE_NEIGHBORS: f64 = 0.2;

/// How many of a kind's rows show what stands beside it.
const COMPARED: usize = 2000;

/// Messages whose topics have one depth.
pub(super) struct Family<'a> {
    pub(super) rows: Vec<&'a Row>,
}

/// A level's values, sorted into a few kinds.
struct Kinds {
    of_row: Vec<usize>,
    /// Whether each stands for many values.
    is_open: Vec<bool>,
}

/// The largest come first.
pub(super) fn families(rows: &[Row]) -> Vec<Family<'_>> {
    let mut by_depth = BTreeMap::<_, Vec<_>>::new();
    rows.iter()
        .for_each(|row| by_depth.entry(row.topic.matches('/').count()).or_default().push(row));
    let mut all = Vec::from_iter(by_depth.into_values().map(|rows| Family { rows }));
    let mut waiting = BinaryHeap::from_iter(all.iter().map(|family| family.rows.len()).zip(0..));
    while let Some((_, number)) = waiting.pop().filter(|_| all.len() < MOST_FAMILIES) {
        let Some(mut parts) = all[number].split().map(Vec::into_iter) else { continue };
        all[number] = parts.next().expect("a split has several parts");
        waiting.push((all[number].rows.len(), number));
        for part in parts {
            waiting.push((part.rows.len(), all.len()));
            all.push(part);
        }
    }
    all.sort_by_key(|family| std::cmp::Reverse(family.rows.len()));
    all
}

impl<'a> Family<'a> {
    /// For each level, its value in each row.
    pub(super) fn levels(&self) -> Vec<Vec<&'a str>> {
        let mut levels = vec![Vec::new(); self.rows[0].topic.split('/').count()];
        for row in &self.rows {
            levels
                .iter_mut()
                .zip(row.topic.split('/'))
                .for_each(|(values, value)| values.push(value));
        }
        levels
    }

    /// By the first level whose kinds are not all alike.
    fn split(&self) -> Option<Vec<Self>> {
        let levels = Vec::from_iter(self.levels().iter().map(|values| Kinds::new(values)));
        (0..levels.len()).find_map(|depth| {
            let groups = group_kinds(&levels, depth);
            let mut parts =
                Vec::from_iter((0..=*groups.iter().max()?).map(|_| Self { rows: Vec::new() }));
            self.rows
                .iter()
                .zip(&levels[depth].of_row)
                .for_each(|(row, &kind)| parts[groups[kind]].rows.push(row));
            (parts.len() > 1).then_some(parts)
        })
    }
}

impl Kinds {
    fn new(values: &[&str]) -> Self {
        let mut distinct = AHashSet::new();
        let has_few =
            values.iter().all(|value| !distinct.insert(value) || distinct.len() <= FEW_VALUES);
        let names = Vec::from_iter(
            values
                .iter()
                .map(|&value| if has_few { value.to_owned() } else { shape(value, |_| ()) }),
        );
        let mut counts = AHashMap::<&str, usize>::new();
        names.iter().for_each(|name| *counts.entry(name).or_default() += 1);
        let is_rare =
            |name: &str| counts.len() > MOST_LISTED && counts[name] * MOST_LISTED < values.len();
        let (mut numbers, mut is_open) = (AHashMap::new(), Vec::new());
        let of_row = names.iter().map(|name| {
            *numbers.entry(Some(name).filter(|name| !is_rare(name))).or_insert_with(|| {
                is_open.push(is_rare(name) || name.contains(HOLE));
                is_open.len() - 1
            })
        });
        Self { of_row: of_row.collect(), is_open }
    }
}

/// The number of a group for each kind of the level at `depth`.
fn group_kinds(levels: &[Kinds], depth: usize) -> Vec<usize> {
    let level = &levels[depth];
    let mut rows = vec![Vec::new(); level.is_open.len()];
    level.of_row.iter().enumerate().for_each(|(row, &kind)| rows[kind].push(row));
    let shares = |rows: &[usize], other: &Kinds| {
        let (rows, mut shares) =
            (rows.iter().step_by(rows.len().div_ceil(COMPARED)), vec![0.0; other.is_open.len()]);
        let share = 1.0 / rows.len() as f64;
        rows.for_each(|&row| shares[other.of_row[row]] += share);
        shares
    };
    let are_alike = |leader: usize, kind: usize| {
        let (more, fewer) = (rows[leader].len() as f64, rows[kind].len() as f64);
        let has_like_neighbors = |(_, other): (usize, &Kinds)| {
            let pairs = shares(&rows[leader], other).into_iter().zip(shares(&rows[kind], other));
            let distance = pairs.map(|(one, other)| (one - other).abs()).sum::<f64>() / 2.0;
            distance
                <= LIKE_NEIGHBORS + (other.is_open.len() as f64 / fewer.min(COMPARED as f64)).sqrt()
        };
        !level.is_open[leader]
            && !level.is_open[kind]
            && more <= LIKE_COUNTS * fewer + 3.0 * more.sqrt()
            && levels.iter().enumerate().filter(|&(at, _)| at != depth).all(has_like_neighbors)
    };
    let mut kinds = Vec::from_iter(0..rows.len());
    kinds.sort_by_key(|&kind| std::cmp::Reverse(rows[kind].len()));
    let (mut groups, mut leaders) = (vec![0; rows.len()], Vec::new());
    for kind in kinds {
        groups[kind] =
            leaders.iter().position(|&leader| are_alike(leader, kind)).unwrap_or_else(|| {
                leaders.push(kind);
                leaders.len() - 1
            });
    }
    groups
}
