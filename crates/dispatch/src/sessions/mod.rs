//! Which sessions exist, what each has besides its inbox, and the lists that upkeep works from.

mod ended;
mod filters;
mod lists;
mod record;
mod slot;
mod table;
mod takeovers;
mod timers;

pub(crate) use ended::Ended;
pub(crate) use filters::Filters;
pub(crate) use lists::InboxLists;
pub(crate) use record::{Attachment, Record};
pub(crate) use slot::Slot;
pub(crate) use table::Sessions;
pub(crate) use takeovers::RecentTakeovers;
pub use takeovers::Takeovers;
pub(crate) use timers::Timers;
