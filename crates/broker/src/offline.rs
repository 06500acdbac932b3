//! The broker with no socket, under a clock that its caller moves. For tests and the fuzzer.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::Receiver;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use clap::Parser;
use topicroute::RouterStats;
use topicroute_cli::document::{Document, InputError};

use crate::access::Access;
use crate::access::passwords::Passwords;
use crate::args::Args;
use crate::broker::Broker;
use crate::connection::{Connection, Ending};
use crate::log::Log;
use crate::output::Output;
use crate::records::Record;
use crate::transport::Transport;
use crate::wills::Step;

/// A broker, its connections and its clock. As under a runtime, a connection takes a turn only when
/// it has been woken, a worker yields it, or its deadline has come.
pub struct World {
    pub(crate) broker: Arc<Broker>,
    origin: Instant,
    milliseconds: Arc<AtomicU64>,
    tasks: RefCell<Vec<Weak<RefCell<Task>>>>,
    log: Receiver<String>,
}

/// Reads the text of a password file, and no more.
pub fn check_passwords(text: &str) -> Result<(), InputError> {
    Passwords::parse(&Document::new("passwords", text)).map(drop)
}

/// Reads `bytes` as the value of a will's record and as the key of another's, and no more.
pub fn check_record(bytes: &[u8]) {
    let (key, value) = bytes.split_at(bytes.len().saturating_sub(9));
    drop((Record::decode(b"w\0\0\0\0\0\0\0\x01", bytes), Record::decode(key, value)));
}

/// The client's end of a connection.
pub struct Line(pub(crate) Rc<RefCell<Task>>);

pub(crate) struct Task {
    pub(crate) connection: Connection,
    pub(crate) pipe: Pipe,
    is_woken: Arc<WakeFlag>,
    deadline: Option<Instant>,
}

/// A socket in memory.
pub(crate) struct Pipe {
    pub(crate) to_broker: VecDeque<u8>,
    pub(crate) to_client: Vec<u8>,
    /// How many more bytes the broker may write.
    pub(crate) write_room: usize,
    is_closed: bool,
}

struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl World {
    /// A broker with these command-line flags.
    pub fn with_flags(flags: &[&str]) -> Self {
        let (origin, milliseconds) = (Instant::now(), Arc::<AtomicU64>::default());
        let elapsed = Arc::clone(&milliseconds);
        let clock = move || origin + Duration::from_millis(elapsed.load(Relaxed));
        let args = Args::parse_from(["broker"].iter().chain(flags));
        let (writer, log) = Log::new(&args, origin);
        let access = Access::read(&args.access).expect("the caller's files are good");
        let broker = Broker::new(args, access, clock, writer.into()).into();
        Self { broker, origin, milliseconds, tasks: RefCell::default(), log }
    }

    /// Moves the clock, and runs the timers.
    pub fn advance(&self, milliseconds: u64) {
        self.milliseconds.fetch_add(milliseconds, Relaxed);
        self.broker.tick(self.now());
        self.run();
    }

    /// A new connection.
    pub fn dial(&self) -> Line {
        let address = ([127, 0, 0, 1], self.broker.accepted.load(Relaxed) as u16).into();
        let task = Rc::new(RefCell::new(Task {
            connection: Connection::new(Arc::clone(&self.broker), address, 0, self.now()),
            pipe: Pipe {
                to_broker: VecDeque::new(),
                to_client: Vec::new(),
                write_room: usize::MAX,
                is_closed: false,
            },
            is_woken: Arc::new(WakeFlag(true.into())),
            deadline: None,
        }));
        self.tasks.borrow_mut().push(Rc::downgrade(&task));
        Line(task)
    }

    /// Gives the broker `bytes`, lets it do all that it can, and takes what it has written to `line`.
    pub fn send(&self, line: &mut Line, bytes: &[u8]) -> Vec<u8> {
        if !bytes.is_empty() {
            line.with_pipe(|pipe| pipe.to_broker.extend(bytes));
        }
        self.run();
        std::mem::take(&mut line.0.borrow_mut().pipe.to_client)
    }

    /// Closes a connection with no DISCONNECT.
    pub fn hang_up(&self, line: Line) {
        line.with_pipe(|pipe| pipe.is_closed = true);
        self.run();
        line.0.borrow_mut().connection.close(Ending::Lost, self.now());
        self.run();
    }

    /// How many clients are connected, and the router's counts.
    pub fn census(&self) -> (usize, RouterStats) {
        (self.broker.connected.load(Relaxed), self.broker.router.stats())
    }

    /// The lines that have been logged since the last call, those in text without their time.
    pub fn log(&self) -> Vec<String> {
        let untimed = |line: String| match line.split_once("Z ") {
            Some((_, rest)) if !line.starts_with('{') => rest.trim_start().to_owned(),
            _ => line,
        };
        self.log.try_iter().map(untimed).collect()
    }

    pub(crate) fn now(&self) -> Instant {
        self.origin + Duration::from_millis(self.milliseconds.load(Relaxed))
    }

    fn ready_connections(&self) -> BTreeSet<usize> {
        let workers = &self.broker.workers;
        (0..workers.count()).flat_map(|worker| workers.take_ready(worker)).collect()
    }

    fn run(&self) {
        let (mut tasks, now) = (self.tasks.borrow_mut(), self.now());
        tasks.retain(|task| task.strong_count() > 0);
        loop {
            let ready = self.ready_connections();
            let turns =
                tasks.iter().flat_map(Weak::upgrade).filter(|it| it.borrow_mut().poll(&ready, now));
            if turns.count() == 0
                && !self.broker.access.hashers.try_next()
                && self.broker.publish_next_will(now) != Step::Published
            {
                return;
            }
        }
    }
}

impl Line {
    /// Changes the socket, which wakes its connection.
    pub(crate) fn with_pipe<T>(&self, change: impl FnOnce(&mut Pipe) -> T) -> T {
        let mut task = self.0.borrow_mut();
        task.is_woken.0.store(true, Relaxed);
        change(&mut task.pipe)
    }
}

impl Task {
    /// Says whether it took a turn.
    fn poll(&mut self, ready: &BTreeSet<usize>, now: Instant) -> bool {
        let is_due = ready.contains(&self.connection.number())
            || self.deadline.is_some_and(|deadline| deadline <= now);
        if !(self.is_woken.0.swap(false, Relaxed) || is_due) {
            return false;
        }
        let waker = Waker::from(Arc::clone(&self.is_woken));
        let context = &mut Context::from_waker(&waker);
        if self.connection.poll(&mut self.pipe, context, now) {
            waker.wake_by_ref();
        }
        if self.connection.ending().is_some() && self.connection.poll_output(context).is_ready() {
            self.pipe.write(context, self.connection.output());
            *self.connection.output() = Output::default();
        }
        self.deadline = self.connection.deadline(now);
        true
    }
}

impl Transport for Pipe {
    fn poll_readable(&mut self, _: &mut Context<'_>) -> bool {
        self.has_input()
    }

    fn poll_read(&mut self, _: &mut Context<'_>, into: &mut impl BufMut) -> Poll<usize> {
        if !self.has_input() {
            return Poll::Pending;
        }
        let count = self.to_broker.len().min(into.remaining_mut());
        into.put((&mut self.to_broker).take(count));
        Poll::Ready(count)
    }

    fn has_input(&self) -> bool {
        self.is_closed || !self.to_broker.is_empty()
    }

    fn write(&mut self, _: &mut Context<'_>, output: &mut impl Buf) {
        let count = output.remaining().min(self.write_room);
        self.write_room -= count;
        self.to_client.put(output.take(count));
    }
}
