//! `fleet` at 100 thousand, 1 million and 10 million subscriptions: the time of a match beside that
//! of a cache miss, and the pauses while tables grow.

#![forbid(unsafe_code)]

mod matching;
mod pauses;

use clap::Parser;
use topicroute_loadgen::{Scenario, Workload};

#[derive(Parser)]
struct Args {
    /// Interleaved runs behind each time of a match
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Loads behind each pause
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    loads: u16,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let args = Args::parse();
    let workloads = [0.1, 1.0, 10.0].map(|scale| Workload::generate(Scenario::Fleet, scale, 1));
    matching::measure(&workloads, args.rounds);
    pauses::measure(&workloads, args.loads);
}
