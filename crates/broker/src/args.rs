//! The command line, which is all of the broker's settings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Parser, ValueEnum, value_parser};
use topicroute::TopicFilterBuf;
use topicroute_wire::LARGEST_PACKET;
use url::Host;

use crate::allowed_origin::AllowedOrigin;
use crate::expiry::SessionExpiry;

/// A reference MQTT 5.0, 3.1.1 and 3.1 broker around the topicroute router, over TCP, TLS and WebSocket.
///
/// SIGHUP reloads its passwords, rules and certificates.
#[derive(Parser)]
#[command(name = "topicroute-broker", version, after_help = AFTER_HELP)]
#[command(group(ArgGroup::new("tls").args(["tls_listen", "wss_listen"]).multiple(true)))]
#[command(group(ArgGroup::new("ws").args(["ws_listen", "wss_listen"]).multiple(true)))]
pub(crate) struct Args {
    /// Where to accept MQTT connections
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:1883")]
    pub(crate) listen: SocketAddr,
    /// Where to accept them over TLS too
    #[arg(long, value_name = "ADDR", requires = "tls_cert")]
    pub(crate) tls_listen: Option<SocketAddr>,
    /// Where to accept them over WebSocket too, on any path
    #[arg(long, value_name = "ADDR")]
    pub(crate) ws_listen: Option<SocketAddr>,
    /// Where to accept them over WebSocket and TLS too
    #[arg(long, value_name = "ADDR", requires = "tls_cert")]
    pub(crate) wss_listen: Option<SocketAddr>,
    /// Let web pages from here connect, such as `https://app.example`, or * for all. Repeatable
    #[arg(long, value_name = "ORIGIN", requires = "ws")]
    pub(crate) ws_origin: Vec<AllowedOrigin>,
    /// Keep lasting sessions, retained messages and wills in this folder, and acknowledge only what
    /// is on its disk
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// Where to serve Prometheus metrics [default: 127.0.0.1:9465]
    #[arg(long, value_name = "ADDR")]
    pub(crate) metrics_addr: Option<SocketAddr>,
    /// Refuse the subscriptions that this covers, and keep its topics from wider ones. Repeatable
    #[arg(long, value_name = "FILTER")]
    pub(crate) deny_subscribe: Vec<TopicFilterBuf>,
    /// The Server Keep Alive for an MQTT 5.0 client that asks for a longer one, or for none
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u16).range(1..))]
    pub(crate) max_keep_alive: Option<u16>,
    /// The largest PUBLISH that a client may send. Other packets also stop at 256 KiB [default:
    /// 16777216, or in a cluster what NATS carries]
    #[arg(long, value_name = "BYTES", value_parser = between(64, LARGEST_PACKET))]
    pub(crate) max_packet_size: Option<usize>,
    /// The most clients connected at once
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = between(1, 1 << 30))]
    pub(crate) max_connections: usize,
    /// The most sessions, connected or not
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = between(1, 1 << 30))]
    pub(crate) max_sessions: usize,
    /// The longest that a session outlives its connection, such as 90s, 12h or never
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    pub(crate) max_session_expiry: SessionExpiry,
    /// The memory for queues, retained messages, subscriptions, clients and buffers, such as 268435456
    /// or 256MiB [default: a share of what the machine, the cgroup or the process's limit allows]
    #[arg(long, value_name = "BYTES", value_parser = memory_budget)]
    pub(crate) memory_budget: Option<usize>,
    /// What a subscriber that falls behind on QoS 1 or 2 messages causes
    #[arg(long, value_name = "POLICY", default_value = "wait")]
    pub(crate) slow_subscribers: SlowSubscribers,
    /// The most messages for one session, within 64 MiB. Publishers wait before that, and an absent
    /// or stalled session loses the oldest, QoS 0 first
    #[arg(long, value_name = "N", default_value_t = 65_536, value_parser = between(1, 1 << 31))]
    pub(crate) max_queued: usize,
    /// How long a new connection has for its handshakes, its CONNECT and its password's check
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    pub(crate) connect_timeout: u16,
    /// Accept control characters and non-characters in topics, which some clients cannot receive
    #[arg(long)]
    pub(crate) allow_control_characters: bool,
    /// Log the end of every connection, and not only of those that the broker closes
    #[arg(long, short)]
    pub(crate) verbose: bool,
    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
    #[command(flatten)]
    pub(crate) admin: AdminArgs,
    #[command(flatten)]
    pub(crate) access: AccessArgs,
    #[command(flatten)]
    pub(crate) nats: NatsArgs,
}

impl Args {
    pub(crate) fn largest_publish(&self) -> usize {
        self.max_packet_size.unwrap_or(16 << 20)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Admin API")]
pub(crate) struct AdminArgs {
    /// Where to serve the admin API, and the routes for health and readiness
    #[arg(long, value_name = "ADDR")]
    pub(crate) admin_addr: Option<SocketAddr>,
    /// Insist on the bearer token in this file. An address beyond loopback needs one
    #[arg(long, value_name = "FILE", requires = "admin_addr")]
    pub(crate) admin_token_file: Option<PathBuf>,
    /// Answer to this name too, besides localhost and the address itself. Repeatable
    #[arg(long, value_name = "NAME", requires = "admin_addr", value_parser = Host::parse)]
    pub(crate) admin_host: Vec<Host>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Who may do what")]
pub(crate) struct AccessArgs {
    /// Let in only the users of this file, from mosquitto_passwd
    #[arg(long, value_name = "FILE")]
    pub(crate) password_file: Option<PathBuf>,
    /// Let clients read and write only what this Mosquitto ACL file allows
    #[arg(long, value_name = "FILE")]
    pub(crate) acl_file: Option<PathBuf>,
    /// Let anybody connect, beyond loopback too. With --password-file, that is with no user name
    #[arg(long)]
    pub(crate) allow_anonymous: bool,
    /// The broker's certificate, and then those between it and its authority, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["tls", "tls_key"])]
    pub(crate) tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
    /// Insist that TLS clients have a certificate from these authorities. Without --password-file, its
    /// common name is the user's
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_client_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum SlowSubscribers {
    /// Its publishers are slowed, and it loses nothing unless it stalls
    Wait,
    /// Nobody is slowed, and it loses the oldest messages once its queue is full
    Drop,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct NatsArgs {
    /// Join other brokers through NATS: nats://HOST:PORT or tls://HOST:PORT, or several with commas.
    /// A login may be in the URL, or in NATS_USER and NATS_PASSWORD, or in NATS_TOKEN
    #[arg(long, value_name = "URL")]
    pub(crate) nats: Option<String>,
    /// Log in with this .creds file
    #[arg(long, value_name = "FILE", requires = "nats")]
    pub(crate) nats_creds: Option<PathBuf>,
    /// Log in with the NKey seed in this file
    #[arg(long, value_name = "FILE", requires = "nats", conflicts_with = "nats_creds")]
    pub(crate) nats_nkey: Option<PathBuf>,
    /// Insist on TLS, and trust these authorities in place of the system's
    #[arg(long, value_name = "FILE", requires = "nats")]
    pub(crate) nats_ca: Option<PathBuf>,
    /// Insist on TLS, and present this certificate
    #[arg(long, value_name = "FILE", requires_all = ["nats", "nats_key"])]
    pub(crate) nats_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "nats_cert")]
    pub(crate) nats_key: Option<PathBuf>,
    /// The cluster's name, which starts its subjects and the names of its streams
    #[arg(long, value_name = "NAME", requires = "nats", default_value = "topicroute")]
    pub(crate) nats_prefix: String,
    /// This node's name. A store keeps the first that it is given [default: the host's name and the port]
    #[arg(long, value_name = "NAME", requires = "nats")]
    pub(crate) nats_node: Option<String>,
    /// How long NATS keeps the messages that this node has yet to read
    #[arg(long, value_name = "DURATION", requires = "nats", default_value = "1h", value_parser = humantime::parse_duration)]
    pub(crate) nats_retention: Duration,
    /// And within how much room
    #[arg(long, value_name = "BYTES", requires = "nats", default_value = "1GiB")]
    pub(crate) nats_retention_bytes: ByteSize,
    /// How long this node must be silent before the others take it for dead
    #[arg(long, value_name = "DURATION", requires = "nats", default_value = "10s", value_parser = humantime::parse_duration)]
    pub(crate) nats_failure_timeout: Duration,
    /// The most patterns that the other nodes know for this one's plain filters. Beyond it, they are widened
    #[arg(long, value_name = "N", requires = "nats", default_value_t = 10_000, value_parser = between(1, 1 << 30))]
    pub(crate) nats_budget: usize,
    /// The most bytes that wait for one other node. Beyond it, publishers wait
    #[arg(long, value_name = "BYTES", requires = "nats", default_value_t = 64 << 20, value_parser = between(1, usize::MAX))]
    pub(crate) nats_buffer: usize,
    /// The servers that keep each new stream [default: 3, or as many as there are]
    #[arg(long, value_name = "N", requires = "nats", value_parser = between(1, 5))]
    pub(crate) nats_replicas: Option<usize>,
}

const AFTER_HELP: &str =
    "By default there is no authentication or TLS, and sessions are in memory.";

fn memory_budget(text: &str) -> Result<usize, String> {
    const LEAST: u64 = 64 << 10;
    match text.parse() {
        Ok(ByteSize(bytes @ LEAST..)) => Ok(bytes.try_into().unwrap_or(usize::MAX)),
        Ok(_) => Err(format!("the least is {LEAST} bytes")),
        Err(_) => Err("give a number of bytes, or a size such as 256MiB".to_owned()),
    }
}

fn between(least: u64, most: usize) -> RangedU64ValueParser<usize> {
    (least..=most as u64).into()
}
