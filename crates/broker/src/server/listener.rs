//! Accepting sockets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use topicroute_wire::{Fault, Reason};

use super::delivery::Sockets;
use super::socket::Socket;
use super::stream::Stream;
use super::upgrade::{self, Unfinished, upgrade};
use crate::broker::Broker;
use crate::connection::Connection;
use crate::listeners::Layers;
use crate::metrics;
use crate::open_files::{MOST_SPARE_SOCKETS, SocketLimits};

/// The pause after a failure to accept, such as at the limit of open files.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(MOST_SPARE_SOCKETS as u32)
}

/// What the listeners share.
struct Server {
    broker: Arc<Broker>,
    workers: Vec<Arc<Sockets>>,
    unfinished: Unfinished,
    tasks: TaskTracker,
    stop: CancellationToken,
}

/// Accepts until `stop`, and then waits for the connections to close.
pub(super) async fn accept(
    listeners: Vec<(TcpListener, Layers)>,
    broker: Arc<Broker>,
    stop: CancellationToken,
) {
    let workers = Vec::from_iter((0..broker.workers.count()).map(|_| Arc::<Sockets>::default()));
    for (worker, sockets) in workers.iter().enumerate() {
        tokio::spawn(Arc::clone(sockets).deliver(Arc::clone(&broker), worker));
    }
    let (unfinished, tasks) = Default::default();
    let server = Arc::new(Server { broker, workers, unfinished, tasks, stop });
    let loops = listeners.into_iter().map(|(listener, layers)| server.listen(listener, layers));
    server.stop.run_until_cancelled(join_all(loops)).await;
    server.tasks.close();
    server.tasks.wait().await;
}

impl Server {
    async fn listen(self: &Arc<Self>, listener: TcpListener, layers: Layers) {
        let broker = &self.broker;
        loop {
            let (tcp, from) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    broker.log.refused(None, &format!("cannot accept: {error}"));
                    sleep(PAUSE).await;
                    continue;
                }
            };
            let connection =
                Connection::new(Arc::clone(broker), from, upgrade::memory(layers), Instant::now());
            let SocketLimits { connections, sockets } = SocketLimits::now(&broker.args);
            let limit = match connection.is_counted() {
                true => connections,
                false => broker.connected.load(Relaxed),
            };
            tune(&tcp);
            if self.tasks.len() >= sockets.min(limit + MOST_SPARE_SOCKETS) {
                metrics::count_close(Some(Reason::QuotaExceeded));
                broker.log.refused(from, "too many sockets are open");
            } else if layers == Layers::default() {
                self.serve(Socket::new(Stream::Left(tcp), connection));
            } else {
                let evicted = self.unfinished.enter(connection.number()).await;
                self.tasks.spawn(Arc::clone(self).upgrade(
                    (tcp, from),
                    layers,
                    connection,
                    evicted,
                ));
            }
        }
    }

    /// It has a task of its own, whose memory goes once the handshakes are over.
    async fn upgrade(
        self: Arc<Self>,
        (tcp, from): (TcpStream, SocketAddr),
        layers: Layers,
        mut connection: Connection,
        evicted: CancellationToken,
    ) {
        let upgrading = upgrade(tcp, layers, &mut connection, &self.broker, evicted);
        let outcome = self.stop.run_until_cancelled(upgrading).await;
        self.unfinished.leave(connection.number());
        let stopping = Fault::new(Reason::ServerShuttingDown, "the broker is shutting down");
        match outcome.unwrap_or(Err(stopping)) {
            Ok(stream) => self.serve(Socket::new(stream, connection)),
            Err(fault) => {
                self.broker.log.refused(from, &fault.detail);
                connection.close(fault.into(), Instant::now());
            }
        }
    }

    fn serve(&self, socket: Box<Socket>) {
        let sockets = Arc::clone(&self.workers[self.broker.workers.of(socket.number())]);
        self.tasks.spawn(serve(socket, sockets, Arc::clone(&self.broker), self.stop.child_token()));
    }
}

/// A socket that refuses these will fail its first read too.
fn tune(tcp: &TcpStream) {
    // Writes are batched here already.
    _ = tcp.set_nodelay(true);
    // Linux would otherwise take megabytes, and hide for seconds that a slow client is reading.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let _ = socket2::SockRef::from(tcp).set_tcp_notsent_lowat(64 << 10);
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
