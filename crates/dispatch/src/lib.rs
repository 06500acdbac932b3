//! Routes MQTT messages to the inboxes of the sessions that subscribe to them.
//!
//! The router has no thread, socket or runtime of its own. Publishing is synchronous, never waits
//! for a subscriber, and works from any thread. Embedders add the `topicroute` crate, which
//! re-exports this one and has the guide.

#![forbid(unsafe_code)]

mod clock;
mod counters;
mod error;
mod inbox;
mod message;
pub mod metrics;
mod options;
mod publish;
mod registry;
mod route;
mod router;
mod session;

pub use clock::Clock;
pub use counters::{DropReason, RouterStats};
pub use error::{OpenError, PublishError, SessionEnded, SubscribeError};
pub use message::{Delivery, Message, Payload, QoS};
pub use options::{SessionOptions, SubscriptionId, SubscriptionOptions};
pub use publish::{Published, Publisher};
pub use router::{Router, RouterBuilder};
pub use session::{Session, Subscribed, Unsubscribed};
