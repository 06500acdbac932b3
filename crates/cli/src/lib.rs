//! What topicroute's commands share. Its API may change with any release: depend on `topicroute`
//! instead.

#![forbid(unsafe_code)]
// These macros panic on a closed stream.
#![deny(clippy::print_stderr, clippy::print_stdout)]

pub mod acl;
#[cfg(feature = "capture")]
pub mod capture;
pub mod document;
#[cfg(feature = "exporter")]
pub mod exporter;
#[cfg(feature = "http")]
pub mod http;
pub mod list;
pub mod output;
pub mod progress;
#[cfg(feature = "signals")]
pub mod signals;
pub mod text;
