//! What an index by shape finds hardest: thousands of shapes, a shape that comes and goes, a million
//! values on one filter, and long churn. Each ratio is a rate, so more is better.

#![forbid(unsafe_code)]

mod changes;
mod shapes;

use clap::Parser;
use topicroute_benches::ratios::Ratios;

#[derive(Parser)]
struct Args {
    /// Interleaved runs behind each figure
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let (rounds, mut ratios) = (Args::parse().rounds, Ratios::default());
    shapes::measure(rounds, &mut ratios);
    changes::passing_shape(rounds, &mut ratios);
    changes::crowd(rounds, &mut ratios);
    changes::long_churn(rounds, &mut ratios);
    print!("{ratios}");
}
