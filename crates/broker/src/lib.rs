//! A reference MQTT broker. All routing is left to the public API of `topicroute`.
//!
//! It is a command, and promises no API. `server` has the sockets and the timers. Everything else is
//! given a transport and the time: a `connection` speaks the protocol, and `broker` is what they share.

#![forbid(unsafe_code)]
// These macros panic on a closed stream.
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod access;
mod admin;
mod allowed_origin;
mod args;
mod broker;
mod buffers;
mod clients;
mod connection;
mod content;
mod expiry;
mod handshakes;
mod input;
mod listeners;
mod log;
mod metrics;
mod moves;
mod nats;
pub mod offline;
mod open_files;
mod output;
mod policy;
mod prefetch;
mod records;
mod recovery;
mod server;
mod status;
#[cfg(test)]
mod tests;
mod topics;
mod transport;
mod wills;
mod workers;

use std::process::ExitCode;

use clap::Parser;

/// Runs `topicroute-broker` with this process's arguments.
pub fn main() -> ExitCode {
    server::run(args::Args::parse())
}
