//! The store of retained messages.

mod index;
mod key;
mod postings;
mod store;
#[cfg(all(test, not(topicroute_loom)))]
mod tests;
mod turns;

pub(crate) use store::{Retained, Stored, Usage, is_lasting};
pub(crate) use turns::TopicTurn;
