//! The broker with no socket, under a clock that its caller moves. For tests and the fuzzer.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use clap::Parser;
use topicroute::RouterStats;

use crate::args::Args;
use crate::broker::Broker;
use crate::connection::{Connection, Ending};

pub struct World {
    pub(crate) broker: Arc<Broker>,
    origin: Instant,
    milliseconds: Arc<AtomicU64>,
}

/// A connection, and the part of a packet that it has been sent.
pub struct Line {
    connection: Connection,
    input: BytesMut,
}

impl World {
    pub fn with_flags(flags: &[&str]) -> Self {
        let (origin, milliseconds) = (Instant::now(), Arc::<AtomicU64>::default());
        let elapsed = Arc::clone(&milliseconds);
        let clock = move || origin + Duration::from_millis(elapsed.load(Relaxed));
        let args = Args::parse_from(["broker"].iter().chain(flags));
        Self { broker: Broker::new(args, clock).into(), origin, milliseconds }
    }

    pub(crate) fn now(&self) -> Instant {
        self.origin + Duration::from_millis(self.milliseconds.load(Relaxed))
    }

    pub fn advance(&self, milliseconds: u64) {
        self.milliseconds.fetch_add(milliseconds, Relaxed);
        self.broker.tick(self.now());
    }

    pub fn dial(&self) -> Line {
        let connection = Connection::new(Arc::clone(&self.broker), self.now());
        Line { connection, input: BytesMut::new() }
    }

    /// Gives the broker `bytes`, and takes all that it writes.
    pub fn send(&self, line: &mut Line, bytes: &[u8]) -> Vec<u8> {
        line.connection.check_deadline(self.now());
        line.input.extend_from_slice(bytes);
        self.feed(&mut line.connection, &mut line.input)
    }

    pub fn hang_up(&self, mut line: Line) {
        line.connection.close(Ending::Lost, self.now());
    }

    /// How many clients are connected, and the router's counts.
    pub fn census(&self) -> (usize, RouterStats) {
        (self.broker.connected.load(Relaxed), self.broker.router.stats())
    }

    pub(crate) fn feed(&self, connection: &mut Connection, input: &mut BytesMut) -> Vec<u8> {
        while connection.receive(input, self.now()) {}
        connection.deliver(&mut Context::from_waker(Waker::noop()), self.now());
        let output = connection.output();
        output.copy_to_bytes(output.remaining()).to_vec()
    }
}
