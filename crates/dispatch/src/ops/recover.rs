//! Rebuilding a new router from a journal's records, which come in the order of their keys.
//!
//! The log is off until the end, so what is read back is not written again. As in a restore, no hook
//! is asked about a session until it is resumed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use topicroute_topic::SubscriptionFilterBuf;

use super::core::Core;
use super::hand_back::pass_on_one;
use super::lasting::note_session;
use super::lifecycle::{Existing, detach, open};
use super::operation::Operation;
use super::restore::{add_subscription, set_group};
use super::retain::{Arrival, store};
use super::{memory, replay};
use crate::effects::buffer::Effects;
use crate::journal::change::{Change, MessageAddress, ReplayState};
use crate::journal::key::{Key, KeyBytes, Part, Stage};
use crate::journal::ledger::Ledger;
use crate::journal::value::{self, Moment, StoredCopy, StoredSession, VERSION};
use crate::retained::is_lasting;
use crate::sessions::{Attachment, Record};
use crate::types::dropped::Addressee;
use crate::types::entry::{Entry, Source};
use crate::types::envelope::Envelope;
use crate::types::error::{OpenError, PublishError};
use crate::types::options::SessionOptions;
use crate::types::portable::Portable;
use crate::types::recovered::{Recovered, RecoveryError};
use crate::types::route::Route;
use crate::types::subscription::SubscriptionOptions;

/// While any session is attached, there is a commit this often, which says that it still is.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);

pub(crate) struct Recovery<'a, P> {
    core: &'a Core<P>,
    now: Moment<'a>,
    downtime: Duration,
    last_key: Vec<u8>,
    ledger: Ledger<P>,
    /// In order, each with its number and the records that refer to it. `None` only for a moment.
    messages: Vec<(u64, Option<Envelope<P>>, u64)>,
    /// The memory of those and of the embedder's records, which the budget has yet to hear of.
    uncounted: usize,
    /// The places there of the retained ones.
    retained: Vec<usize>,
    session: Option<(u64, StoredSession)>,
    parts: Parts<P>,
    last_group: Option<Arc<Source>>,
    /// The copies that an ended session had yet to pass on, and whether each had been received.
    leftovers: Vec<(Entry<P>, bool)>,
    stale_keys: Vec<KeyBytes>,
    /// The slots of the sessions that have a new deadline, or replays with new numbers.
    changed: Vec<u32>,
    records: Vec<(Vec<u8>, Vec<u8>)>,
}

/// What has been read of the latest session.
struct Parts<P> {
    subscriptions: Vec<(SubscriptionFilterBuf, SubscriptionOptions)>,
    held: Vec<Entry<P>>,
    waiting: Vec<Entry<P>>,
    replays: Vec<ReplayState>,
}

fn damaged(key: &[u8], cause: &'static str) -> RecoveryError {
    RecoveryError::Damaged { key: key.to_vec(), cause }
}

impl<'a, P: Portable> Recovery<'a, P> {
    pub(crate) fn new(core: &'a Core<P>) -> Result<Self, RecoveryError> {
        let is_empty = core.sessions.count.load(Relaxed) + core.retained.usage().messages == 0;
        if core.journal.is_on() || core.is_shut_down() || !is_empty {
            return Err(RecoveryError::InUse);
        }
        let (subscriptions, held, waiting, replays) = Default::default();
        Ok(Self {
            core,
            now: Moment::now(&core.time),
            downtime: Duration::ZERO,
            last_key: Vec::new(),
            ledger: Ledger::new(),
            messages: Vec::new(),
            uncounted: 0,
            retained: Vec::new(),
            session: None,
            parts: Parts { subscriptions, held, waiting, replays },
            last_group: None,
            leftovers: Vec::new(),
            stale_keys: Vec::new(),
            changed: Vec::new(),
            records: Vec::new(),
        })
    }

    pub(crate) fn read(&mut self, key: &[u8], value: &[u8]) -> Result<(), RecoveryError> {
        let decoded = Key::decode(key).ok_or_else(|| damaged(key, "the key is malformed"))?;
        if *key <= *self.last_key {
            return Err(damaged(key, "the keys are out of order"));
        } else if self.last_key.is_empty() && !matches!(decoded, Key::Header) {
            return Err(damaged(key, "no header comes before it"));
        }
        key.clone_into(&mut self.last_key);
        let malformed = || damaged(key, "the value is malformed");
        match decoded {
            Key::Header => {
                if let Some(found) = value::version(value).filter(|&found| found > VERSION) {
                    return Err(RecoveryError::NewerFormat { found, known: VERSION });
                }
                let header = value::header(value).ok_or_else(malformed)?;
                self.downtime = self.now.wall().saturating_sub(header.wall + HEARTBEAT);
                self.ledger.next_receipt = header.next_receipt;
            }
            Key::Message(number) => {
                let message = value::message(value, self.now).ok_or_else(malformed)?;
                self.count(message.cost())?;
                self.messages.push((number, Some(message), 0));
                self.ledger.next_message = number + 1;
            }
            Key::Retained(number) => {
                self.retain(number, value::sender(value).ok_or_else(malformed)?)?
            }
            Key::Session(number, part) => self.read_part(number, part, value)?,
            Key::Embedder(key) => {
                self.count(key.len() + value.len())?;
                self.records.push((key.to_vec(), value.to_vec()));
            }
        }
        Ok(())
    }

    fn damaged(&self, cause: &'static str) -> RecoveryError {
        damaged(&self.last_key, cause)
    }

    fn over_budget(&self) -> RecoveryError {
        let limit = format!("the memory budget of {} bytes", self.core.budget.total);
        RecoveryError::DoesNotFit { limit }
    }

    fn count(&mut self, bytes: usize) -> Result<(), RecoveryError> {
        self.uncounted += bytes;
        // A router lets one message of any size in, and a tiny budget has more state than that.
        let most = self.core.budget.total.max(1 << 20).saturating_mul(2);
        if self.uncounted - bytes > most { Err(self.over_budget()) } else { Ok(()) }
    }

    /// Counts one more record that refers to a message, and gives its place.
    fn use_message(&mut self, number: u64) -> Result<usize, RecoveryError> {
        // Numbers mostly run on without a break, so the first guess is mostly right.
        let guess = number.wrapping_sub(self.messages.first().map_or(0, |it| it.0)) as usize;
        let place = match self.messages.get(guess) {
            Some(found) if found.0 == number => Ok(guess),
            _ => self.messages.binary_search_by_key(&number, |it| it.0),
        };
        let place = place.map_err(|_| self.damaged("its message is missing"))?;
        self.messages[place].2 += 1;
        Ok(place)
    }

    fn retain(&mut self, number: u64, sender: Option<&str>) -> Result<(), RecoveryError> {
        let (core, place) = (self.core, self.use_message(number)?);
        let message = self.messages[place].1.take().expect("it is put back");
        let topic = message.topic();
        if message.payload().is_empty() || !is_lasting(topic) || !core.retained.lacks(topic) {
            return Err(self.damaged("its message cannot be the retained one"));
        }
        match store(core, message, sender, Arrival::Live, &mut Operation::new(core)) {
            Ok((message, _turn)) => self.messages[place].1 = Some(message),
            Err(PublishError::RetainedFull { max_messages, max_bytes }) => {
                let limit = format!(
                    "the {max_messages} retained messages and {max_bytes} bytes that the memory budget and the limits allow"
                );
                return Err(RecoveryError::DoesNotFit { limit });
            }
            Err(_) => return Err(self.over_budget()),
        }
        self.retained.push(place);
        Ok(())
    }

    fn read_part(
        &mut self,
        number: u64,
        part: Part<'_>,
        value: &[u8],
    ) -> Result<(), RecoveryError> {
        if self.session.as_ref().is_some_and(|session| session.0 != number) {
            self.finish_session()?;
        }
        self.ledger.next_session = number + 1;
        let malformed = || damaged(&Key::Session(number, part).encode(), "the value is malformed");
        match (part, self.session.is_some()) {
            (Part::Itself, _) => {
                let session = value::session(value, self.now, self.downtime);
                self.session = Some((number, session.ok_or_else(malformed)?));
            }
            (Part::Subscription(filter), true) => {
                let options = value::options(value).ok_or_else(malformed)?;
                self.parts.subscriptions.push((filter.to_owned(), options));
            }
            (Part::Copy(stage, place), has_session) => {
                let entry = self.entry(place, &value::copy(value).ok_or_else(malformed)?)?;
                if !has_session {
                    self.stale_keys.push(self.last_key[..].into());
                    self.leftovers.push((entry, stage == Stage::Held));
                } else if stage == Stage::Held {
                    self.parts.held.push(entry);
                } else {
                    self.parts.waiting.push(entry);
                }
            }
            (Part::Replay(_), true) => {
                self.parts.replays.push(value::replay(value).ok_or_else(malformed)?);
                self.stale_keys.push(self.last_key[..].into());
            }
            (_, false) => return Err(self.damaged("its session is missing")),
        }
        Ok(())
    }

    fn entry(&mut self, place: u64, copy: &StoredCopy<'_>) -> Result<Entry<P>, RecoveryError> {
        let (message, qos, retain) = (self.use_message(copy.message)?, copy.qos, copy.retain);
        let envelope = self.messages[message].1.clone().expect("it was put back");
        let mut entry = Entry {
            envelope,
            source: None,
            place,
            id: None,
            qos,
            retain,
            is_timed: false,
            moves: 0,
        };
        entry.set_ids(&copy.ids);
        set_group(&mut entry, copy.group, &mut self.last_group);
        Ok(entry)
    }

    fn finish_session(&mut self) -> Result<(), RecoveryError> {
        let Some((number, stored)) = self.session.take() else { return Ok(()) };
        let (core, parts, next_receipt) = (self.core, &mut self.parts, self.ledger.next_receipt);
        let copies = parts.held.len() + parts.waiting.len();
        let has_changed = stored.has_new_deadline || !parts.replays.is_empty();
        let options = SessionOptions::of_inbox(stored.options)
            .session_expiry(stored.time_left.unwrap_or(Duration::MAX));
        let prepare = |session: &Attachment, record: &mut Record, effects: &mut Effects<'_, P>| {
            parts.fill(core, session, record, next_receipt, effects);
        };
        let mut operation = Operation::new(core);
        let opened = open(
            core,
            stored.identity,
            &options,
            Existing::RefuseInRecovery,
            prepare,
            &mut operation,
        );
        drop(operation);
        let key = match opened {
            Ok(session) if !core.budget.is_state_far_over() => session.key,
            Err(OpenError::TooManySessions { limit }) => {
                let limit = format!("the limit of {limit} sessions");
                return Err(RecoveryError::DoesNotFit { limit });
            }
            Err(OpenError::AlreadyOpen) => {
                let key = Key::Session(number, Part::Itself).encode();
                return Err(damaged(&key, "another session has its client id"));
            }
            _ => return Err(self.over_budget()),
        };
        self.ledger.add_session(key, number, copies);
        self.changed.extend(has_changed.then_some(key.slot));
        Ok(())
    }

    /// Turns the log on, with the changes that the recovery itself has made.
    pub(crate) fn finish(mut self) -> Result<(Ledger<P>, Recovered), RecoveryError> {
        self.finish_session()?;
        if let Some(&(number, ..)) = self.messages.iter().find(|it| it.2 == 0) {
            return Err(damaged(&Key::Message(number).encode(), "nothing refers to it"));
        }
        let retained = self.retained.iter().filter_map(|&place| self.messages[place].1.as_ref());
        let expired = Vec::from_iter(retained.filter(|it| !it.is_stored()).map(MessageAddress::of));
        let messages = self.messages.drain(..);
        self.ledger.add_messages(messages.map(|it| (it.0, it.1.expect("it was put back"), it.2)));

        let (core, mut operation) = (self.core, Operation::new(self.core));
        core.budget.set_journal_bytes(self.ledger.memory());
        memory::review(core, &mut operation);
        if core.stats().dropped() > 0 || core.budget.is_state_far_over() {
            return Err(self.over_budget());
        }
        core.journal.turn_on();
        expired.into_iter().for_each(|message| operation.note(Change::Unretained(message)));
        self.stale_keys.into_iter().for_each(|key| operation.note(Change::Record(key, None)));
        for slot in self.changed {
            note_session(core, slot, &mut core.sessions.record(slot), &mut operation);
            core.sessions.inbox(slot).lock().note_all_replays(&mut operation);
        }
        operation.tally.copies.add(self.leftovers.len());
        for (entry, was_received) in self.leftovers {
            operation.note(Change::Release(MessageAddress::of(&entry.envelope)));
            operation.hold(&entry.envelope, 1);
            pass_on_one(
                core,
                (entry, was_received),
                &Addressee::default(),
                |reason| reason,
                &mut operation,
            );
        }
        let stopped_at = SystemTime::UNIX_EPOCH + (self.now.wall() - self.downtime);
        Ok((self.ledger, Recovered { records: self.records, stopped_at }))
    }
}

impl<P> Parts<P> {
    /// Moves them into a new session, and detaches it.
    fn fill(
        &mut self,
        core: &Core<P>,
        session: &Attachment,
        record: &mut Record,
        next_receipt: u64,
        effects: &mut Effects<'_, P>,
    ) {
        effects.tally.copies.add(self.held.len() + self.waiting.len());
        self.held.iter().chain(&self.waiting).for_each(|entry| effects.hold(&entry.envelope, 1));
        let end = self.replays.iter().map(|replay| replay.place).max().unwrap_or(0);
        let inbox = core.sessions.inbox(session.key.slot);
        inbox.lock().hold_all(self.held.drain(..), next_receipt, effects);
        inbox.lock().put_in_places(self.waiting.drain(..), end, effects);
        for (filter, options) in self.subscriptions.drain(..) {
            add_subscription(core, (session, record), (&filter, options), effects);
        }
        for ReplayState { place, filter, options, after } in self.replays.drain(..) {
            let route = Route::new(session.key, options);
            replay::start(core, (&filter, route), place, after.as_deref(), effects);
        }
        inbox.lock().mark_lasting();
        (record.is_lasting, record.needs_reauthorizing) = (true, true);
        detach(core, session.connection(), record, effects)
            .expect("nobody else has the router yet");
    }
}
