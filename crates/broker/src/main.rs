//! A reference MQTT broker. All routing is left to the public API of `topicroute`.
//!
//! [`server`] has the sockets and the timers. Everything else is given bytes and the time:
//! a [`connection`] speaks the protocol, and the [`broker`] is what connections share.

#![forbid(unsafe_code)]

mod args;
mod broker;
mod clients;
mod connection;
mod content;
mod handshakes;
mod nats;
mod output;
mod server;
mod status;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match server::run(args::Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
