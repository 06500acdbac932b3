//! The broker's log. Nobody waits for standard error, and warnings come at a bounded rate.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use topicroute_cli::note;
use topicroute_cli::text::{counted, escaped, quoted};

/// The most lines that wait for standard error. Later ones are counted and left out.
const MOST_LINES: usize = 8192;

/// A warning that repeats is summed up once in this time.
const PERIOD: Duration = Duration::from_secs(5);

/// The most clients, or causes, that each kind of warning names in one period.
const MOST_SUBJECTS: usize = 8;

pub(crate) struct Log {
    lines: SyncSender<String>,
    unwritten: AtomicUsize,
    left_out: AtomicU64,
    missed: Mutex<Throttle>,
    refused: Mutex<Throttle>,
    period_end: Mutex<Instant>,
}

impl Log {
    /// Also gives the lines, for [`Self::write_all`].
    pub(crate) fn new(now: Instant) -> (Self, Receiver<String>) {
        let (lines, receiver) = sync_channel(MOST_LINES);
        let log = Self {
            lines,
            unwritten: AtomicUsize::new(0),
            left_out: AtomicU64::new(0),
            missed: Throttle::new(describe_missed).into(),
            refused: Throttle::new(describe_refused).into(),
            period_end: Mutex::new(now + PERIOD),
        };
        (log, receiver)
    }

    /// Escapes control characters, so that no client can forge a line or drive a terminal.
    pub(crate) fn line(&self, text: impl Display) {
        self.unwritten.fetch_add(1, Relaxed);
        if self.lines.try_send(escaped(&text.to_string()).to_string()).is_err() {
            self.unwritten.fetch_sub(1, Relaxed);
            self.left_out.fetch_add(1, Relaxed);
        }
    }

    /// Warns that copies for a client were dropped.
    pub(crate) fn missed(&self, client_id: &str, copies: u64) {
        self.missed.lock().add(&quoted(client_id), copies, self);
    }

    /// Warns that a connection was refused.
    pub(crate) fn refused(&self, cause: &str) {
        self.refused.lock().add(cause, 1, self);
    }

    pub(crate) fn tick(&self, now: Instant) {
        let mut period_end = self.period_end.lock();
        if *period_end <= now {
            *period_end = now + PERIOD;
            self.summarize();
        }
    }

    /// Runs for ever, on a thread that may block.
    pub(crate) fn write_all(&self, lines: Receiver<String>) {
        for line in lines {
            note!("{line}");
            if let count @ 1.. = self.left_out.swap(0, Relaxed) {
                note!("warning: standard error was read too slowly; lines left out: {count}");
            }
            self.unwritten.fetch_sub(1, Relaxed);
        }
    }

    /// Gives the writer up to a second to finish.
    pub(crate) fn flush(&self) {
        self.summarize();
        let deadline = Instant::now() + Duration::from_secs(1);
        while self.unwritten.load(Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn summarize(&self) {
        self.missed.lock().summarize(self);
        self.refused.lock().summarize(self);
    }
}

/// Words a count for one subject, or with `None` for all that had no line of their own.
type Describe = fn(Option<&str>, u64) -> String;

/// One kind of warning. A subject's first event is logged at once, and the rest are summed.
struct Throttle {
    describe: Describe,
    counts: Vec<(String, u64)>,
    others: u64,
}

impl Throttle {
    fn new(describe: Describe) -> Self {
        Self { describe, counts: Vec::new(), others: 0 }
    }

    fn add(&mut self, subject: &str, count: u64, log: &Log) {
        if let Some((_, sum)) = self.counts.iter_mut().find(|(known, _)| known == subject) {
            *sum += count;
        } else if self.counts.len() < MOST_SUBJECTS {
            self.counts.push((subject.to_owned(), 0));
            log.line((self.describe)(Some(subject), count));
        } else {
            self.others += count;
        }
    }

    fn summarize(&mut self, log: &Log) {
        for (subject, count) in self.counts.drain(..).filter(|(_, count)| *count > 0) {
            log.line((self.describe)(Some(&subject), count));
        }
        if let count @ 1.. = std::mem::take(&mut self.others) {
            log.line((self.describe)(None, count));
        }
    }
}

fn describe_missed(client_id: Option<&str>, count: u64) -> String {
    let who = client_id.map_or("other clients".to_owned(), |id| format!("client {id}"));
    format!("warning: {who} missed {}, dropped for lack of room", counted(count, "message"))
}

fn describe_refused(cause: Option<&str>, count: u64) -> String {
    format!(
        "warning: refused {}: {}",
        counted(count, "connection"),
        cause.unwrap_or("other causes")
    )
}
