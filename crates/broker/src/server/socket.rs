//! Moves bytes between one socket and its [`Connection`].

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep, timeout};
use tokio_util::io::{poll_read_buf, poll_write_buf};
use tokio_util::sync::CancellationToken;
use topicroute_common::wire::{Fault, Reason};

use crate::broker::Broker;
use crate::connection::{Connection, Ending};

/// A read starts with this much room, and doubles it up to the second figure while it is filled.
const LEAST_READ: usize = 1 << 10;
const MOST_READ: usize = 64 << 10;

/// How long a closing connection has to take what is left to write.
const LINGER: Duration = Duration::from_secs(2);

struct Socket {
    stream: TcpStream,
    connection: Connection,
    input: BytesMut,
    read_size: usize,
    /// Whether `input` has whole packets that the last turn left.
    has_backlog: bool,
}

pub(super) async fn serve(
    stream: TcpStream,
    from: SocketAddr,
    broker: Arc<Broker>,
    stop: CancellationToken,
) {
    // Writes are batched here already. A socket that refuses this will fail its first read too.
    _ = stream.set_nodelay(true);
    let (is_verbose, connection) = (broker.args.verbose, Connection::new(broker, Instant::now()));
    let mut socket = Socket {
        stream,
        connection,
        input: BytesMut::new(),
        read_size: LEAST_READ,
        has_backlog: false,
    };
    let mut timer = pin!(sleep(Duration::MAX));
    if stop
        .run_until_cancelled(poll_fn(|context| socket.poll(context, timer.as_mut())))
        .await
        .is_none()
    {
        let fault = Fault::new(Reason::ServerShuttingDown, "the broker is shutting down");
        socket.connection.close(fault.into(), Instant::now());
    }
    if is_verbose && let Some((client_id, ending)) = socket.connection.ending() {
        let why = match ending {
            Ending::Goodbye { .. } => "the client disconnected",
            Ending::Lost => "the connection was lost",
            Ending::Fault(fault) => &fault.detail,
        };
        eprintln!("{from} {:?}: {why}", client_id.unwrap_or_default());
    }
    _ = timeout(LINGER, Box::pin(socket.say_goodbye())).await;
}

impl Socket {
    /// Reads once, delivers, and writes all that came of both together. Ready once closed.
    fn poll(&mut self, context: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        let now = Instant::now();
        let mut is_busy = self.connection.wants_input() && self.read(context, now);
        is_busy |= self.connection.hear_cluster(context, now);
        let has_more_copies = self.connection.deliver(context, now);
        let was_deaf = !self.connection.wants_input();
        if self.write(context) {
            is_busy |= has_more_copies || was_deaf && self.connection.wants_input();
        }

        // The timer is moved only when it is too late or has fired, and not for every packet.
        if let Some(deadline) = self.connection.deadline().map(Into::into) {
            if deadline < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(deadline);
                self.connection.check_deadline(now);
            }
            is_busy |= timer.poll(context).is_ready();
        }
        if self.connection.ending().is_some() {
            return Poll::Ready(());
        }
        if is_busy {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Says whether there may be more at once.
    fn read(&mut self, context: &mut Context<'_>, now: Instant) -> bool {
        if !self.has_backlog {
            if self.input.is_empty() && self.input.try_reclaim(4 * self.read_size) {
                self.input = BytesMut::new();
            }
            self.input.reserve(self.read_size);
            match poll_read_buf(Pin::new(&mut self.stream), context, &mut self.input) {
                Poll::Pending => return false,
                Poll::Ready(Ok(count @ 1..)) => {
                    self.read_size = (2 * count).clamp(LEAST_READ, MOST_READ);
                }
                Poll::Ready(_) => self.connection.close(Ending::Lost, now),
            }
        }
        self.has_backlog = self.connection.receive(&mut self.input, now);
        self.has_backlog || self.stream.poll_read_ready(context).is_ready()
    }

    /// Says whether all the output is gone.
    fn write(&mut self, context: &mut Context<'_>) -> bool {
        let output = self.connection.output();
        while output.has_remaining() {
            let stream = Pin::new(&mut self.stream);
            // A vectored write costs the system more, so it is kept for when there is need.
            let written = if output.chunk().len() == output.remaining() {
                stream
                    .poll_write(context, output.chunk())
                    .map(|result| result.inspect(|&count| output.advance(count)))
            } else {
                poll_write_buf(stream, context, output)
            };
            match written {
                Poll::Pending => return false,
                Poll::Ready(Ok(1..)) => {}
                // What the client sent before it went is still to be read, a DISCONNECT perhaps.
                Poll::Ready(_) => output.advance(output.remaining()),
            }
        }
        true
    }

    /// Closing with input unread would reset the connection, and could lose the last packets.
    async fn say_goodbye(&mut self) -> std::io::Result<u64> {
        self.stream.write_all_buf(self.connection.output()).await?;
        self.stream.shutdown().await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
    }
}
