//! Joins [routers](topicroute::Router) on several machines into one broker, through NATS with JetStream.
//!
//! Claim each client's id before opening its session, subscribe on the router as ever, and publish
//! through the [`Cluster`].
//!
//! ```no_run
//! use topicroute::{Message, QoS, Router, SessionOptions, SubscriptionOptions};
//! use topicroute::{SubscriptionFilter, TopicName};
//! use topicroute_cluster::{Claimant, ClusterBuilder};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let router: Router = Router::new();
//! let cluster = ClusterBuilder::new("nats://127.0.0.1:4222").join(&router).await?;
//!
//! // Any other node closes its connection with this id, and sends its session here.
//! let claim = cluster.claim(Claimant::resuming("dashboard")).await?;
//! let session = router.resume("dashboard", SessionOptions::new())?; // Now send CONNACK.
//!
//! session.subscribe(SubscriptionFilter::new("plant/#")?, SubscriptionOptions::new())?;
//! cluster.subscribed().await?; // Now send SUBACK.
//!
//! let message = Message::new(TopicName::new("plant/boiler")?, "81.5".into());
//! cluster.publish(message.qos(QoS::AtLeastOnce))?.confirmation.await?; // Now send PUBACK.
//!
//! drop((session, claim));
//! cluster.leave().await; // The session goes to another node.
//! # Ok(())
//! # }
//! ```
//!
//! # What holds
//!
//! - A confirmed message at QoS 1 or 2 reaches every confirmed subscription once and in order, though
//!   servers, links and nodes fail, for the [retention](ClusterBuilder::retention).
//! - A message at QoS 0 arrives at most once, and what is dropped is counted.
//! - A shared group gets one copy in the whole cluster, for an attached member if it has one.
//! - A [claimed](Cluster::claim) client id is served by one node, and its session follows it.
//! - Retained messages converge on every node. `$SYS` is each node's own.
//!
//! A node has a thread of its own, so these futures work on any runtime. Messages from other nodes
//! are routed on that thread. They are not shown to the publish hook, which their own node has asked.

// The layers, from the bottom. Each imports only from those before it.
//
//   types    public values
//   wire     bytes between nodes, and in the journal
//   plan     which patterns stand for a node's filters
//   node     what the publishers' threads share with the node's own
//   link     that thread's talk with NATS
//   clients  client ids, wills and moving sessions, on that thread too
//   handles  the public types, and starting and stopping

#![forbid(unsafe_code)]

mod clients;
mod handles;
mod link;
mod node;
mod plan;
mod types;
mod wire;

pub use handles::builder::ClusterBuilder;
pub use handles::claim::{Claim, PendingClaim};
pub use handles::cluster::{Cluster, ClusterPublisher};
pub use node::publish::Forwarded;
pub use topicroute::{Confirmation, Portable, Unconfirmed as LinkLost};
pub use types::backpressure::LinkBackpressure;
pub use types::claim::{Claimant, SessionHost, Standing};
pub use types::error::{ClaimError, ForwardError, JoinError};
pub use types::event::Event;
pub use types::stats::{ClusterStats, Loss, PeerStats, Surplus};
pub use wire::records::is_cluster_record;
