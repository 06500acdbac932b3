//! One session's bounded queue, and which connection may read it. Later sessions reuse its slot.
//!
//! A copy waits in the queue. Once received it is gone, unless it is held until settled.

mod admit;
mod deque;
mod drain;
mod held;
mod kept;
mod lane;
mod lasting;
mod pace;
mod pressure;
mod queue;
mod ready_list;
mod replay_list;
mod replays;
mod ring;
mod shed;
mod state;
mod summary;
mod superseded;
mod transfer;
mod upkeep;
mod withdraw;
mod worker;

pub(crate) use ready_list::{Ready, ReadyList};
pub(crate) use replay_list::{Replay, ReplayStep};
pub(crate) use shed::ShedTier;
pub(crate) use state::{AttachState, Inbox};
pub use summary::SessionSummary;
pub(crate) use transfer::{Contents, Leftovers};
