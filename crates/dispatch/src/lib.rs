//! Routes MQTT messages to the inboxes of the sessions that subscribe to them.
//!
//! The router has no thread, socket or runtime of its own. Publishing is synchronous, never waits
//! for a subscriber, and works from any thread. Embedders add the `topicroute` crate, which
//! re-exports this one and has the guide.

// A thread takes locks in this order, and skips any that it does not need: a stripe of client ids,
// a session's subscriptions, a retained topic's turn, the backlog's upkeep, the directory of
// groups, one group, one inbox. The lock on what has been reported, the list of interest feeds and
// the free slots are each held across locks that lead to no others. Any other is held alone.

#![forbid(unsafe_code)]

mod alias;
mod backlog;
mod backpressure;
mod blocking;
mod builder;
mod clock;
mod counters;
mod delivery;
mod effects;
mod entry;
mod envelope;
mod error;
mod group;
mod inbox;
mod inspect;
mod interest;
mod keys;
mod message;
mod metrics;
mod options;
mod persist;
mod policy;
mod publish;
#[cfg(all(test, topicroute_loom))]
mod races;
mod retained;
mod route;
mod router;
mod session;
mod stats;
mod subscription;
mod sync;
mod unmatched;

pub use alias::{Alias, AliasError, InboundAliases, OutboundAliases};
pub use backpressure::Backpressure;
pub use builder::RouterBuilder;
pub use bytes::Bytes;
pub use clock::Clock;
pub use delivery::{Delivery, Receipt};
pub use error::{
    HandBackError, HandBackErrorKind, OpenError, PublishError, SessionEnded, SubscribeError,
};
pub use group::{Pick, Strategy};
pub use inspect::MatchingSubscription;
pub use interest::{FeedEnded, Interest, InterestFeed};
pub use keys::SessionKey;
pub use message::{Audience, Message, MessageParts, Payload, QoS};
pub use metrics::HISTOGRAM_BUCKETS;
pub use options::{Overflow, SessionOptions};
pub use persist::{SavedCopy, SavedMessage, SavedReplay, SavedSession};
pub use policy::{DeliveryRequest, DollarPolicy, PublishRequest, SubscribeRequest};
pub use publish::{Published, Publisher, Recipient};
pub use router::Router;
pub use session::{Detached, Session, Subscribed, Unsubscribed};
pub use stats::{DropReason, RouterStats};
pub use subscription::{RetainHandling, SubscriptionId, SubscriptionOptions};
pub use unmatched::UnmatchedTopic;
