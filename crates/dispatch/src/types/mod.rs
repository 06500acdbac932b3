//! Values that the other layers pass around. None of them knows a router.

pub(crate) mod alias;
pub(crate) mod any_router;
pub(crate) mod backpressure;
pub(crate) mod blocking;
pub(crate) mod clock;
pub(crate) mod cursor;
pub(crate) mod delivery;
pub(crate) mod entry;
pub(crate) mod envelope;
pub(crate) mod error;
pub(crate) mod heap;
pub(crate) mod hooks;
pub(crate) mod keys;
pub(crate) mod message;
pub(crate) mod options;
pub(crate) mod policy;
pub(crate) mod published;
pub(crate) mod restored;
pub(crate) mod room;
pub(crate) mod route;
pub(crate) mod saved;
pub(crate) mod signal;
pub(crate) mod stats;
pub(crate) mod strategy;
pub(crate) mod subscription;
pub(crate) mod sync;
