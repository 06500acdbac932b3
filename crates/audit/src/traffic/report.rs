//! What a capture showed.

use std::fmt;

use serde::Serialize;
use topicroute_cli::text::counted;

use crate::nearest::Slip;

/// The result of [`Traffic::report`](crate::Traffic::report). It serialises as the command's JSON
/// report, and displays as its text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TrafficReport {
    pub(super) version: u32,
    /// How many topics were observed, repeats included.
    pub topics: u64,
    /// How many of those no filter matched.
    pub unmatched: u64,
    /// How many different filters there are.
    pub filters: usize,
    /// How many of those matched nothing.
    pub unused: usize,
    /// False once 20,000 different topics, or 16 MiB of them, were unmatched. The rarest are then
    /// forgotten, and each [`Unmatched::count`] is a lower bound.
    pub are_counts_exact: bool,
    /// The most frequent first.
    pub unmatched_topics: Vec<Unmatched>,
    /// In the order of their levels.
    pub unused_filters: Vec<String>,
    /// The first 32 levels.
    pub levels: Vec<LevelCardinality>,
}

/// A topic that reaches nobody.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unmatched {
    /// The name, exactly: escape it before you show it.
    pub topic: String,
    /// How often it was observed.
    pub count: u64,
    /// The filter that it was most likely meant for, if any is near.
    pub nearest: Option<String>,
    /// What stands between the two, from the left.
    pub slips: Vec<Slip>,
    /// The same for people, safe to print. Its wording may change.
    pub reason: String,
}

/// The values that one level of the topics takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LevelCardinality {
    /// Which level, from 1.
    pub level: usize,
    /// How many of the observed topics have it.
    pub topics: u64,
    /// How many different values it has.
    pub distinct: u64,
    /// False above 16,384 values, where `distinct` is an estimate with a standard error near 1%.
    pub is_exact: bool,
    /// Whether it is near the root and seems to hold identifiers that come and go.
    pub is_volatile: bool,
}

impl fmt::Display for TrafficReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} of {} reached nobody.", self.unmatched, counted(self.topics, "message"))?;
        for Unmatched { topic, count, nearest, reason, .. } in &self.unmatched_topics {
            writeln!(out, "{count:>8}  {topic:?}")?;
            match nearest {
                Some(filter) => writeln!(out, "{:10}nearest {filter:?}: {reason}", "")?,
                None => writeln!(out, "{:10}{reason}", "")?,
            }
        }
        let listed: u64 = self.unmatched_topics.iter().map(|topic| topic.count).sum();
        if !self.are_counts_exact {
            writeln!(
                out,
                "  There are too many topics to keep, so these counts are lower bounds."
            )?;
        } else if listed < self.unmatched {
            writeln!(out, "{:>8}  on other topics", self.unmatched - listed)?;
        }

        writeln!(out, "\n{} of {} matched nothing.", self.unused, counted(self.filters, "filter"))?;
        self.unused_filters.iter().try_for_each(|filter| writeln!(out, "{:10}{filter:?}", ""))?;
        if self.unused_filters.len() < self.unused {
            writeln!(out, "{:10}and {} more", "", self.unused - self.unused_filters.len())?;
        }

        writeln!(out, "\n   Level    Messages  Different values")?;
        for LevelCardinality { level, topics, distinct, is_exact, .. } in &self.levels {
            let about = if *is_exact { "" } else { "about " };
            writeln!(out, "{level:>8}  {topics:>10}  {about}{distinct}")?;
        }
        for LevelCardinality { level, .. } in self.levels.iter().filter(|level| level.is_volatile) {
            writeln!(
                out,
                "Level {level} seems to hold volatile identifiers. So near the root, every filter \
                 and access rule needs a wildcard for them: put the stable levels first."
            )?;
        }
        Ok(())
    }
}
