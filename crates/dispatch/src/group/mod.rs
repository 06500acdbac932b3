//! Shared groups. The trie has one route for each, however many members it has.
//!
//! A group only proposes members. It knows no inbox, and runs none of the embedder's code.

mod directory;
mod members;
mod search;
mod state;
mod vacated;

pub(crate) use directory::{Groups, Joined};
pub(crate) use search::{Answers, Question, Search, Tried};
pub use state::GroupSummary;
pub use vacated::UnservedGroup;
