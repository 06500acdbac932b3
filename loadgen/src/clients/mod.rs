//! A fleet in which each client has a task and a connection, to any broker or to a router in this process.
//!
//! The [`pacer`] puts messages in the clients' [`mailbox`]es. Each [`client`] sends them over its
//! [`link`], and tells the tracker what it sends and gets.

mod client;
mod crowd;
mod cues;
mod exchange;
mod housekeeping;
mod link;
mod mailbox;
mod pacer;
mod rig;
mod router_link;
mod shared;
mod target;
mod turns;
mod window;

pub(crate) use self::link::Place;
pub(crate) use self::rig::Clients;
pub(crate) use self::target::{Broker, BrokerArgs, fit, fit_replay};
