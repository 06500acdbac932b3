//! The routing core of an MQTT broker: which subscribers get this message, and getting it to them.
//!
//! Sockets, packet ids, QoS handshakes, authentication and timers stay with the broker.
//!
//! ```
//! use topicroute::{Message, Router, SessionOptions, SubscriptionOptions};
//! use topicroute::{SubscriptionFilter, TopicName};
//!
//! let router = Router::new();
//! let mut session = router.open("dashboard", SessionOptions::new())?;
//! session.subscribe(SubscriptionFilter::new("plant/+/temperature")?, SubscriptionOptions::new())?;
//!
//! let topic = TopicName::new("plant/boiler/temperature")?;
//! assert_eq!(router.publish(Message::new(topic, "81.5"))?.reached, 1);
//!
//! let delivery = session.try_recv()?.expect("one copy is waiting");
//! assert_eq!(*delivery.payload(), "81.5");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # In a broker
//!
//! | When | Do |
//! |---|---|
//! | At start | Build one [`Router`], and give each worker thread a [`Publisher`] |
//! | CONNECT | [`Router::open`], and let the connection's task await [`Session::recv_batch`] |
//! | SUBSCRIBE | Check the bytes as a [`SubscriptionFilter`], then [`Session::subscribe`] |
//! | PUBLISH | Check the bytes as a [`TopicName`], then [`Publisher::publish`] |
//! | Disconnect | Drop the [`Session`] |
//! | Each second | [`Router::maintain`], which also updates the [`metrics`] |
//!
//! A broker that keeps its own sessions and queues can use the [`trie`] alone.
//!
//! # What is promised
//!
//! - A publish that starts after `subscribe` returns is routed to that session. One that starts
//!   after `unsubscribe` returns is not.
//! - A session's plain (not `$share`) subscriptions yield one copy of a message, however they
//!   overlap or change meanwhile.
//! - One thread's messages on one topic at one QoS reach a plain subscriber in order.
//! - Publishing never waits for a subscriber. By default a copy that finds the inbox full is
//!   dropped, and every dropped copy is counted with its [`DropReason`].

#![forbid(unsafe_code)]

pub use topicroute_dispatch::*;
pub use topicroute_topic::*;
#[doc(inline)]
pub use topicroute_trie as trie;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
