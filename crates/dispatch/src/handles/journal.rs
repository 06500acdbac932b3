//! Keeping a router's lasting state in a database.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::router::Router;
use crate::journal::change::Change;
use crate::journal::key::Key;
use crate::journal::ledger::Ledger;
use crate::journal::log::Log;
use crate::journal::value::Moment;
use crate::journal::writes::Writes;
use crate::ops::core::Core;
use crate::ops::operation::Operation;
use crate::ops::recover::{HEARTBEAT, Recovery};
use crate::types::confirmation::Confirmation;
use crate::types::message::Payload;
use crate::types::portable::Portable;
use crate::types::recovered::{Recovered, RecoveryError};

impl<P: Portable> Router<P> {
    /// Rebuilds a new router from a journal's records, and starts its journal. `topicroute-store`
    /// calls this for you. Give it every key and value that the [commits](Commit) have left, in the
    /// bytewise order of the keys: none, the first time. Do nothing else with the router meanwhile.
    ///
    /// The journal keeps the retained messages outside `$SYS`, and each session that would outlive
    /// its handle: its principal, inbox options, expiry, subscriptions, unfinished replays, and
    /// copies at QoS 1 and 2 with their receipts. Sessions come back detached, and are
    /// [reauthorized](Self::reauthorize) when they are resumed. Expiry runs on by the wall clock.
    ///
    /// All of it is kept, or there is an error and the router is [shut down](Self::shut_down).
    pub fn recover<K: AsRef<[u8]>, V: AsRef<[u8]>, E: Into<Box<dyn Error + Send + Sync>>>(
        &self,
        records: impl IntoIterator<Item = Result<(K, V), E>>,
    ) -> Result<(Journal<P>, Recovered), RecoveryError> {
        let mut recovery = Recovery::new(&self.core)?;
        let read = records.into_iter().try_for_each(|record| {
            let (key, value) = record.map_err(|cause| RecoveryError::Read(cause.into()))?;
            recovery.read(key.as_ref(), value.as_ref())
        });
        let (ledger, recovered) =
            read.and_then(|()| recovery.finish()).inspect_err(|_| self.shut_down())?;
        let (core, first_message) = (Arc::clone(&self.core), ledger.next_message);
        Ok((Journal { core, ledger, first_message, last_commit: None }, recovered))
    }
}

impl<P: Payload> Router<P> {
    /// Ready once every change so far would survive a power cut, which is at once with no journal.
    /// Take it after a call, and await it before PUBACK, PUBREC, SUBACK, UNSUBACK or CONNACK.
    ///
    /// It fails for good once the journal has: a commit was not confirmed, or
    /// [`maintain`](Self::maintain) has seen changes wait a minute for one. Never wait for it in a
    /// hook, or inside [`together`](Self::together).
    #[must_use = "await it"]
    pub fn confirmation(&self) -> Confirmation {
        if self.core.journal.is_on() {
            self.core.journal.confirmation()
        } else {
            Confirmation::READY
        }
    }

    /// Puts all that `calls` changes in one commit, so that a crash keeps all or none of it. Each
    /// call to the router is like that by itself. Be quick, since later changes wait too.
    pub fn together<T>(&self, calls: impl FnOnce() -> T) -> T {
        let _step = self.core.journal.is_on().then(|| Step::begin(&self.core.journal));
        calls()
    }

    /// Keeps a record of the broker's own in the journal, such as a packet id or a will, in order
    /// with the router's changes. It comes back in [`Recovered`]. With no journal this does nothing.
    pub fn put_record(&self, key: &[u8], value: &[u8]) {
        self.note_record(key, Some(value));
    }

    /// Takes such a record out of the journal, if it is there.
    pub fn delete_record(&self, key: &[u8]) {
        self.note_record(key, None);
    }

    fn note_record(&self, key: &[u8], value: Option<&[u8]>) {
        if self.core.journal.is_on() {
            let change = Change::Record(Key::Embedder(key).encode(), value.map(Box::from));
            Operation::new(&self.core).note(change);
        }
    }
}

struct Step<'a, P>(&'a Log<P>);

impl<'a, P> Step<'a, P> {
    fn begin(log: &'a Log<P>) -> Self {
        log.begin_step();
        Self(log)
    }
}

impl<P> Drop for Step<'_, P> {
    fn drop(&mut self) {
        self.0.end_step();
    }
}

/// The writer's end of a router's journal, from [`Router::recover`]. Give it a thread. Once it is
/// dropped, nothing more is confirmed.
///
/// Changes wait for it within a sixteenth of the memory budget. From a quarter of that, their
/// publishers get [`Backpressure`](crate::Backpressure). When it is spent, retained messages and
/// those at QoS 1 and 2 are [refused](crate::PublishError::OverBudget) until a commit ends.
pub struct Journal<P = Bytes> {
    core: Arc<Core<P>>,
    ledger: Ledger<P>,
    first_message: u64,
    last_commit: Option<Instant>,
}

impl<P: Portable> Journal<P> {
    /// Blocks for up to `timeout`, and gives all the changes since the last commit. While a session
    /// is attached there is one each second even with no change, to tell when the router stopped.
    pub fn next_commit(&mut self, timeout: Duration) -> Option<Commit<'_, P>> {
        let (core, last_commit) = (&*self.core, self.last_commit);
        let since_last = || last_commit.map_or(HEARTBEAT, |last| core.time.now() - last);
        let has_attached = core.sessions.count.load(Relaxed) > core.sessions.detached.load(Relaxed);
        let beats = has_attached || last_commit.is_none();
        let until_beat = if beats { HEARTBEAT.saturating_sub(since_last()) } else { timeout };
        let changes = core.journal.take(timeout.min(until_beat))?;
        if changes.is_empty() && !(beats && since_last() >= HEARTBEAT) {
            return None;
        }
        // It is made first, so that a panic in a payload's code fails the journal.
        let mut commit = Commit { log: &core.journal, writes: Writes::default(), is_safe: false };
        self.last_commit = Some(core.time.now());
        self.ledger.write(changes, Moment::now(&core.time), &mut commit.writes);
        // The backlog's share is taken only once messages come, so that a start sheds nothing.
        let has_messages = self.ledger.next_message > self.first_message;
        let share = if has_messages { core.journal.limit } else { 0 };
        core.budget.set_journal_bytes(self.ledger.memory() + share);
        Some(commit)
    }
}

impl<P> Drop for Journal<P> {
    fn drop(&mut self) {
        self.core.journal.fail();
    }
}

/// Changes to write to the database, all or none. Dropping it unconfirmed fails the journal.
#[must_use = "write it, and confirm it"]
pub struct Commit<'a, P = Bytes> {
    log: &'a Log<P>,
    writes: Writes,
    is_safe: bool,
}

impl<P> Commit<'_, P> {
    /// Each key with its new value, or `None` to delete it, in order. No key is empty, comes twice
    /// or starts with the byte 255. A key is at most 11 bytes longer than a filter, or than the broker's own key.
    pub fn changes(&self) -> impl ExactSizeIterator<Item = (&[u8], Option<&[u8]>)> {
        self.writes.sorted()
    }

    /// Says that it would now survive a power cut, and so ends the [`Confirmation`]s that waited.
    pub fn confirm(mut self) {
        self.is_safe = true;
    }
}

impl<P> Drop for Commit<'_, P> {
    fn drop(&mut self) {
        if self.is_safe { self.log.confirm() } else { self.log.fail() }
    }
}

impl<P> fmt::Debug for Journal<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Journal").finish_non_exhaustive()
    }
}

impl<P> fmt::Debug for Commit<'_, P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Commit").field("changes", &self.changes().len()).finish()
    }
}
