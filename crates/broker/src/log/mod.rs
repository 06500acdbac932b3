//! The broker's log, through `tracing`. Nobody waits for standard error, and what clients cause
//! comes at a bounded rate.

mod lines;
mod throttle;

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use topicroute_cli::text::escaped;
use tracing::dispatcher::with_default;
use tracing::{Dispatch, Level, field};

use self::lines::Lines;
pub(crate) use self::throttle::About;
use self::throttle::{Line, Throttle};
use crate::args::{Args, LogFormat};

/// An event that repeats is summed up once in this time.
const PERIOD: Duration = Duration::from_secs(5);

/// What clients can cause any number of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Missed,
    RefusedConnection,
    RefusedPublish,
    TakenOver,
    Closed,
    /// Only with `--verbose`.
    Left,
}

impl Event {
    const ALL: [Self; 6] = [
        Self::Missed,
        Self::RefusedConnection,
        Self::RefusedPublish,
        Self::TakenOver,
        Self::Closed,
        Self::Left,
    ];

    fn level_and_message(self) -> (Level, &'static str) {
        match self {
            Self::Missed => (Level::WARN, "dropped messages for lack of room"),
            Self::RefusedConnection => (Level::WARN, "refused a connection"),
            Self::RefusedPublish => (Level::WARN, "refused a publish"),
            Self::TakenOver => (Level::WARN, "a client id was taken over"),
            Self::Closed => (Level::INFO, "closed a connection"),
            Self::Left => (Level::DEBUG, "a connection ended"),
        }
    }

    /// The most clients and reasons that it names in one period.
    fn most_subjects(self) -> usize {
        if self == Self::Left { 4096 } else { 16 }
    }
}

/// It has a subscriber of its own, so no library's events get in, and each test has its own log.
pub(crate) struct Log {
    subscriber: Dispatch,
    lines: Arc<Lines>,
    is_verbose: bool,
    throttles: [Mutex<Throttle>; Event::ALL.len()],
    period_end: Mutex<Instant>,
}

/// `tracing` wants each event's level as a constant.
macro_rules! event_at {
    ($level:expr, $($fields:tt)*) => {
        match $level {
            Level::ERROR => tracing::error!($($fields)*),
            Level::WARN => tracing::warn!($($fields)*),
            Level::INFO => tracing::info!($($fields)*),
            _ => tracing::debug!($($fields)*),
        }
    };
}

impl Log {
    /// Also gives the lines, for [`Self::write_all`].
    pub(crate) fn new(args: &Args, now: Instant) -> (Self, Receiver<String>) {
        let (lines, receiver) = Lines::new();
        let format = tracing_subscriber::fmt().with_target(false).with_max_level(Level::DEBUG);
        let format = format.with_writer(Arc::clone(&lines));
        let log = Self {
            subscriber: match args.log_format {
                LogFormat::Text => format.finish().into(),
                LogFormat::Json => format.json().flatten_event(true).finish().into(),
            },
            lines,
            is_verbose: args.verbose,
            throttles: Event::ALL.map(|event| Throttle::new(event.most_subjects()).into()),
            period_end: Mutex::new(now + PERIOD),
        };
        (log, receiver)
    }

    pub(crate) fn info(&self, text: impl Display) {
        self.say(Level::INFO, text);
    }

    pub(crate) fn warn(&self, text: impl Display) {
        self.say(Level::WARN, text);
    }

    pub(crate) fn error(&self, text: impl Display) {
        self.say(Level::ERROR, text);
    }

    /// Logs the first event for each client and reason at once, and sums up the rest.
    pub(crate) fn event(&self, event: Event, about: About<'_>, count: u64) {
        if event != Event::Left || self.is_verbose {
            let line = self.throttles[event as usize].lock().add(about, count);
            line.into_iter().for_each(|line| self.write(event.level_and_message(), &line));
        }
    }

    /// For what an operator does, which is never left out.
    pub(crate) fn action(&self, message: &'static str, about: About<'_>) {
        self.write((Level::INFO, message), &Line::new(about, 1));
    }

    /// For a connection that has no client id yet.
    pub(crate) fn refused(&self, address: impl Into<Option<SocketAddr>>, reason: &str) {
        let about = About { address: address.into(), reason, ..About::default() };
        self.event(Event::RefusedConnection, about, 1);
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
        self.lines.write_all(lines);
    }

    /// Gives the writer up to a second to finish.
    pub(crate) fn flush(&self) {
        self.summarize();
        self.lines.wait(Duration::from_secs(1));
    }

    fn summarize(&self) {
        for event in Event::ALL {
            let lines = self.throttles[event as usize].lock().take_sums();
            lines.iter().for_each(|line| self.write(event.level_and_message(), line));
        }
        if let count @ 1.. = self.lines.take_left_out() {
            self.warn(format_args!("standard error was read too slowly; lines left out: {count}"));
        }
    }

    fn say(&self, level: Level, text: impl Display) {
        with_default(&self.subscriber, || event_at!(level, "{}", escaped(&text.to_string())));
    }

    /// Both formats quote and escape a field that is a string.
    fn write(&self, (level, message): (Level, &str), line: &Line) {
        with_default(&self.subscriber, || {
            event_at!(
                level,
                client_id = line.client_id.as_deref(),
                address = line.address.map(field::display),
                by = line.by.map(field::display),
                topic = line.topic.as_deref(),
                reason = Some(&*line.reason).filter(|reason| !reason.is_empty()),
                count = line.count,
                "{message}"
            );
        });
    }
}
