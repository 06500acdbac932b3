//! Accepting sockets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpSocket};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use topicroute_common::wire::Reason;

use super::socket;
use crate::broker::Broker;
use crate::connection::Connection;
use crate::metrics;

/// Sockets allowed beyond `--max-connections` or the memory budget, for clients that are connecting
/// or being refused.
const SPARE_SOCKETS: usize = 4096;

/// The pause after a failure to accept, such as at the limit of open files.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(SPARE_SOCKETS as u32)
}

/// Accepts until `stop`, and then waits for the connections to close.
pub(super) async fn accept(listener: TcpListener, broker: Arc<Broker>, stop: CancellationToken) {
    let sockets = TaskTracker::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let (stream, from) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                broker.log.refused(&format!("cannot accept: {error}"));
                sleep(PAUSE).await;
                continue;
            }
        };
        let connection = Connection::new(Arc::clone(&broker), Instant::now());
        let limit = match connection.is_counted() {
            true => broker.args.max_connections,
            false => broker.connected.load(Relaxed),
        };
        if sockets.len() >= limit + SPARE_SOCKETS {
            metrics::count_close(Some(Reason::QuotaExceeded));
            broker.log.refused("too many sockets are open");
        } else {
            let socket = socket::Socket::new(stream, from, connection);
            sockets.spawn(socket.serve(Arc::clone(&broker), stop.child_token()));
        }
    }
    drop(listener);
    sockets.close();
    sockets.wait().await;
}
