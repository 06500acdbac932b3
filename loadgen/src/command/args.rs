//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, Subcommand};
use topicroute_loadgen::Scenario;

/// Drives messages through the topicroute router, and reports how it went.
///
/// With no arguments, this is `run fleet`. The exit status is 0 on success, 1 if a copy was lost,
/// duplicated or reordered, and 2 for bad usage or input.
#[derive(Parser)]
#[command(name = "topicroute-loadgen", version)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

impl Args {
    pub(super) fn into_command(self) -> Command {
        self.command.unwrap_or_else(|| Command::Run(Run::parse_from(["run", "fleet"])))
    }
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run a built-in scenario for a while
    Run(Run),
    /// Publish each topic of a file once, to the subscriptions of another
    Replay(Replay),
}

#[derive(Parser)]
pub(super) struct Run {
    /// fleet (a million devices), hot (500 busy topics), exact (no wildcards), wild (many), fan-out
    /// (5 to 1,000), point-to-point (50,000 pairs) or fan-in (50,000 to a shared group)
    pub(super) scenario: Scenario,
    /// Multiplies the number of clients [default: 1, or with --broker what 10,000 sockets allow]
    #[arg(long, value_name = "F", value_parser = positive, allow_negative_numbers = true)]
    pub(super) scale: Option<f64>,
    /// How long to publish, such as 500ms or 2m, or `forever` for until Ctrl-C
    #[arg(long, default_value = "10s", value_parser = duration)]
    pub(super) duration: Duration,
    /// Publishes a second, evenly spaced [default: as many as the consumers keep up with]
    #[arg(long, value_name = "N", value_parser = positive, allow_negative_numbers = true)]
    pub(super) rate: Option<f64>,
    /// The same seed gives the same subscriptions and topics
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(super) seed: u64,
    /// The most topics in one call
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = from_one_to(65_536))]
    pub(super) batch: usize,
    #[command(flatten)]
    pub(super) common: Common,
    #[command(flatten)]
    pub(super) remote: Remote,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Over the network")]
pub(super) struct Remote {
    /// Load this broker, with a connection for each client, in place of a router in this process
    #[arg(long, value_name = "mqtt://HOST:PORT")]
    pub(super) broker: Option<String>,
    /// The version of MQTT
    #[arg(long, requires = "broker", default_value = "5", value_parser = ["5", "5.0", "3.1.1"])]
    pub(super) protocol: String,
    /// The QoS of every publish and subscription
    #[arg(long, requires = "broker", default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=2))]
    pub(super) qos: u8,
    /// Bytes in each payload. The accounting takes 16
    #[arg(long, requires = "broker", value_name = "BYTES", default_value_t = 16, value_parser = RangedU64ValueParser::<usize>::from(16..=1 << 27))]
    pub(super) payload_size: usize,
    /// New connections a second [default: as fast as the broker answers]
    #[arg(long, requires = "broker", value_name = "N", value_parser = positive, allow_negative_numbers = true)]
    pub(super) connect_rate: Option<f64>,
    /// The user name of every connection
    #[arg(long, requires = "broker", value_name = "NAME")]
    pub(super) username: Option<String>,
    /// Its password. The variable keeps it out of the list of processes
    #[arg(long, env = "TOPICROUTE_PASSWORD", hide_env_values = true)]
    pub(super) password: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Replay {
    /// Lines of subscriber<TAB>filter, or of a filter alone
    #[arg(long, value_name = "FILE")]
    pub(super) subscriptions: PathBuf,
    /// One topic name a line
    #[arg(long, value_name = "FILE")]
    pub(super) topics: PathBuf,
    /// Stop after the trie: time topic text in, every matching subscriber out. Serves no metrics
    #[arg(long)]
    pub(super) match_only: bool,
    /// The most topics in one call
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = from_one_to(65_536))]
    pub(super) batch: usize,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(clap::Args)]
pub(super) struct Common {
    /// Publishing threads, which share out the topics. As many more run the consumers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = from_one_to(1024))]
    pub(super) threads: usize,
    /// Where to serve Prometheus metrics [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDR")]
    pub(super) metrics_addr: Option<SocketAddr>,
    /// Write the report as JSON too, or with `-`, to standard output in place of the summary
    #[arg(long, value_name = "FILE|-")]
    pub(super) json: Option<PathBuf>,
}

fn from_one_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("expected a number above 0")
}

fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        _ if text == "forever" => Ok(Duration::MAX),
        Ok(Duration::ZERO) => Err("expected a time above 0".to_owned()),
        parsed => parsed.map_err(|cause| cause.to_string()),
    }
}
