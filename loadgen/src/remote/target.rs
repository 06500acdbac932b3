//! Which broker to load, how to speak to it, and how many sockets that may take.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, ensure};
use topicroute_wire::Version;
use topicroute_wire::address::{BrokerAddress, password_for};

use crate::command::positive;
use crate::scenario::Recipe;

/// What a run takes without `--scale`. It fits well within one address's range of ports.
const USUAL_SOCKETS: u64 = 10_000;

/// As many publishers as a probe can tell apart.
const MOST_SOCKETS: u64 = 1 << 20;

/// Open files that are not connections.
const OTHER_FILES: u64 = 64;

#[derive(clap::Args)]
#[command(next_help_heading = "Over the network")]
pub(crate) struct TargetArgs {
    /// Load this broker, with a connection for each client, in place of a router in this process
    #[arg(long, value_name = "mqtt://HOST:PORT")]
    broker: Option<String>,
    /// The version of MQTT
    #[arg(long, requires = "broker", default_value = "5", value_parser = ["5", "5.0", "3.1.1"])]
    protocol: String,
    /// New connections a second [default: as fast as the broker answers]
    #[arg(long, requires = "broker", value_name = "N", value_parser = positive, allow_negative_numbers = true)]
    connect_rate: Option<f64>,
    /// The user name of every connection
    #[arg(long, requires = "broker", value_name = "NAME")]
    username: Option<String>,
    /// Its password. The variable keeps it out of the list of processes
    #[arg(long, env = "TOPICROUTE_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
}

pub(crate) struct Target {
    /// `HOST:PORT`.
    pub(super) name: String,
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) version: Version,
    pub(super) connect_rate: Option<f64>,
    pub(super) credentials: Option<(String, Option<String>)>,
}

impl Target {
    /// `None` if the run is in this process.
    pub(crate) fn new(args: TargetArgs) -> Result<Option<Self>> {
        let TargetArgs { broker, protocol, connect_rate, username, password } = args;
        let Some(url) = broker else { return Ok(None) };
        let password = password_for(username.as_deref(), password)?;
        let address = BrokerAddress::parse(&url)?;
        ensure!(!address.is_tls, "the load generator has no TLS: --broker takes mqtt://HOST:PORT");
        let name = address.to_string();
        Ok(Some(Self {
            addresses: name
                .to_socket_addrs()
                .with_context(|| format!("cannot find {name:?}"))?
                .collect(),
            name,
            version: if protocol == "3.1.1" { Version::V311 } else { Version::V5 },
            connect_rate,
            credentials: username.map(|username| (username, password)),
        }))
    }
}

/// The scale to run at: the one chosen if this process can open its sockets, or else the largest up
/// to 1 that needs no more than the usual number.
pub(crate) fn fit(recipe: &Recipe, chosen: Option<f64>) -> Result<f64> {
    let allowed =
        rlimit::increase_nofile_limit(MOST_SOCKETS)?.min(MOST_SOCKETS).saturating_sub(OTHER_FILES);
    let sockets = |scale: f64| {
        (recipe.size(scale).subscribers as u64).saturating_add(recipe.publishers(scale))
    };
    let fits = |&scale: &f64| sockets(scale) <= allowed.min(USUAL_SOCKETS);
    let scales = (0..5)
        .flat_map(|power| (1..=100).rev().map(move |n| f64::from(n) / 10_f64.powi(power + 2)));
    let scale = chosen.or_else(|| scales.filter(fits).max_by(f64::total_cmp)).unwrap_or(1.0);
    ensure!(
        sockets(scale) <= allowed,
        "this run needs {} sockets, and the process may open {allowed}; lower --scale, or raise ulimit -n",
        sockets(scale),
    );
    Ok(scale)
}
