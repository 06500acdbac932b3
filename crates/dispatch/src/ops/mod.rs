//! What a router does, as functions of its [`Core`](core::Core) and of one operation's effects.
//!
//! # Lock order
//!
//! A thread takes locks in this order, and skips any that it does not need:
//!
//! 1. A stripe of client ids.
//! 2. A session's record. A takeover holds the old session's and then the new one's.
//! 3. A retained topic's turn.
//! 4. The list of active inboxes, or that of awaited ones.
//! 5. The directory of groups.
//! 6. One group.
//! 7. One inbox.
//!
//! Every other lock leads to none of these: those of the trie, the retained store, the feeds, the
//! timers, the budget, the journal, the signals, the workers' lists, and what is kept for operators.
//!
//! None of the embedder's code runs under any lock, its clock aside. A function that may run some
//! says that no lock may be held. The others leave it in their effects, which the caller's
//! [`Operation`](operation::Operation) runs last.

pub(crate) mod admission;
pub(crate) mod batch;
pub(crate) mod core;
mod exempt;
pub(crate) mod export;
mod fan_out;
pub(crate) mod hand_back;
mod lasting;
pub(crate) mod lifecycle;
pub(crate) mod maintain;
pub(crate) mod memory;
mod observe;
mod offer;
pub(crate) mod operation;
pub(crate) mod publish;
pub(crate) mod reauthorize;
pub(crate) mod receive;
pub(crate) mod recipients;
pub(crate) mod recover;
mod replay;
pub(crate) mod restore;
mod retain;
pub(crate) mod sample;
pub(crate) mod select;
pub(crate) mod shut_down;
pub(crate) mod subscribe;
pub(crate) mod waits;
