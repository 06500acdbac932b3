//! The listener, the timers, and an orderly stop.

mod socket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use topicroute_common::exporter;
use topicroute_common::wire::Reason;

use crate::args::Args;
use crate::broker::Broker;
use crate::{nats, status};

const METRICS_PORT: u16 = 9465;

/// Sockets allowed beyond `--max-connections`, for clients that are connecting or being refused.
const SPARE_SOCKETS: usize = 4096;

/// Sessions' timers are looked at this often.
const TICK: Duration = Duration::from_millis(100);

/// How long a node that is stopping waits for NATS to have its last messages, wills included.
const LAST_WAIT: Duration = Duration::from_secs(2);

pub(crate) fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let _entered = runtime.enter();
    let listener =
        listen(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    exporter::serve(args.metrics_addr, METRICS_PORT)?;
    status::describe_metrics();
    if !args.listen.ip().is_loopback() {
        eprintln!(
            "warning: {} is not a loopback address, and this broker has no authentication or TLS",
            args.listen.ip()
        );
    }
    // If the limit stays low, accepting says so when it is reached.
    _ = rlimit::increase_nofile_limit(u64::MAX);

    let mut broker = Broker::new(args, Instant::now);
    broker.cluster = runtime.block_on(nats::join(&broker.args.nats, &broker.router))?;
    let (broker, stop) = (Arc::new(broker), CancellationToken::new());
    let on_signal = stop.clone();
    ctrlc::set_handler(move || on_signal.cancel())?;
    status::report(&broker, Instant::now());
    every(Duration::from_secs(1), Arc::clone(&broker), status::report);
    every(TICK, Arc::clone(&broker), Broker::tick);
    eprintln!("Listening on mqtt://{}", listener.local_addr()?);
    Ok(runtime.block_on(tokio::spawn(accept(listener, broker, stop)))?)
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(SPARE_SOCKETS as u32)
}

fn every(period: Duration, broker: Arc<Broker>, job: fn(&Broker, Instant)) {
    let mut timer = interval(period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    tokio::spawn(async move {
        loop {
            timer.tick().await;
            job(&broker, Instant::now());
        }
    });
}

/// Accepts until `stop`, and then waits for the connections to close.
async fn accept(listener: TcpListener, broker: Arc<Broker>, stop: CancellationToken) {
    let (connections, mut is_failing) = (TaskTracker::new(), false);
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
        match accepted {
            Ok(_) if connections.len() >= broker.args.max_connections + SPARE_SOCKETS => {
                status::count_close(Some(Reason::QuotaExceeded));
            }
            Ok((socket, from)) => {
                connections.spawn(socket::serve(
                    socket,
                    from,
                    Arc::clone(&broker),
                    stop.child_token(),
                ));
            }
            Err(error) => {
                if !was_failing {
                    eprintln!("warning: cannot accept a connection: {error}");
                }
                sleep(TICK).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
    if let Some(cluster) = &broker.cluster
        && timeout(LAST_WAIT, cluster.drain()).await.is_err()
    {
        eprintln!("warning: {} bytes for other nodes are lost", cluster.stats().buffered_bytes);
    }
}
