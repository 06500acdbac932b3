//! The lines that wait for standard error.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use topicroute_cli::note;
use topicroute_cli::text::escaped_json;

/// Later ones are counted and left out.
const MOST_LINES: usize = 8192;

pub(super) struct Lines {
    sender: SyncSender<String>,
    unwritten: AtomicUsize,
    left_out: AtomicU64,
}

impl Lines {
    pub(super) fn new() -> (Arc<Self>, Receiver<String>) {
        let (sender, receiver) = sync_channel(MOST_LINES);
        (Arc::new(Self { sender, unwritten: 0.into(), left_out: 0.into() }), receiver)
    }

    pub(super) fn write_all(&self, lines: Receiver<String>) {
        for line in lines {
            note!("{line}");
            self.unwritten.fetch_sub(1, Relaxed);
        }
    }

    pub(super) fn take_left_out(&self) -> u64 {
        match self.unwritten.load(Relaxed) < MOST_LINES / 2 {
            true => self.left_out.swap(0, Relaxed),
            false => 0,
        }
    }

    /// Until all are written, or for `patience`.
    pub(super) fn wait(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while self.unwritten.load(Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The subscriber writes each event whole, in one call.
impl Write for &Lines {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = escaped_json(String::from_utf8_lossy(event).trim_end());
        self.unwritten.fetch_add(1, Relaxed);
        if self.sender.try_send(line).is_err() {
            self.unwritten.fetch_sub(1, Relaxed);
            self.left_out.fetch_add(1, Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
