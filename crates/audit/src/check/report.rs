//! What checking a contract found.

use std::fmt;

use serde::Serialize;
use topicroute_cli::text::counted;

/// How many notes of one kind the text shows.
const NOTES_SHOWN: usize = 10;

/// The result of [`Contract::check`](crate::Contract::check). It serialises as the command's JSON
/// report, and displays as its text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    pub(crate) version: u32,
    pub(crate) passed: bool,
    /// How many filters the contract lists, invalid ones included.
    pub filters: usize,
    /// How many topics and families must be covered.
    pub must_cover: usize,
    /// How many must not be.
    pub must_not_cover: usize,
    /// How many users it makes promises for.
    pub users: usize,
    /// What breaks the contract, in the order of its lines.
    pub failures: Vec<Finding>,
    /// What is worth knowing, and breaks nothing.
    pub notes: Vec<Finding>,
}

/// A failure or a note.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was found.
    pub kind: FindingKind,
    /// The subject's line in the contract, from 1.
    pub line: usize,
    /// The filter, topic or family that this is about.
    pub subject: String,
    /// A topic name that shows it. An invalid or redundant filter has none.
    pub witness: Option<String>,
    /// The other filters involved: the one that leaks or overlaps, those that make the subject
    /// redundant, the nearest to a gap, or an ACL file's rule.
    pub filters: Vec<String>,
    /// A sentence for people, safe to print. Its wording may change.
    pub message: String,
    /// For a gap or leak in an ACL file, the user's name, which is empty for the nameless.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// A client id with which that user meets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
}

impl Finding {
    pub(super) fn new(
        kind: FindingKind,
        line: usize,
        subject: impl ToString,
        message: String,
    ) -> Self {
        let subject = subject.to_string();
        Self {
            kind,
            line,
            subject,
            witness: None,
            filters: Vec::new(),
            message,
            user: None,
            client_id: None,
        }
    }

    pub(super) fn shown_by(self, witness: impl ToString) -> Self {
        Self { witness: Some(witness.to_string()), ..self }
    }

    pub(super) fn involving(self, filters: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { filters: filters.into_iter().map(|filter| filter.to_string()).collect(), ..self }
    }
}

/// What a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// A failure: a broker must refuse this subscription.
    InvalidFilter,
    /// A failure: a topic that must be covered, or allowed, is not.
    Gap,
    /// A failure: a topic that must not be covered, or allowed, is.
    Leak,
    /// A note: other filters deliver all that this one does, with options at least as strong.
    /// Or a later line has the same filter with other options, and so replaces it.
    Redundant,
    /// A note: a shared group gets its own copy of what another subscription gets too.
    OverlappingGroup,
    /// A note: a `+` also takes an empty level.
    EmptyIdentifier,
    /// A note: a filter that seems to match everything misses `$SYS`.
    SysInvisible,
    /// A failure: an entry has a character that is easy to miss, and is not listed as `intended`.
    HiddenCharacter,
    /// A failure: the contract has a user, and no ACL file was given.
    Unproved,
}

impl fmt::Display for FindingKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::InvalidFilter => "invalid filter",
            Self::Gap => "gap",
            Self::Leak => "leak",
            Self::Redundant => "redundant",
            Self::OverlappingGroup => "overlapping group",
            Self::EmptyIdentifier => "empty identifier",
            Self::SysInvisible => "$SYS invisible",
            Self::HiddenCharacter => "hidden character",
            Self::Unproved => "unproved",
        })
    }
}

impl CheckReport {
    /// Whether the filters keep the contract.
    pub fn passed(&self) -> bool {
        self.passed
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for notes in self.notes.chunk_by(|one, next| one.kind == next.kind) {
            for Finding { kind, line, message, .. } in notes.iter().take(NOTES_SHOWN) {
                writeln!(out, "note  line {line}: {kind}: {message}")?;
            }
            if let Some(Finding { kind, .. }) = notes.get(NOTES_SHOWN) {
                writeln!(
                    out,
                    "note  {kind}: {} more, which --json lists",
                    notes.len() - NOTES_SHOWN
                )?;
            }
        }
        for Finding { kind, line, message, .. } in &self.failures {
            writeln!(out, "FAIL  line {line}: {kind}: {message}")?;
        }
        let (filters, users) = (counted(self.filters, "filter"), counted(self.users, "user"));
        let filters = format!(
            "{filters}, {} to cover, {} not to cover",
            self.must_cover, self.must_not_cover
        );
        let subject = match (self.filters + self.must_cover + self.must_not_cover, self.users) {
            (_, 0) => filters,
            (0, _) => users,
            _ => format!("{filters}, {users}"),
        };
        writeln!(
            out,
            "The contract {}: {subject}; {}, {}.",
            if self.failures.is_empty() { "holds" } else { "is broken" },
            counted(self.failures.len(), "failure"),
            counted(self.notes.len(), "note"),
        )
    }
}
