//! Shows what a set of MQTT topic filters really covers, on topicroute's own matcher.
//!
//! | Question | Ask |
//! |---|---|
//! | Do these filters cover every topic of a family, or any? | [`Coverage`] |
//! | Do they, or an ACL file, keep a written promise? | [`Contract`] |
//! | Which topics test a filter's edges? | [`boundary_topics`] |
//! | Which real topics reach nobody, and why? | [`Traffic`] |
//!
//! ```
//! use topicroute::TopicFilter;
//! use topicroute_audit::Coverage;
//!
//! let deployed = Coverage::new([TopicFilter::new("plant/+/#")?]);
//! let gap = deployed.gap(TopicFilter::new("plant/#")?)?;
//! assert_eq!(gap.unwrap().as_str(), "plant");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Names and filters are held to the protocol's limits, and not to the router's lower defaults,
//! since any broker may be audited. Reports show a user's text as `{:?}` does: whole, in quotes, and
//! with whatever is invisible or could drive a terminal spelled out.
//!
//! The default feature `command` is only for the command.

#![forbid(unsafe_code)]
// These macros panic on a closed stream.
#![deny(clippy::print_stderr, clippy::print_stdout)]
// What only the command uses is checked with the command.
#![cfg_attr(not(feature = "command"), allow(dead_code))]

mod boundary;
mod check;
#[cfg(feature = "command")]
mod command;
mod contract;
mod coverage;
mod name;
mod nearest;
mod sorted;
mod traffic;

pub use boundary::{Boundary, boundary_topics};
pub use check::{CheckReport, Finding, FindingKind};
#[cfg(feature = "command")]
pub use command::main as run_command;
pub use contract::{Contract, ContractError};
pub use coverage::{Coverage, CoverageError};
pub use nearest::Slip;
pub use traffic::{LevelCardinality, Traffic, TrafficReport, Unmatched};
