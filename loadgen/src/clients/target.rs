//! Which brokers to load, how to reach them, and how many sockets that may take.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use topicroute_wire::client::{Client, ConnectArgs, Connector, Login};
use topicroute_wire::v5;

use crate::memory::Usage;
use crate::scenario::{Member, Namespace, Recipe, Scale};
use crate::values::positive;

/// What a run takes without `--scale`. It fits well within one address's range of ports.
const USUAL_SOCKETS: u64 = 10_000;
const MOST_SOCKETS: u64 = 1 << 24;

/// Open files that are not connections.
const OTHER_FILES: u64 = 64;

#[derive(clap::Args)]
#[command(next_help_heading = "Over the network")]
pub(crate) struct BrokerArgs {
    /// Load this broker in place of a router in this process: mqtt://, mqtts://, ws:// or
    /// wss://HOST:PORT[/PATH]. Give several to compare them
    #[arg(long, value_name = "URL")]
    broker: Vec<String>,
    /// How many times to run on each broker, in turn [default: 3 for several brokers, or else 1]
    #[arg(long, requires = "broker", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    rounds: Option<u16>,
    /// Put every topic and filter under these levels, out of the way of others who use the broker
    #[arg(long, requires = "broker", value_name = "TOPIC")]
    pub(crate) prefix: Option<String>,
    #[command(flatten)]
    connect: ConnectArgs,
    /// New connections a second, at the start [default: as fast as the broker answers]
    #[arg(long, requires = "broker", value_name = "N", value_parser = positive, allow_negative_numbers = true)]
    connect_rate: Option<f64>,
    /// Connect from this address. Give several, and the clients take them in turn
    #[arg(long, requires = "broker", value_name = "IP")]
    source_addr: Vec<IpAddr>,
    /// The most unacknowledged publishes of one client [default: the broker's Receive Maximum; on
    /// MQTT 3.1.1, 20 at QoS 2]
    #[arg(long, requires = "broker", value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    max_inflight: Option<u16>,
    /// The broker's process on this machine, to report its CPU time and memory. Give one for each --broker
    #[arg(long, requires = "broker", value_name = "PID")]
    broker_pid: Vec<u32>,
    /// Use the scenario's client ids with nothing added. This takes over any client that has one of them
    #[arg(long, requires = "broker")]
    exact_client_ids: bool,
    /// Retain and delete on the scenario's topics without looking whether others have values there
    #[arg(long, requires = "broker")]
    overwrite_retained: bool,
}

#[derive(Clone)]
pub(crate) struct Broker {
    pub(crate) connector: Connector,
    login: Login,
    sources: Vec<IpAddr>,
    pub(super) connect_rate: Option<f64>,
    pub(super) max_inflight: Option<u16>,
    pub(super) process: Option<u32>,
    pub(super) overwrites_retained: bool,
}

impl BrokerArgs {
    pub(crate) fn is_remote(&self) -> bool {
        !self.broker.is_empty()
    }

    /// None if the run is in this process.
    pub(crate) fn brokers(&self) -> Result<Vec<Broker>> {
        let processes = &self.broker_pid;
        ensure!(
            processes.is_empty() || processes.len() == self.broker.len(),
            "give one --broker-pid for each --broker"
        );
        for &process in processes {
            ensure!(
                Usage::of(process).is_some(),
                "--broker-pid {process} is no process on this machine"
            );
        }
        let broker = |(number, connector)| {
            Ok(Broker {
                connector,
                login: self.connect.login()?,
                sources: self.source_addr.clone(),
                connect_rate: self.connect_rate,
                max_inflight: self.max_inflight,
                process: processes.get::<usize>(number).copied(),
                overwrites_retained: self.overwrite_retained,
            })
        };
        Connector::for_each(&self.broker, &self.connect)?
            .into_iter()
            .enumerate()
            .map(broker)
            .collect()
    }

    pub(crate) fn rounds(&self) -> usize {
        self.rounds.map_or(if self.broker.len() > 1 { 3 } else { 1 }, usize::from)
    }

    /// Each call gives another run's.
    pub(crate) fn namespace(&self) -> Result<Namespace> {
        Namespace::new(self.prefix.as_deref(), self.exact_client_ids)
    }
}

impl Broker {
    /// A device's own certificate is for a broker with TLS, and is passed over for any other.
    pub(super) fn connector_for(&self, member: &Member) -> Result<Connector> {
        match member.certificate.as_deref().filter(|_| self.connector.is_tls()) {
            Some((certificate, key)) => self.connector.with_certificate(certificate, key),
            None => Ok(self.connector.clone()),
        }
    }

    /// Connects as the member with this number. `connect` has the rest of its CONNECT.
    pub(super) async fn dial(
        &self,
        connector: &Connector,
        (number, member): (usize, &Member),
        connect: v5::Connect,
    ) -> Result<(Client, v5::ConnectAck)> {
        let (username, password) = match &member.username {
            Some(username) => (Some(username), member.password.as_ref()),
            None => (self.login.username.as_ref(), self.login.password.as_ref()),
        };
        let connect = v5::Connect {
            client_id: member.client_id.as_str().into(),
            username: username.map(|username| username.as_str().into()),
            password: password.map(|password| password.clone().into()),
            ..connect
        };
        let source = number.checked_rem(self.sources.len()).map(|turn| self.sources[turn]);
        Client::connect(connector, source, connect).await
    }
}

/// Fails unless the process may open this many connections. Says how many it may.
fn ensure_sockets(sockets: u64, remedy: &str) -> Result<u64> {
    let allowed =
        rlimit::increase_nofile_limit(MOST_SOCKETS)?.min(MOST_SOCKETS).saturating_sub(OTHER_FILES);
    ensure!(
        sockets <= allowed,
        "this run needs {sockets} sockets, and the process may open {allowed}; {remedy}, or raise ulimit -n"
    );
    Ok(allowed)
}

/// Fails unless the process may open a connection for each of this many clients of a replay.
pub(crate) fn fit_replay(clients: u64) -> Result<()> {
    ensure_sockets(clients, "use fewer subscribers").map(drop)
}

/// The scale to run at: the one chosen, or else the largest up to 1 that needs no more than the
/// usual number of sockets.
pub(crate) fn fit(recipe: &Recipe, chosen: Option<f64>) -> Result<Scale> {
    let usual = ensure_sockets(0, "")?.min(USUAL_SOCKETS);
    let scale =
        chosen.map(Scale::new).or_else(|| recipe.shrink_to(usual)).unwrap_or(Scale::new(1.0));
    ensure_sockets(recipe.connections(scale), "lower --scale").map(|_| scale)
}
