//! Accepting sockets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpSocket};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use topicroute_wire::Reason;

use super::delivery::Sockets;
use super::socket::Socket;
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
    let tasks = TaskTracker::new();
    let workers = Vec::from_iter((0..broker.workers.count()).map(|_| Arc::<Sockets>::default()));
    for (worker, sockets) in workers.iter().enumerate() {
        tokio::spawn(Arc::clone(sockets).deliver(Arc::clone(&broker), worker));
    }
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
        if tasks.len() >= limit + SPARE_SOCKETS {
            metrics::count_close(Some(Reason::QuotaExceeded));
            broker.log.refused("too many sockets are open");
        } else {
            let sockets = Arc::clone(&workers[broker.workers.of(connection.number())]);
            let socket = Socket::new(stream, from, connection);
            tasks.spawn(serve(socket, sockets, Arc::clone(&broker), stop.child_token()));
        }
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

/// A socket's own task, which wakes for its input, its timer and room to write.
async fn serve(
    socket: Box<Socket>,
    sockets: Arc<Sockets>,
    broker: Arc<Broker>,
    stop: CancellationToken,
) {
    let (number, shared) = (socket.number(), socket.share().await);
    sockets.insert(number, Arc::clone(&shared));
    stop.run_until_cancelled(shared.closed()).await;
    sockets.remove(number);
    Box::pin(shared.take().finish(&broker)).await;
}
