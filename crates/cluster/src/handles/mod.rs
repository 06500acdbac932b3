//! The public types, and the node's thread behind them.

pub(crate) mod builder;
pub(crate) mod claim;
pub(crate) mod cluster;
mod join;
mod recovered;
mod thread;
