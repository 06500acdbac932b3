//! The node's talk with NATS, as tasks on one thread.
//!
//! | Subject, after the prefix | Stream | Carries |
//! |---|---|---|
//! | `d.NODE` | `PREFIX_directory` | Each node's heartbeats and interest, which all nodes read |
//! | `s.NODE` | `PREFIX_node_NODE` | Messages at QoS 1 and 2 for one node, and what is said to it of clients |
//! | `c.NODE` | | Its messages at QoS 0 |
//! | `n.NODE` | | Answers to it: progress, and that its records have been read |
//! | `k.c.ID`, `k.w.NODE.EPOCH.TOKEN` | `PREFIX_clients` | Claims to client ids, and wills |
//!
//! There are two connections, so that no backlog of messages delays a heartbeat or a claim. Whatever a
//! node stores, it stores again until it is acknowledged, and readers drop repeats by their stamps.

pub(crate) mod announce;
pub(crate) mod bucket;
pub(crate) mod connection;
pub(crate) mod consumer;
pub(crate) mod directory;
pub(crate) mod inbox;
pub(crate) mod interest;
pub(crate) mod jetstream;
pub(crate) mod peers;
pub(crate) mod receive;
pub(crate) mod send;
pub(crate) mod state;
pub(crate) mod streams;
pub(crate) mod sync;
pub(crate) mod upkeep;
