/// Why some text is not a valid name or filter, and where.
///
/// MQTT 5.0's reason code is 0x90 for a name, and 0x8F for a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} (at byte {offset})")]
pub struct TopicError {
    kind: TopicErrorKind,
    offset: usize,
}

impl TopicError {
    /// The rule that the text breaks.
    pub fn kind(&self) -> TopicErrorKind {
        self.kind
    }

    /// The offset of the fault in bytes, from 0. It is the text's length when something is missing
    /// at the end, and may fall inside a character when the text is too long.
    pub fn offset(&self) -> usize {
        self.offset
    }
}

/// A rule that names or filters must keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopicErrorKind {
    /// The text has no bytes.
    #[error("it is empty")]
    Empty,
    /// The text has more bytes than [`Limits::max_bytes`](crate::Limits::max_bytes).
    #[error("it has {length} bytes, and the limit is {limit}")]
    #[non_exhaustive]
    TooLong {
        /// The text's length in bytes.
        length: usize,
        /// The most bytes allowed.
        limit: usize,
    },
    /// The text has more levels than [`Limits::max_levels`](crate::Limits::max_levels).
    #[error("it has more than the limit of {limit} levels")]
    #[non_exhaustive]
    TooDeep {
        /// The most levels allowed.
        limit: usize,
    },
    /// The bytes are not well-formed UTF-8.
    #[error("it is not valid UTF-8")]
    InvalidUtf8,
    /// The text holds U+0000.
    #[error("it holds the character U+0000")]
    Nul,
    /// The text holds a control character, and the [`Limits`](crate::Limits) refuse those.
    #[error("it holds a control character")]
    ControlCharacter,
    /// A name holds `+` or `#`.
    #[error("a topic name cannot hold '+' or '#'")]
    WildcardInName,
    /// A filter has `+` or `#` beside other text in one level.
    #[error("'+' and '#' must fill a whole level")]
    WildcardNotAlone,
    /// A filter goes on after `#`.
    #[error("'#' must be the last level")]
    HashNotLast,
    /// No name follows `$share/`.
    #[error("the share name in $share/NAME/FILTER is empty")]
    ShareNameEmpty,
    /// The share name holds `+` or `#`.
    #[error("the share name in $share/NAME/FILTER cannot hold '+' or '#'")]
    WildcardInShareName,
    /// No filter follows the share name.
    #[error("the filter in $share/NAME/FILTER is missing")]
    ShareFilterMissing,
}

impl TopicErrorKind {
    pub(crate) fn at(self, offset: usize) -> TopicError {
        TopicError { kind: self, offset }
    }
}
