//! The ways in which a topic misses a filter, and the words for each.

use serde::Serialize;
use topicroute_cli::text::counted;

/// How a topic comes to miss a filter. The order is of likelihood, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Slip {
    /// A level differs in case.
    Case,
    /// A level starts or ends with white space, in the topic or in the filter.
    Space,
    /// The topic or the filter has a slash too many.
    Slash,
    /// A level is an edit or two away.
    Misspelling,
    /// The topic starts with `$`, and the filter with a wildcard.
    Dollar,
    /// The topic has levels that the filter lacks.
    ExtraLevel,
    /// The topic lacks levels that the filter has.
    MissingLevel,
    /// A level is another one altogether.
    OtherLevel,
}

/// A slip in full. A number is the index of one of the topic's levels, or else how many levels
/// are too many or too few.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mistake<'a> {
    InPlaceOf(usize, Slip, &'a str),
    Extra(usize),
    Missing(usize, &'a str),
    EmptyInTopic(usize),
    EmptyInFilter,
    Dollar,
    TooMany(usize),
    TooFew(usize),
    RestDiffers(usize),
}

impl Mistake<'_> {
    pub(super) fn slip(&self) -> Slip {
        match *self {
            Self::InPlaceOf(_, slip, _) => slip,
            Self::Extra(_) | Self::TooMany(_) => Slip::ExtraLevel,
            Self::Missing(..) | Self::TooFew(_) => Slip::MissingLevel,
            Self::EmptyInTopic(_) | Self::EmptyInFilter => Slip::Slash,
            Self::Dollar => Slip::Dollar,
            Self::RestDiffers(_) => Slip::OtherLevel,
        }
    }

    pub(super) fn describe(&self, levels: &[&str]) -> String {
        let level = |index: usize| format!("level {}, {:?},", index + 1, levels[index]);
        match *self {
            Self::InPlaceOf(index, slip, other) => {
                let relation = match slip {
                    Slip::Case => "differs in case from",
                    Slip::Space => "differs by a stray space from",
                    Slip::Misspelling => "may be a misspelling of",
                    _ => "is not",
                };
                format!("{} {relation} {other:?}", level(index))
            }
            Self::Extra(index) => format!("{} is one too many", level(index)),
            Self::Missing(index, other) => {
                format!("the topic lacks {other:?} as level {}", index + 1)
            }
            Self::EmptyInTopic(0) => "the topic has a leading slash".to_owned(),
            Self::EmptyInTopic(index) if index + 1 == levels.len() => {
                "the topic has a trailing slash".to_owned()
            }
            Self::EmptyInTopic(index) => format!("a doubled slash makes level {} empty", index + 1),
            Self::EmptyInFilter => "the filter has a slash that the topic lacks".to_owned(),
            Self::Dollar => "a leading wildcard skips '$' names".to_owned(),
            Self::TooMany(count) => format!("the topic has {} too many", counted(count, "level")),
            Self::TooFew(count) => format!("the topic has {} too few", counted(count, "level")),
            Self::RestDiffers(index) => format!("they differ after level {index}"),
        }
    }
}
