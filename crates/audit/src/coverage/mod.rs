//! A set of filters as a set of names, compared exactly with a family of topics.
//!
//! A family has endless names, but few need testing. Take a name that has, under each of the
//! family's wildcards, a level that no filter spells there. A filter that matches it must have
//! wildcards in those places too, so it matches every name of the family with that many levels. One
//! such name for each depth therefore settles the family, and the one that is missed is a witness.

mod outline;

use std::fmt;

use ahash::AHashMap;
use topicroute::trie::Trie;
use topicroute::{TopicFilter, TopicFilterBuf, TopicNameBuf};

use self::outline::Outline;
use crate::boundary::typical_topic;

/// Why there is no exact answer. None is ever guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CoverageError {
    /// Very many filters resemble very many families.
    #[error("an exact answer would take too long; audit fewer filters or families at a time")]
    TooMuchWork,
    /// The answer turns on which names still fit in a packet.
    #[error("an exact answer would need a topic of over 65,535 bytes")]
    TooLong,
}

/// The steps that may still be taken. One is a few nanoseconds of work.
pub(crate) struct Budget(pub(crate) u64);

impl Default for Budget {
    fn default() -> Self {
        Self(2_000_000_000)
    }
}

impl Budget {
    pub(crate) fn spend(&mut self, steps: usize) -> Result<(), CoverageError> {
        self.0 = self.0.checked_sub(steps as u64).ok_or(CoverageError::TooMuchWork)?;
        Ok(())
    }
}

/// The steps that it takes to go through a name or filter once.
fn steps_through(levels: usize, text: &str) -> usize {
    4 * levels + text.len() / 16
}

pub(crate) enum Answer {
    /// By these filters together.
    Covered(Vec<usize>),
    Gap(TopicNameBuf),
}

/// What the filters have as their first level, or their second, and so on.
#[derive(Default)]
struct Position {
    /// The filters that have each level here, wildcards included.
    filters: AHashMap<Box<str>, Vec<u32>>,
    /// A level that none has.
    unused: String,
}

impl Position {
    fn with(&self, level: &str) -> &[u32] {
        self.filters.get(level).map_or(&[], Vec::as_slice)
    }
}

/// The names that some filters match between them.
///
/// ```
/// use topicroute::TopicFilter;
/// use topicroute_audit::Coverage;
///
/// let pair = Coverage::new([TopicFilter::new("a")?, TopicFilter::new("a/+/#")?]);
/// assert_eq!(pair.gap(TopicFilter::new("a/#")?)?, None);
/// assert_eq!(pair.leak(TopicFilter::new("+/secret")?)?.unwrap().as_str(), "a/secret");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Coverage {
    filters: Vec<TopicFilterBuf>,
    outlines: Vec<Outline>,
    trie: Trie<u32>,
    positions: Vec<Position>,
}

impl Coverage {
    /// Indexes `filters`, in time and memory that grow with their text.
    pub fn new(filters: impl IntoIterator<Item = impl AsRef<TopicFilter>>) -> Self {
        let filters: Vec<TopicFilterBuf> =
            filters.into_iter().map(|filter| filter.as_ref().into()).collect();
        let (trie, mut positions) = (Trie::new(), Vec::<Position>::new());
        for (index, filter) in (0..).zip(&filters) {
            trie.insert(filter, index);
            for (depth, level) in filter.levels().enumerate() {
                positions.resize_with(positions.len().max(depth + 1), Position::default);
                positions[depth].filters.entry(level.into()).or_default().push(index);
            }
        }
        for position in &mut positions {
            let letters = ('x'..='z').chain('a'..'x').map(String::from);
            let mut levels = letters.chain((0_u64..).map(|number| number.to_string()));
            position.unused =
                levels.find(|level| position.with(level).is_empty()).expect("endless");
        }
        let outlines = filters.iter().map(|filter| Outline::of(filter)).collect();
        Self { filters, outlines, trie, positions }
    }

    /// A name of `family` that no filter matches, or `None` if they cover all of it.
    pub fn gap(&self, family: &TopicFilter) -> Result<Option<TopicNameBuf>, CoverageError> {
        Ok(match self.cover(family, |_| true, &mut Budget::default())? {
            Answer::Covered(_) => None,
            Answer::Gap(witness) => Some(witness),
        })
    }

    /// A name of `family` that some filter matches, or `None` if they cover none of it.
    pub fn leak(&self, family: &TopicFilter) -> Result<Option<TopicNameBuf>, CoverageError> {
        let mut found = self.overlaps(family, |_| true, 1, &mut Budget::default())?;
        Ok(found.pop().map(|(_, witness)| witness))
    }

    /// Whether the filters for which `counts` holds cover `family`.
    pub(crate) fn cover(
        &self,
        family: &TopicFilter,
        counts: impl Fn(usize) -> bool,
        budget: &mut Budget,
    ) -> Result<Answer, CoverageError> {
        let is_endless = |filter: &TopicFilter| filter.as_str().ends_with('#');
        let mut levels: Vec<&str> = (family.levels().enumerate())
            .filter(|&(_, level)| level != "#")
            .map(|(depth, level)| if level == "+" { self.unused(depth) } else { level })
            .collect();
        let branches = self.most_branches(&levels);
        let mut by = Vec::new();
        // This ends: past the deepest filter, only one with `#` can match.
        loop {
            let text = levels.join("/");
            // The parent of `#` or `/#` is the empty string, which is no name.
            if !text.is_empty() {
                budget.spend(branches * levels.len() + steps_through(levels.len(), &text))?;
                let name = crate::name::parse(&text).ok_or(CoverageError::TooLong)?;
                let (mut visits, mut best) = (0, None);
                self.trie.for_each_match(&name, |index| {
                    let index = index as usize;
                    visits += 1;
                    if counts(index) {
                        let rank = (!is_endless(&self.filters[index]), index);
                        best = Some(best.unwrap_or(rank).min(rank));
                    }
                });
                budget.spend(visits)?;
                let Some((_, index)) = best else { return Ok(Answer::Gap(name)) };
                by.push(index);
                if !is_endless(family) || is_endless(&self.filters[index]) {
                    return Ok(Answer::Covered(by));
                }
            }
            levels.push(self.unused(levels.len()));
        }
    }

    /// Up to `most` of the filters for which `counts` holds that share a name with `family`, each
    /// with such a name.
    pub(crate) fn overlaps(
        &self,
        family: &TopicFilter,
        counts: impl Fn(usize) -> bool,
        most: usize,
        budget: &mut Budget,
    ) -> Result<Vec<(usize, TopicNameBuf)>, CoverageError> {
        let (outline, depth) = (Outline::of(family), family.levels().count());
        let mut found = Vec::new();
        for index in self.candidates(family) {
            budget.spend(1)?;
            if !outline.may_overlap(self.outlines[index]) || !counts(index) {
                continue;
            }
            let filter = &self.filters[index];
            budget.spend(steps_through(depth, family.as_str()) + filter.as_str().len())?;
            let common = family.intersection(filter).map_err(|_| CoverageError::TooLong)?;
            found.extend(common.map(|common| (index, typical_topic(&common))));
            if found.len() == most {
                break;
            }
        }
        found.sort();
        Ok(found)
    }

    /// The filters that agree with `family` at the one level of it where fewest do.
    fn candidates(&self, family: &TopicFilter) -> Box<dyn Iterator<Item = usize> + '_> {
        let mut with_hash = 0;
        let spelled = family.levels().zip(&self.positions).enumerate().filter_map(|found| {
            let (depth, (level, position)) = found;
            with_hash += position.with("#").len();
            let agreeing = with_hash + position.with(level).len() + position.with("+").len();
            (!matches!(level, "+" | "#")).then_some((agreeing, depth, level))
        });
        let Some((_, depth, level)) = spelled.min() else { return Box::new(0..self.filters.len()) };
        let position = &self.positions[depth];
        let lists = [position.with(level), position.with("+")].into_iter();
        let lists = lists.chain(self.positions[..=depth].iter().map(|above| above.with("#")));
        Box::new(lists.flatten().map(|&index| index as usize))
    }

    /// A bound on the width of the trie's walk, which forks where both a level and `+` lead on.
    fn most_branches(&self, levels: &[&str]) -> usize {
        let forks = levels.iter().zip(&self.positions).filter(|(level, position)| {
            !position.with(level).is_empty() && !position.with("+").is_empty()
        });
        (1 << forks.count().min(30)).min(self.filters.len() + 1)
    }

    fn unused(&self, depth: usize) -> &str {
        self.positions.get(depth).map_or("x", |position| &position.unused)
    }
}

impl fmt::Debug for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Coverage").field("filters", &self.filters).finish_non_exhaustive()
    }
}
