//! Joins [routers](topicroute::Router) on several machines through a NATS server with JetStream.
//!
//! Subscribe on each node's router as ever, and publish through its [`Cluster`].
//!
//! ```no_run
//! use topicroute::{Message, Router, SessionOptions, SubscriptionOptions};
//! use topicroute::{SubscriptionFilter, TopicName};
//! use topicroute_cluster::ClusterBuilder;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let router: Router = Router::new();
//! let cluster = ClusterBuilder::new("nats://127.0.0.1:4222").join(&router).await?;
//!
//! let session = router.open("dashboard", SessionOptions::new())?;
//! session.subscribe(SubscriptionFilter::new("plant/#")?, SubscriptionOptions::new())?;
//! cluster.round_trip().await?; // Now send SUBACK.
//!
//! let message = Message::new(TopicName::new("plant/boiler")?, "81.5".into());
//! cluster.publish(message)?.confirmation.await?; // Now send PUBACK.
//! # Ok(())
//! # }
//! ```
//!
//! # What holds
//!
//! - While links are up, a subscriber gets one copy, in its publisher's order for each topic.
//! - A shared group gets one copy in the whole cluster, and never two.
//! - Retained messages converge on every node.
//! - **When a server or a link fails, delivery between nodes is at most once, at any QoS.**
//! - Sessions, client ids and `$SYS` belong to one node.
//!
//! A node has a thread of its own, so these futures work on any runtime. Messages from other nodes
//! are routed on that thread. They are not shown to the publish hook, which their own node has asked.

#![forbid(unsafe_code)]

mod builder;
mod cluster;
mod confirmation;
mod error;
mod event;
mod frame;
mod groups;
mod link;
mod metrics;
mod outbox;
mod plan;
mod publish;
mod retained;
mod stats;
mod subject;

pub use builder::ClusterBuilder;
pub use cluster::Cluster;
pub use confirmation::LinkBackpressure;
pub use error::{ForwardError, JoinError};
pub use event::Event;
pub use publish::{ClusterPublisher, Forwarded};
pub use stats::{ClusterStats, Loss, Surplus};
pub use topicroute::{Confirmation, Portable, Unconfirmed as LinkLost};
