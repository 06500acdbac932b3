//! One filter against one name.

use std::fmt;

use crate::types::{TopicFilter, TopicName};

/// Why a filter matches a name, or misses it. Levels count from 0; `Display` counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatchReason {
    /// A match: the filter spells out the name.
    Identical,
    /// A match: each `+` takes a level, and the other levels are equal.
    PlusTakesLevel,
    /// A match, though a `+` takes an empty level.
    PlusTakesEmptyLevel {
        /// The first such level.
        level: usize,
    },
    /// A match: `#` takes one level or more.
    HashTakesRest,
    /// A match: `#` takes no level, as `a/#` does for `a`.
    HashIncludesParent,
    /// A miss: the name starts with `$`, and the filter with a wildcard.
    WildcardSkipsDollar,
    /// A miss: a level differs.
    LevelDiffers {
        /// The first level that differs.
        level: usize,
    },
    /// A miss: a level differs, in case alone.
    CaseDiffers {
        /// The first level that differs.
        level: usize,
    },
    /// A miss: the name ends before the filter does.
    TooFewLevels,
    /// A miss: the name goes on after the filter ends.
    TooManyLevels,
}

impl MatchReason {
    /// Whether this is the reason for a match.
    pub fn is_match(self) -> bool {
        matches!(
            self,
            Self::Identical
                | Self::PlusTakesLevel
                | Self::PlusTakesEmptyLevel { .. }
                | Self::HashTakesRest
                | Self::HashIncludesParent
        )
    }
}

impl fmt::Display for MatchReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Identical => write!(out, "the filter spells out the name"),
            Self::PlusTakesLevel => write!(out, "each '+' takes one level"),
            Self::PlusTakesEmptyLevel { level } => {
                write!(out, "'+' takes level {}, which is empty", level + 1)
            }
            Self::HashTakesRest => write!(out, "'#' takes the remaining levels"),
            Self::HashIncludesParent => write!(out, "'#' includes its parent"),
            Self::WildcardSkipsDollar => write!(out, "a leading wildcard skips '$' names"),
            Self::LevelDiffers { level } => write!(out, "level {} differs", level + 1),
            Self::CaseDiffers { level } => write!(out, "level {} differs in case", level + 1),
            Self::TooFewLevels => write!(out, "the name has too few levels"),
            Self::TooManyLevels => write!(out, "the name has too many levels"),
        }
    }
}

impl TopicFilter {
    /// Whether a message published to `name` is for this filter's subscribers.
    pub fn matches(&self, name: &TopicName) -> bool {
        self.explain(name).is_match()
    }

    /// Why this filter matches `name`, or misses it.
    ///
    /// ```
    /// use topicroute_topic::{MatchReason, TopicFilter, TopicName};
    ///
    /// let reason = TopicFilter::new("plant/+")?.explain(TopicName::new("plant")?);
    /// assert_eq!(reason, MatchReason::TooFewLevels);
    /// # Ok::<(), topicroute_topic::TopicError>(())
    /// ```
    pub fn explain(&self, name: &TopicName) -> MatchReason {
        use MatchReason::*;

        if name.starts_with_dollar() && self.as_str().starts_with(['+', '#']) {
            return WildcardSkipsDollar;
        }
        let mut reason = Identical;
        let mut name_levels = name.levels();
        for (level, wanted) in self.levels().enumerate() {
            match (wanted, name_levels.next()) {
                ("#", Some(_)) => return HashTakesRest,
                ("#", None) => return HashIncludesParent,
                (_, None) => return TooFewLevels,
                ("+", _) if matches!(reason, PlusTakesEmptyLevel { .. }) => {}
                ("+", Some("")) => reason = PlusTakesEmptyLevel { level },
                ("+", _) => reason = PlusTakesLevel,
                (_, Some(found)) if found == wanted => {}
                (_, Some(found)) if lowercase(found).eq(lowercase(wanted)) => {
                    return CaseDiffers { level };
                }
                _ => return LevelDiffers { level },
            }
        }
        if name_levels.next().is_some() { TooManyLevels } else { reason }
    }
}

fn lowercase(level: &str) -> impl Iterator<Item = char> {
    level.chars().flat_map(char::to_lowercase)
}
