//! The one memory budget: what counts against it, and who waits for it.

mod default;
mod ledger;
mod relief;
mod reservation;

pub(crate) use default::default_budget;
pub(crate) use ledger::{Budget, Pool, QueueUsage};
pub use reservation::Reservation;
