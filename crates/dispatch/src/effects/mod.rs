//! Plain buffers of counts, wakers and garbage, which the layers above fill under their locks.

pub(crate) mod buffer;
pub(crate) mod counters;
pub(crate) mod metrics;
mod thread_number;
pub(crate) mod unmatched;
