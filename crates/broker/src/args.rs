//! The command line, which is all of the broker's settings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Parser, ValueEnum, value_parser};
use topicroute::TopicFilterBuf;
use topicroute_wire::LARGEST_PACKET;
use url::{Origin, Url};

use crate::expiry::SessionExpiry;

/// A reference MQTT 5.0, 3.1.1 and 3.1 broker around the topicroute router, over TCP, TLS and WebSocket.
///
/// It keeps all state in memory, so sessions end with the process, as do retained messages without
/// --nats. SIGHUP reloads its passwords, rules and certificates.
#[derive(Parser)]
#[command(name = "topicroute-broker", version, after_help = AFTER_HELP)]
#[command(group(ArgGroup::new("tls").args(["tls_listen", "wss_listen"]).multiple(true)))]
#[command(group(ArgGroup::new("ws").args(["ws_listen", "wss_listen"]).multiple(true)))]
pub(crate) struct Args {
    /// Where to accept MQTT connections
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:1883")]
    listen: SocketAddr,
    /// Where to accept them over TLS too
    #[arg(long, value_name = "ADDR", requires = "tls_cert")]
    tls_listen: Option<SocketAddr>,
    /// Where to accept them over WebSocket too, on any path
    #[arg(long, value_name = "ADDR")]
    ws_listen: Option<SocketAddr>,
    /// Where to accept them over WebSocket and TLS too
    #[arg(long, value_name = "ADDR", requires = "tls_cert")]
    wss_listen: Option<SocketAddr>,
    /// Let web pages from here connect, such as https://app.example, or * for all. Repeatable
    #[arg(long, value_name = "ORIGIN", requires = "ws")]
    pub(crate) ws_origin: Vec<AllowedOrigin>,
    /// Where to serve Prometheus metrics [default: 127.0.0.1:9465]
    #[arg(long, value_name = "ADDR")]
    pub(crate) metrics_addr: Option<SocketAddr>,
    /// Refuse the subscriptions that this covers, and keep its topics from wider ones. Repeatable
    #[arg(long, value_name = "FILTER")]
    pub(crate) deny_subscribe: Vec<TopicFilterBuf>,
    /// The Server Keep Alive for an MQTT 5.0 client that asks for a longer one, or for none
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u16).range(1..))]
    pub(crate) max_keep_alive: Option<u16>,
    /// The largest PUBLISH that a client may send. Other packets also stop at 256 KiB
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20, value_parser = between(64, LARGEST_PACKET))]
    pub(crate) max_packet_size: usize,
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
    /// Say on standard error why each connection closes
    #[arg(long, short)]
    pub(crate) verbose: bool,
    #[command(flatten)]
    pub(crate) access: AccessArgs,
    #[command(flatten)]
    pub(crate) nats: NatsArgs,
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

/// What lies between TCP and MQTT on one listener.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Layers {
    pub(crate) has_tls: bool,
    pub(crate) has_websocket: bool,
}

impl Layers {
    pub(crate) fn scheme(self) -> &'static str {
        [["mqtt", "mqtts"], ["ws", "wss"]][usize::from(self.has_websocket)]
            [usize::from(self.has_tls)]
    }
}

impl Args {
    /// The plain one is last, so that its line in the log says that all are ready.
    pub(crate) fn listeners(&self) -> impl Iterator<Item = (SocketAddr, Layers)> + use<> {
        let all = [
            (self.tls_listen, true, false),
            (self.ws_listen, false, true),
            (self.wss_listen, true, true),
            (Some(self.listen), false, false),
        ];
        all.into_iter().filter_map(|(address, has_tls, has_websocket)| {
            Some((address?, Layers { has_tls, has_websocket }))
        })
    }

    /// Refuses settings that would let strangers in without having said so.
    pub(crate) fn check_exposure(&self) -> Result<()> {
        let AccessArgs { password_file, acl_file, allow_anonymous, tls_client_ca, .. } =
            &self.access;
        let is_settled = password_file.is_some() || *allow_anonymous;
        for (address, layers) in self.listeners() {
            let is_loopback = address.ip().to_canonical().is_loopback();
            ensure!(
                is_loopback || is_settled || layers.has_tls && tls_client_ca.is_some(),
                "anybody who can reach {address} could connect: give --password-file, or say --allow-anonymous if that is meant"
            );
        }
        ensure!(
            acl_file.is_none() || is_settled || tls_client_ca.is_some(),
            "with --acl-file alone, anybody could claim any user's rights: give --password-file, or say --allow-anonymous if that is meant"
        );
        Ok(())
    }
}

/// `None` stands for all.
#[derive(Clone)]
pub(crate) struct AllowedOrigin(Option<Origin>);

impl AllowedOrigin {
    pub(crate) fn admits(&self, page: Option<&Url>) -> bool {
        self.0.is_none() || self.0 == page.map(Url::origin)
    }
}

impl FromStr for AllowedOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Url::parse(text) {
            Ok(url) if url.origin().is_tuple() && url.path() == "/" => Ok(Self(Some(url.origin()))),
            _ if text == "*" => Ok(Self(None)),
            _ => Err("give a scheme and a host with no path, such as https://app.example:8443"),
        }
    }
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
    /// The cluster's name, which starts its subjects and names its bucket
    #[arg(long, value_name = "NAME", requires = "nats", default_value = "topicroute")]
    pub(crate) nats_prefix: String,
    /// The most NATS subscriptions for plain filters. Beyond it, filters are widened
    #[arg(long, value_name = "N", requires = "nats", default_value_t = 10_000, value_parser = between(1, 1 << 30))]
    pub(crate) nats_budget: usize,
    /// The most bytes that wait for NATS. Beyond it, forwarding is refused
    #[arg(long, value_name = "BYTES", requires = "nats", default_value_t = 64 << 20, value_parser = between(1, usize::MAX))]
    pub(crate) nats_buffer: usize,
    /// The servers that keep a new bucket of retained messages [default: 3 in a NATS cluster, or 1]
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
