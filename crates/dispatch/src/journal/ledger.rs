//! The writer's side: the number of each session and message in the records, and who refers to it.

use std::collections::hash_map::Entry::Occupied;

use ahash::AHashMap;

use super::change::{Change, MessageAddress};
use super::key::{Key, Part, Stage};
use super::value::{self, Header, Moment};
use super::writes::Writes;
use crate::types::envelope::{Envelope, WeakEnvelope};
use crate::types::heap;
use crate::types::keys::SessionKey;
use crate::types::portable::Portable;

pub(crate) struct Ledger<P> {
    sessions: AHashMap<SessionKey, Counted>,
    /// The weak reference keeps the address from reuse.
    messages: AHashMap<MessageAddress, (Counted, WeakEnvelope<P>)>,
    pub(crate) next_session: u64,
    pub(crate) next_message: u64,
    pub(crate) next_receipt: u64,
}

struct Counted {
    number: u64,
    /// The records that need it: a message's copies and its being retained, and a session's copies
    /// and its own.
    users: u64,
}

/// What a commit has to settle once it has seen all its changes.
struct Loose<P> {
    /// Only those that are still needed then are written.
    new_messages: Vec<Envelope<P>>,
    unused_messages: Vec<MessageAddress>,
    unused_sessions: Vec<SessionKey>,
}

impl<P> Ledger<P> {
    pub(crate) fn new() -> Self {
        let (sessions, messages) = Default::default();
        Self { sessions, messages, next_session: 0, next_message: 0, next_receipt: 0 }
    }

    pub(crate) fn memory(&self) -> usize {
        self.sessions.len() * heap::element::<(SessionKey, Counted)>()
            + self.messages.len() * heap::element::<(MessageAddress, Counted, usize)>()
    }

    /// For a session that has been read back.
    pub(crate) fn add_session(&mut self, key: SessionKey, number: u64, copies: usize) {
        self.sessions.insert(key, Counted { number, users: copies as u64 + 1 });
    }

    /// For the messages that have been read back, each with its number and its users.
    pub(crate) fn add_messages(&mut self, all: impl Iterator<Item = (u64, Envelope<P>, u64)>) {
        self.messages.extend(all.map(|(number, message, users)| {
            (MessageAddress::of(&message), (Counted { number, users }, message.downgrade()))
        }));
    }

    fn session(&mut self, key: SessionKey) -> &mut Counted {
        self.sessions.get_mut(&key).expect("a session's first change is its own record")
    }

    fn release_session(&mut self, key: SessionKey, loose: &mut Loose<P>) -> u64 {
        let session = self.session(key);
        session.users -= 1;
        loose.unused_sessions.extend((session.users == 0).then_some(key));
        session.number
    }

    fn hold_message(&mut self, message: &Envelope<P>, loose: &mut Loose<P>) -> u64 {
        let message = message.original().unwrap_or(message);
        let (counted, _) = self.messages.entry(MessageAddress::of(message)).or_insert_with(|| {
            loose.new_messages.push(message.clone());
            self.next_message += 1;
            (Counted { number: self.next_message - 1, users: 0 }, message.downgrade())
        });
        counted.users += 1;
        counted.number
    }

    fn release_message(&mut self, address: MessageAddress, loose: &mut Loose<P>) -> u64 {
        let (counted, _) = self.messages.get_mut(&address).expect("it was noted before it went");
        counted.users -= 1;
        loose.unused_messages.extend((counted.users == 0).then_some(address));
        counted.number
    }
}

impl<P: Portable> Ledger<P> {
    /// Runs the embedder's code: its payloads' encoding and their destructors.
    pub(crate) fn write(&mut self, changes: Vec<Change<P>>, at: Moment<'_>, writes: &mut Writes) {
        let (first_new, (new_messages, unused_messages, unused_sessions)) =
            (self.next_message, Default::default());
        let mut loose = Loose { new_messages, unused_messages, unused_sessions };
        changes.into_iter().for_each(|change| self.apply(change, at, writes, &mut loose));

        for (number, message) in (first_new..).zip(&loose.new_messages) {
            if self.messages[&MessageAddress::of(message)].0.users > 0 {
                let key = Key::Message(number).encode();
                writes.put(key, true, |out| value::put_message(out, message, at));
            }
        }
        for address in loose.unused_messages {
            if let Occupied(entry) = self.messages.entry(address)
                && entry.get().0.users == 0
                && let (Counted { number, .. }, _) = entry.remove()
                && number < first_new
            {
                writes.delete(Key::Message(number).encode());
            }
        }
        for key in loose.unused_sessions {
            if self.sessions.get(&key).is_some_and(|session| session.users == 0) {
                self.sessions.remove(&key);
            }
        }
        let room = [self.sessions.len(), self.messages.len()].map(|len| 4 * len.max(1024));
        self.sessions.shrink_to(room[0]);
        self.messages.shrink_to(room[1]);
        let header = Header { wall: at.wall(), next_receipt: self.next_receipt };
        writes.put(Key::Header.encode(), false, |out| value::put_header(out, header));
    }

    fn apply(
        &mut self,
        change: Change<P>,
        at: Moment<'_>,
        writes: &mut Writes,
        loose: &mut Loose<P>,
    ) {
        match change {
            Change::Session(key, state) => {
                self.next_receipt = self.next_receipt.max(state.next_receipt);
                let session = self.sessions.entry(key).or_insert_with(|| {
                    self.next_session += 1;
                    Counted { number: self.next_session - 1, users: 1 }
                });
                let key = Key::Session(session.number, Part::Itself).encode();
                writes.put(key, false, |out| value::put_session(out, &state, at));
            }
            Change::Ended(key) => {
                writes
                    .delete(Key::Session(self.release_session(key, loose), Part::Itself).encode());
            }
            Change::Subscription(key, filter, options) => {
                let key = Key::Session(self.session(key).number, Part::Subscription(&filter));
                writes.put_or_delete(key.encode(), options, value::put_options);
            }
            Change::Copy(key, stage, entry) => {
                if stage == Stage::Held {
                    self.next_receipt = self.next_receipt.max(entry.place + 1);
                }
                let (message, session) =
                    (self.hold_message(&entry.envelope, loose), self.session(key));
                session.users += 1;
                let key = Key::Session(session.number, Part::Copy(stage, entry.place));
                writes.put(key.encode(), true, |out| value::put_copy(out, message, &entry));
            }
            Change::Gone(key, stage, place, message) => {
                self.release_message(message, loose);
                let session = self.release_session(key, loose);
                writes.delete(Key::Session(session, Part::Copy(stage, place)).encode());
            }
            Change::Replay(key, serial, state) => {
                let key = Key::Session(self.session(key).number, Part::Replay(serial));
                writes.put_or_delete(key.encode(), state.as_deref(), value::put_replay);
            }
            Change::Retained(message, sender) => {
                let key = Key::Retained(self.hold_message(&message, loose));
                writes.put(key.encode(), true, |out| value::put_sender(out, sender.as_deref()));
            }
            Change::Unretained(message) => {
                writes.delete(Key::Retained(self.release_message(message, loose)).encode());
            }
            Change::Record(key, value) => {
                writes.put_or_delete(key, value.as_deref(), Vec::extend_from_slice);
            }
            Change::Release(message) => _ = self.release_message(message, loose),
        }
    }
}
