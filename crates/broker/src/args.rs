//! The command line, which is all of the broker's settings.

use std::net::SocketAddr;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, value_parser};
use topicroute::TopicFilterBuf;
use topicroute_common::wire::LARGEST_PACKET;

/// A reference MQTT 5.0 and 3.1.1 broker over TCP, around the topicroute router.
///
/// It has no authentication and no TLS: whoever can connect may publish and subscribe. It keeps all
/// state in memory, so sessions and retained messages end with the process.
#[derive(Parser)]
#[command(name = "topicroute-broker", version, after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Where to accept MQTT connections
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:1883")]
    pub(crate) listen: SocketAddr,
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
    /// The most messages for one session, within 64 MiB. Then the oldest are dropped, QoS 0 first
    #[arg(long, value_name = "N", default_value_t = 65_536, value_parser = between(1, 1 << 31))]
    pub(crate) max_queued: usize,
    /// How long a new connection has to send CONNECT
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    pub(crate) connect_timeout: u16,
    /// Say on standard error why each connection closes
    #[arg(long, short)]
    pub(crate) verbose: bool,
}

const AFTER_HELP: &str = "There is no authentication or TLS, and all state is in memory.";

fn between(least: u64, most: usize) -> RangedU64ValueParser<usize> {
    (least..=most as u64).into()
}
