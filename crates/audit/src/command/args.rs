//! The command line.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, ValueEnum, value_parser};
use topicroute_cli::capture::FormatArgs;
use topicroute_wire::client::ConnectArgs;

/// Shows what MQTT topic filters really cover.
///
/// Exit status is 0 for success, 1 for a failed check, and 2 for bad usage or input.
#[derive(Parser)]
#[command(name = "topicroute-audit", version)]
pub(super) enum Command {
    /// Whether a filter matches a topic, and why: 0 if so, 1 if not, 2 if either is invalid
    Match {
        /// A filter, which may have a $share wrapper
        filter: OsString,
        /// A topic name
        topic: OsString,
    },
    /// Whether OUTER matches every topic that INNER does: 0 if so, 1 if not, 2 if either is invalid
    Covers {
        /// The filter that should be the wider
        outer: OsString,
        /// The filter that should be the narrower
        inner: OsString,
    },
    /// Whether a filter or a topic is valid: 0 if so, 1 if not
    #[command(group(ArgGroup::new("text").required(true)))]
    Validate {
        /// A filter, which may have a $share wrapper
        #[arg(long, group = "text", value_name = "TEXT", allow_hyphen_values = true)]
        filter: Option<OsString>,
        /// A topic name
        #[arg(long, group = "text", value_name = "TEXT", allow_hyphen_values = true)]
        topic: Option<OsString>,
    },
    /// Every filter against every topic, with reasons. Without topics, the filters' boundary topics
    Table(Table),
    /// Checks a contract of what filters must and must not cover: 0 if it holds, 1 if not
    Check(Box<Check>),
    /// Finds the captured topics that reach nobody, and the filters that match nothing
    Traffic(Traffic),
}

#[derive(Args)]
#[command(group(ArgGroup::new("some_filters").required(true).multiple(true)))]
pub(super) struct Filters {
    /// A filter. Repeatable
    #[arg(long, group = "some_filters", value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) filter: Vec<OsString>,
    /// A file of one filter a line, or columns of subscriber and filter; - is standard input
    #[arg(long, group = "some_filters", value_name = "FILE")]
    pub(super) filters: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Table {
    #[command(flatten)]
    pub(super) filters: Filters,
    /// A topic name. Repeatable
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) topic: Vec<OsString>,
    /// A file of one topic a line; - is standard input
    #[arg(long, value_name = "FILE")]
    pub(super) topics: Option<PathBuf>,
    /// How to write the table
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub(super) format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Text,
    Markdown,
    Csv,
    Json,
}

#[derive(Args)]
pub(super) struct Traffic {
    #[command(flatten)]
    pub(super) filters: Filters,
    /// The capture: one topic a line, or from mosquitto_sub -F %j or -v; - is standard input
    #[arg(long, value_name = "FILE")]
    pub(super) topics: PathBuf,
    #[command(flatten)]
    pub(super) format: FormatArgs,
    /// How many unmatched topics and unused filters to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub(super) top: usize,
    /// Also write the report as JSON to a file, or with - in place of the text
    #[arg(long, value_name = "FILE|-")]
    pub(super) json: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Check {
    /// A TOML file with version = 1 and the lists filters, must_cover, must_not_cover or users
    pub(super) contract: PathBuf,
    /// Prove that this Mosquitto ACL file gives the contract's users what it says, and no more
    #[arg(long, value_name = "FILE")]
    pub(super) acl_file: Option<PathBuf>,
    /// Also write the report as JSON to a file, or with - in place of the text
    #[arg(long, value_name = "FILE|-")]
    pub(super) json: Option<PathBuf>,
    #[command(flatten)]
    pub(super) live: Live,
}

#[derive(Args)]
#[command(next_help_heading = "Against a live broker")]
pub(super) struct Live {
    /// Also try the contract on this broker: mqtt://, mqtts://, ws:// or wss://HOST:PORT[/PATH]
    #[arg(long, value_name = "URL")]
    pub(super) broker: Option<String>,
    /// Really connect and publish. Without it, the topics are listed and the exit status is 2
    #[arg(long, requires = "broker")]
    pub(super) yes: bool,
    /// Put every filter and topic under these levels, out of the way of real devices
    #[arg(long, requires = "broker", value_name = "TOPIC")]
    pub(super) prefix: Option<String>,
    #[command(flatten)]
    pub(super) connect: ConnectArgs,
    /// Publish as this user, where the one that is audited may only read
    #[arg(long, requires = "broker", value_name = "NAME")]
    pub(super) publisher_username: Option<String>,
    /// Its password
    #[arg(
        long,
        env = "TOPICROUTE_PUBLISHER_PASSWORD",
        hide_env_values = true,
        value_name = "PASSWORD",
        allow_hyphen_values = true
    )]
    pub(super) publisher_password: Option<String>,
    /// Publish with this client certificate, in PEM
    #[arg(long, requires_all = ["broker", "publisher_key_file"], value_name = "FILE")]
    pub(super) publisher_cert_file: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, requires = "publisher_cert_file", value_name = "FILE")]
    pub(super) publisher_key_file: Option<PathBuf>,
    /// The most connections that subscribe at once. One more publishes
    #[arg(long, requires = "broker", value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..=512))]
    pub(super) connections: u16,
    /// How long to go on listening after the last message
    #[arg(long, requires = "broker", value_name = "TIME", default_value = "2s", value_parser = time)]
    pub(super) wait: Duration,
    /// How long the broker has for each answer
    #[arg(long, requires = "broker", value_name = "TIME", default_value = "10s", value_parser = time)]
    pub(super) timeout: Duration,
}

fn time(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if time.is_zero() || time > Duration::from_secs(3600) => {
            Err("it must be above zero, and an hour at most".to_owned())
        }
        parsed => parsed.map_err(|cause| cause.to_string()),
    }
}

/// `-h` is a valid topic, and help's exit status would read as a match. So two words after `match`
/// or `covers` are its operands, whatever they look like.
pub(super) fn parse() -> Command {
    let mut words: Vec<OsString> = env::args_os().collect();
    if matches!(&words[..], [_, command, _, _] if command == "match" || command == "covers") {
        words.insert(2, "--".into());
    }
    Command::parse_from(words)
}
