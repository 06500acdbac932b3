//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, Subcommand};
use topicroute_cli::capture::FormatArgs;

use crate::clients::BrokerArgs;
use crate::report::Tolerances;
use crate::run::Thresholds;
use crate::scenario::Scenario;
use crate::values::{LARGEST_PAYLOAD, LONGEST_TIME, PROBE_SIZE, positive};

/// Drives messages through the topicroute router, or any broker, and reports how it went.
///
/// With no arguments, this is `run fleet --publishes 5000000`. The exit status is 0 on success, 1 if
/// a check failed or a threshold was missed, and 2 for bad usage or input.
#[derive(Parser)]
#[command(name = "topicroute-loadgen", version)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

impl Args {
    pub(super) fn into_command(self) -> Command {
        // A count rather than a time, so that a slow machine reaches every topic too.
        let default = ["run", "fleet", "--publishes", "5000000"];
        self.command.unwrap_or_else(|| Command::Run(Run::parse_from(default)))
    }
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run a scenario for a while
    Run(Run),
    /// Find the highest rate at which a scenario keeps p99 within a bound
    #[command(mut_arg("max_p99", |arg| arg.required(true).help("The bound, such as 500us or 2ms")))]
    Sweep(Sweep),
    /// Publish each topic of a file once, to the subscriptions of another
    Replay(Replay),
    /// Describe the built-in scenarios
    List,
    /// Print a built-in scenario's file, to start your own from
    Show {
        /// Its name
        scenario: Scenario,
    },
    /// Print a scenario with about the topics, rates and sizes of some captured traffic
    Infer {
        /// The output of mosquitto_sub -F %j or -v, or one topic a line; - is standard input
        capture: PathBuf,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Show the change from one JSON report to another, and exit 1 if the second is worse
    Compare {
        #[arg(value_name = "A.json")]
        before: PathBuf,
        #[arg(value_name = "B.json")]
        after: PathBuf,
        #[command(flatten)]
        tolerances: Tolerances,
        /// Write the comparison as JSON too, or with `-`, to standard output in place of the table
        #[arg(long, value_name = "FILE|-")]
        json: Option<PathBuf>,
    },
}

#[derive(Parser)]
pub(super) struct Run {
    /// How long to measure, such as 500ms or 2m, or `forever` for until Ctrl-C [default: that of the
    /// scenario's stages, or 10s]
    #[arg(long, value_parser = duration_or_forever)]
    pub(super) duration: Option<Duration>,
    /// Stop after this many publishes. There is then no default duration or warm-up
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) publishes: Option<u64>,
    /// Publishes a second, evenly spaced, or `max` for flat out [default: the scenario's, or max]
    #[arg(long, value_name = "N|max", value_parser = rate, allow_negative_numbers = true)]
    pub(super) rate: Option<Rate>,
    #[command(flatten)]
    pub(super) setup: Setup,
}

#[derive(clap::Args)]
pub(super) struct Sweep {
    /// How long to try each rate
    #[arg(long, default_value = "3s", value_parser = duration)]
    pub(super) duration: Duration,
    #[command(flatten)]
    pub(super) setup: Setup,
}

#[derive(clap::Args)]
pub(super) struct Setup {
    /// A name that `list` gives, or a TOML file
    pub(super) scenario: PathBuf,
    /// Multiplies the clients, and the scenario's own rate [default: 1, or with --broker what
    /// 10,000 sockets allow]
    #[arg(long, value_name = "F", value_parser = positive, allow_negative_numbers = true)]
    pub(super) scale: Option<f64>,
    /// The same seed gives the same subscriptions and topics
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(super) seed: u64,
    /// How long to publish before measuring [default: a tenth of the duration, up to 1s; none with stages]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(super) warmup: Option<Duration>,
    /// The QoS of every publish and subscription [default: the scenario's, or 0, or with --broker or devices 1]
    #[arg(long, value_parser = clap::value_parser!(u8).range(0..=2))]
    pub(super) qos: Option<u8>,
    /// Bytes in each payload, of which the accounting takes 16 [default: the scenario's, or 16]
    #[arg(long, value_name = "BYTES", value_parser = RangedU64ValueParser::<usize>::from(PROBE_SIZE as u64..=LARGEST_PAYLOAD))]
    pub(super) payload_size: Option<usize>,
    /// The most topics in one call
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = from_one_to(65_536))]
    pub(super) batch: usize,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(clap::Args)]
pub(super) struct Replay {
    /// Columns of subscriber and filter, as TSV or CSV, or one filter a line
    #[arg(long, value_name = "FILE")]
    pub(super) subscriptions: PathBuf,
    /// One topic name a line, or the output of mosquitto_sub -F %j or -v
    #[arg(long, value_name = "FILE")]
    pub(super) topics: PathBuf,
    #[command(flatten)]
    pub(super) format: FormatArgs,
    /// Stop after the trie: time topic text in, every matching subscriber out. Serves no metrics
    #[arg(long, conflicts_with = "broker")]
    pub(super) match_only: bool,
    /// Publishes a second, evenly spaced [default: flat out]
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "match_only", allow_negative_numbers = true)]
    pub(super) rate: Option<f64>,
    /// The most topics in one call
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = from_one_to(65_536))]
    pub(super) batch: usize,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(clap::Args)]
pub(super) struct Common {
    /// Threads for the clients. A workload in this process has this many that publish, and as many that consume
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = from_one_to(1024))]
    pub(super) threads: usize,
    /// Take copies to be lost once none has come for this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub(super) patience: Duration,
    /// Where to serve Prometheus metrics [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDR")]
    pub(super) metrics_addr: Option<SocketAddr>,
    /// Write the report as JSON too, or with `-`, to standard output in place of the summary
    #[arg(long, value_name = "FILE|-")]
    pub(super) json: Option<PathBuf>,
    /// Write the report as a web page with plots too
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
    /// Start even if the run seems not to fit in the memory available
    #[arg(long)]
    pub(super) no_memory_check: bool,
    #[command(flatten)]
    pub(super) thresholds: Thresholds,
    #[command(flatten)]
    pub(super) target: BrokerArgs,
}

/// Publishes a second, or `None` for flat out.
#[derive(Clone, Copy)]
pub(super) struct Rate(pub(super) Option<f64>);

fn from_one_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn rate(text: &str) -> Result<Rate, &'static str> {
    (text != "max").then(|| positive(text)).transpose().map(Rate)
}

fn duration(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    let is_in_range = !time.is_zero() && time <= LONGEST_TIME;
    is_in_range.then_some(time).ok_or_else(|| "expected a time above 0, up to a year".to_owned())
}

fn duration_or_forever(text: &str) -> Result<Duration, String> {
    if text == "forever" { Ok(Duration::MAX) } else { duration(text) }
}

#[cfg(test)]
mod tests {
    use ahash::AHashSet;

    use super::*;
    use crate::workload::Workload;

    #[test]
    fn the_default_run_has_two_million_different_topics_for_a_million_subscriptions() {
        let Command::Run(run) = Args::parse_from(["topicroute-loadgen"]).into_command() else {
            panic!("the default command is not a run");
        };
        assert_eq!(run.duration, None, "a time limit could end it early");
        let Setup { scenario, scale, seed, .. } = run.setup;
        let scenario = scenario.to_str().unwrap().parse().unwrap();
        let workload = Workload::generate(scenario, scale.unwrap_or(1.0), seed);
        let published = workload.topics().take(run.publishes.unwrap() as usize);
        let different = AHashSet::from_iter(published).len();
        assert!((2_250_000..2_350_000).contains(&different), "{different}");
        assert!(workload.subscriptions().len() >= 1_000_000);
    }
}
