//! Which broker to load, how to speak to it, and how many sockets that may take.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, ensure};
use topicroute::QoS;
use topicroute_common::address::BrokerAddress;
use topicroute_common::wire::Version;
use topicroute_loadgen::Scenario;

use crate::command::args::Remote;

/// What a run takes without `--scale`. It fits well within one address's range of ports.
const USUAL_SOCKETS: usize = 10_000;

/// Open files that are not connections.
const OTHER_FILES: u64 = 64;

pub(in crate::command) struct Target {
    /// `HOST:PORT`.
    pub(super) name: String,
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) version: Version,
    pub(super) qos: QoS,
    pub(super) payload_size: usize,
    pub(super) connect_rate: Option<f64>,
    pub(super) credentials: Option<(String, Option<String>)>,
}

impl Target {
    /// `None` if the run is in this process.
    pub(in crate::command) fn new(args: Remote) -> Result<Option<Self>> {
        let Remote { broker, protocol, qos, payload_size, connect_rate, username, password } = args;
        let Some(url) = broker else { return Ok(None) };
        ensure!(username.is_some() || password.is_none(), "a password needs --username");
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
            qos: QoS::new(qos).expect("the range was checked"),
            payload_size,
            connect_rate,
            credentials: username.map(|username| (username, password)),
        }))
    }
}

/// The scale to run at: the one chosen if this process can open its sockets, or else the largest up
/// to 1 that needs no more than the usual number.
pub(in crate::command) fn fit(scenario: Scenario, chosen: Option<f64>) -> Result<f64> {
    let allowed = rlimit::increase_nofile_limit(1 << 20)?.saturating_sub(OTHER_FILES) as usize;
    let sockets =
        |scale: f64| scenario.subscribers(scale).saturating_add(scenario.publishers(scale));
    let fits = |&scale: &f64| sockets(scale) <= allowed.min(USUAL_SOCKETS);
    let scales = (0..5)
        .flat_map(|power| (1..=100).rev().map(move |n| f64::from(n) / 10_f64.powi(power + 2)));
    let scale = chosen.or_else(|| scales.filter(fits).max_by(f64::total_cmp)).unwrap_or(0.0);
    ensure!(
        sockets(scale) <= allowed,
        "this run needs {} sockets, and the process may open {allowed}; lower --scale, or raise ulimit -n",
        sockets(scale),
    );
    Ok(scale)
}
