//! What the publishers' threads share with the node's own. None of it talks to NATS.
//!
//! # Lock order
//!
//! The pause, the ledger of retained messages, the view, the outbox, the stash, and the stats. The
//! router is called under the first two, and under the others only for a record in its journal.

pub(crate) mod arrive;
pub(crate) mod forward;
pub(crate) mod lane;
pub(crate) mod lease;
pub(crate) mod ledger;
pub(crate) mod outbox;
pub(crate) mod pause;
pub(crate) mod publish;
pub(crate) mod retained;
pub(crate) mod retained_lock;
pub(crate) mod stash;
pub(crate) mod state;
pub(crate) mod view;
