//! A reference MQTT broker. All routing is left to the public API of `topicroute`.
//!
//! It is a command, and promises no API. `server` has the sockets and the timers. Everything else is
//! given bytes and the time: a `connection` speaks the protocol, and `broker` is what they share.

#![forbid(unsafe_code)]

mod args;
mod broker;
mod clients;
mod connection;
mod content;
mod handshakes;
mod nats;
#[doc(hidden)]
pub mod offline;
mod output;
mod server;
mod status;

use std::process::ExitCode;

use clap::Parser;

#[doc(hidden)]
pub fn main() -> ExitCode {
    match server::run(args::Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
