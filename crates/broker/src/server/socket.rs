//! Drives one [`Connection`] over its stream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep, timeout};
use topicroute_wire::{Fault, Reason};

use super::stream::Stream;
use crate::broker::Broker;
use crate::connection::Connection;
use crate::prefetch::prefetch;

/// How long a closing connection has to take what is left to write.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Socket {
    stream: Stream,
    connection: Connection,
    timer: Pin<Box<Sleep>>,
    /// When the timer wakes the task, if it is set.
    alarm: Option<Instant>,
}

/// A socket to which both its own task and its worker's give turns.
pub(super) struct SharedSocket {
    /// Taken once it has closed.
    socket: Mutex<Option<Socket>>,
    task: Waker,
}

impl SharedSocket {
    /// Its own task's turns, until it has closed.
    pub(super) async fn closed(&self) {
        poll_fn(|context| {
            prefetch(self);
            self.socket.lock().as_mut().map_or(Poll::Ready(()), |it| it.poll(context))
        })
        .await
    }

    /// A turn for its worker. Whatever it then waits for wakes its own task.
    pub(super) fn take_turn(&self) {
        prefetch(self);
        let context = &mut Context::from_waker(&self.task);
        let turn = self.socket.try_lock().and_then(|mut it| Some(it.as_mut()?.poll(context)));
        if turn != Some(Poll::Pending) {
            self.task.wake_by_ref();
        }
    }

    pub(super) fn take(&self) -> Box<Socket> {
        self.socket.lock().take().expect("only its own task takes it, and once").into()
    }
}

impl Socket {
    /// It is boxed, since a task would hold two copies of an argument.
    pub(super) fn new(stream: Stream, connection: Connection) -> Box<Self> {
        Box::new(Self { stream, connection, timer: Box::pin(sleep(Duration::MAX)), alarm: None })
    }

    pub(super) fn number(&self) -> usize {
        self.connection.number()
    }

    /// To be awaited by the socket's own task.
    pub(super) async fn share(self: Box<Self>) -> Arc<SharedSocket> {
        let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        Arc::new(SharedSocket { socket: Mutex::new(Some(*self)), task })
    }

    /// A connection that is still open by now is closed by the broker's shutdown.
    pub(super) async fn finish(mut self: Box<Self>, broker: &Broker) {
        let fault = Fault::new(Reason::ServerShuttingDown, "the broker is shutting down");
        self.connection.close(fault.into(), Instant::now());
        _ = timeout(LINGER, self.say_goodbye(broker)).await;
    }

    /// Ready once the connection has closed.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let now = Instant::now();
        let mut is_busy = self.connection.poll(&mut self.stream, context, now);
        if self.connection.ending().is_some() {
            return Poll::Ready(());
        }
        // The timer is moved only when it is too late or has fired, and not for every packet.
        if let Some(deadline) = self.connection.deadline(now)
            && self.alarm.is_none_or(|alarm| deadline < alarm || alarm <= now)
        {
            self.timer.as_mut().reset(deadline.into());
            self.alarm = Some(deadline);
            // It is not polled again, so it must take the waker even if the task has had its share.
            is_busy |= pin!(unconstrained(self.timer.as_mut())).poll(context).is_ready();
        }
        if is_busy {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Closing with input unread would reset the connection, and could lose the last packets.
    async fn say_goodbye(&mut self, broker: &Broker) -> std::io::Result<u64> {
        // Memory that others wait for is not kept for a client that does not read.
        if self.connection.is_backed_up() && broker.buffers.is_exhausted_by_output() {
            return Ok(0);
        }
        poll_fn(|context| self.connection.poll_output(context)).await;
        let output = self.connection.output();
        self.stream.write_all_buf(output).await?;
        output.account(false, &broker.buffers);
        self.stream.shutdown().await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
    }
}
