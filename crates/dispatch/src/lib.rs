//! Routes MQTT messages to the inboxes of the sessions that subscribe to them.
//!
//! The router has no thread, socket or runtime of its own. Publishing is synchronous, never waits
//! for a subscriber, and works from any thread. Embedders add the `topicroute` crate, which
//! re-exports this one and has the guide.

// The layers, from the bottom. Each imports only from the rows above its own, and no two files
// import each other, however indirectly. `ops` has the lock order.
//
//   types
//   journal
//   effects
//   inbox, retained, group
//   sessions, budget
//   subscriptions
//   ops
//   handles

#![forbid(unsafe_code)]

mod budget;
mod effects;
mod group;
mod handles;
mod inbox;
mod journal;
mod ops;
#[cfg(all(test, topicroute_loom))]
mod races;
mod retained;
mod sessions;
mod subscriptions;
mod types;

pub use budget::Reservation;
pub use bytes::Bytes;
pub use effects::metrics::HISTOGRAM_BUCKETS;
pub use effects::unmatched::UnmatchedTopic;
pub use group::{GroupSummary, UnservedGroup};
pub use handles::builder::RouterBuilder;
pub use handles::journal::{Commit, Journal};
pub use handles::list_sessions::{SessionOrder, SessionQuery};
pub use handles::list_subscriptions::{MatchingSubscription, SubscriptionQuery};
pub use handles::publisher::Publisher;
pub use handles::router::Router;
pub use handles::session::Session;
pub use handles::split::PublishHalf;
pub use handles::tap::Tap;
pub use handles::worker::Worker;
pub use inbox::SessionSummary;
pub use sessions::Takeovers;
pub use subscriptions::{FeedEnded, Interest, InterestFeed};
pub use types::alias::{Alias, AliasError, InboundAliases, OutboundAliases};
pub use types::backpressure::{Backpressure, OverBudget};
pub use types::chosen::Chosen;
pub use types::clock::Clock;
pub use types::confirmation::{Confirmation, Promise, Unconfirmed};
pub use types::delivery::{Delivery, Receipt};
pub use types::dropped::DroppedCopy;
pub use types::error::{
    DisconnectReason, HandBackError, HandBackErrorKind, OpenError, PublishError, SessionEnded,
    SubscribeError,
};
pub use types::identity::Identity;
pub use types::keys::{Detached, SessionKey};
pub use types::message::{Audience, Message, MessageParts, Payload, QoS};
pub use types::options::{Overflow, SessionOptions};
pub use types::page::{Page, PageToken};
pub use types::policy::{DeliveryRequest, DollarPolicy, PublishRequest, Revoked, SubscribeRequest};
pub use types::portable::Portable;
pub use types::published::{Published, Recipient};
pub use types::recovered::{Recovered, RecoveryError};
pub use types::saved::{SavedCopy, SavedMessage, SavedReplay, SavedSession};
pub use types::stats::{DropReason, RouterStats};
pub use types::strategy::{CustomStrategy, Pick, Strategy};
pub use types::subscription::{
    RetainHandling, Subscribed, SubscriptionId, SubscriptionOptions, Unsubscribed,
};
pub use types::survey::WorstQueues;
