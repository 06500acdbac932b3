//! The public types. Each call is one [operation](crate::ops::operation), whose effects run after
//! every lock is free.

pub(crate) mod builder;
pub(crate) mod inspect;
pub(crate) mod journal;
pub(crate) mod list_sessions;
pub(crate) mod list_subscriptions;
mod persist;
pub(crate) mod publisher;
mod receive;
mod rights;
pub(crate) mod router;
mod send;
pub(crate) mod session;
pub(crate) mod split;
pub(crate) mod tap;
mod upkeep;
pub(crate) mod worker;
