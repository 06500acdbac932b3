//! Values that the other layers pass around.

pub(crate) mod backpressure;
pub(crate) mod claim;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod metrics;
pub(crate) mod settings;
pub(crate) mod signal;
pub(crate) mod stats;
