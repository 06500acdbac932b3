//! The topics on which people's idea of a filter and its real meaning part.

use std::fmt;

use serde::Serialize;
use topicroute::{TopicFilter, TopicNameBuf};

/// How a boundary topic differs from a filter's typical one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Boundary {
    /// Not at all: each wildcard takes one ordinary level.
    Typical,
    /// The last level is gone.
    Parent,
    /// The first wildcard's level is empty. With no wildcard, the first slash is doubled.
    EmptyLevel,
    /// There is one more level.
    DeeperLevel,
    /// The last level that the filter spells with letters has them in the other case.
    OtherCase,
    /// A slash comes first.
    LeadingSlash,
    /// A slash comes last.
    TrailingSlash,
    /// The name starts with `$`.
    LeadingDollar,
    /// A later level starts with `$`.
    NestedDollar,
}

impl fmt::Display for Boundary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Typical => "typical",
            Self::Parent => "parent",
            Self::EmptyLevel => "empty level",
            Self::DeeperLevel => "deeper level",
            Self::OtherCase => "other case",
            Self::LeadingSlash => "leading slash",
            Self::TrailingSlash => "trailing slash",
            Self::LeadingDollar => "leading $",
            Self::NestedDollar => "nested $",
        })
    }
}

/// A typical topic of `filter`, and then its neighbours on either side of the filter's edges.
///
/// Each is a valid name and comes once, so some kinds may be absent: `+` has no parent.
pub fn boundary_topics(filter: &TopicFilter) -> Vec<(Boundary, TopicNameBuf)> {
    let spelled: Vec<&str> = filter.levels().collect();
    let is_wildcard = |index: &usize| matches!(spelled[*index], "+" | "#");
    let typical = typical_topic(filter).to_string();
    let with = |index: usize, change: &dyn Fn(&str) -> String| {
        let mut levels: Vec<String> = typical.split('/').map(String::from).collect();
        levels[index] = change(&levels[index]);
        levels.join("/")
    };

    let empty_level = match (0..spelled.len()).find(is_wildcard) {
        Some(index) => with(index, &|_| String::new()),
        None => typical.replacen('/', "//", 1),
    };
    let other_case = (spelled.iter().rposition(|&level| in_other_case(level) != level))
        .map(|index| with(index, &in_other_case));
    let leading_dollar = match spelled[0] {
        "+" | "#" => Some(with(0, &|_| "$SYS".to_owned())),
        _ => (!filter.starts_with_dollar()).then(|| format!("${typical}")),
    };
    let nested_dollar = match (1..spelled.len()).find(is_wildcard).unwrap_or(spelled.len() - 1) {
        0 => format!("{typical}/$x"),
        index => with(index, &|level| format!("${level}")),
    };
    let candidates = [
        (Boundary::Typical, Some(typical.clone())),
        (Boundary::Parent, typical.rsplit_once('/').map(|(parent, _)| parent.to_owned())),
        (Boundary::EmptyLevel, Some(empty_level)),
        (Boundary::DeeperLevel, Some(format!("{typical}/x"))),
        (Boundary::OtherCase, other_case),
        (Boundary::LeadingSlash, Some(format!("/{typical}"))),
        (Boundary::TrailingSlash, Some(format!("{typical}/"))),
        (Boundary::LeadingDollar, leading_dollar),
        (Boundary::NestedDollar, Some(nested_dollar)),
    ];

    let mut topics: Vec<(Boundary, TopicNameBuf)> = Vec::new();
    for (boundary, text) in candidates {
        if let Some(topic) = text.as_deref().and_then(crate::name::parse)
            && topics.iter().all(|(_, known)| *known != topic)
        {
            topics.push((boundary, topic));
        }
    }
    topics
}

/// A name that `filter` matches.
pub(crate) fn typical_topic(filter: &TopicFilter) -> TopicNameBuf {
    crate::name::parse(&filter.as_str().replace(['+', '#'], "x"))
        .expect("it is as long as the filter")
}

fn in_other_case(level: &str) -> String {
    Some(level.to_uppercase())
        .filter(|upper| upper != level)
        .unwrap_or_else(|| level.to_lowercase())
}
