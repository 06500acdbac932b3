//! A session's unfinished QoS handshakes. They pass from one of its connections to the next.
//!
//! The router holds the unacknowledged messages. Only their packet ids are here.

use std::collections::VecDeque;
use std::num::NonZeroU16;

use ahash::AHashSet;
use bytes::{Buf, BufMut};
use topicroute::{QoS, Receipt};

use crate::records::{Item, Owner, Record};

/// How many different packet ids there are.
const IDS: u64 = u16::MAX as u64;

/// Room for more handshakes than this is freed when none is unfinished.
const KEPT_CAPACITY: usize = 64;

#[derive(Default)]
pub(crate) struct Handshakes {
    /// QoS 2 messages from the client that have been routed, and whose PUBREL has yet to come.
    incoming: AHashSet<NonZeroU16>,
    /// Messages to the client, in the order of sending, so their serials and receipts both rise.
    outgoing: VecDeque<Flight>,
    /// How many of those are unfinished on this connection. The rest wait to be sent again.
    in_flight: usize,
    last_serial: u64,
    /// Whether ids follow receipts, so that a copy keeps its id through a restart or a move.
    follows_receipts: bool,
    /// For a lasting session, with a store.
    stored: Option<Box<Stored>>,
}

struct Stored {
    owner: Owner,
    /// Whether the record of its client id has been written.
    is_named: bool,
    /// The records that are out of date.
    changed: Vec<Item>,
}

struct Flight {
    /// Counts up, and gives the packet id.
    serial: u64,
    receipt: Receipt,
    awaits: Awaits,
    is_on_this_connection: bool,
}

/// PUBACK, PUBREC or PUBCOMP. Each is stored as its packet type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Awaits {
    Ack = 4,
    Rec = 5,
    Comp = 7,
}

impl Flight {
    /// Its record. At QoS 1 the router's held copy says all that there is to say, unless its id was taken.
    #[inline]
    fn item(&self) -> Option<Item> {
        let is_implied = self.awaits == Awaits::Ack && self.serial == implied_serial(self.receipt);
        (!is_implied).then_some(Item::Outgoing(self.serial))
    }
}

/// The serial of a stored session's copy, if that is free.
fn implied_serial(receipt: Receipt) -> u64 {
    receipt.get() + 1
}

fn packet_id(serial: u64) -> NonZeroU16 {
    NonZeroU16::MIN.saturating_add(((serial - 1) % IDS) as u16)
}

impl Handshakes {
    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.incoming.is_empty() && self.outgoing.is_empty()
    }

    pub(crate) fn incoming(&self) -> &AHashSet<NonZeroU16> {
        &self.incoming
    }

    pub(crate) fn add_incoming(&mut self, id: NonZeroU16) {
        if self.incoming.insert(id) {
            self.note(Item::Incoming(id));
        }
    }

    /// Says whether it was there.
    pub(crate) fn remove_incoming(&mut self, id: NonZeroU16) -> bool {
        self.incoming.remove(&id).then(|| self.note(Item::Incoming(id))).is_some()
    }

    /// Its heap memory.
    pub(crate) fn bytes(&self) -> usize {
        self.incoming.capacity() * 4 + self.outgoing.capacity() * size_of::<Flight>()
    }

    /// Frees what a burst has left.
    pub(crate) fn shrink(&mut self) {
        if self.incoming.is_empty() && self.incoming.capacity() > KEPT_CAPACITY {
            self.incoming = AHashSet::new();
        }
        if self.outgoing.is_empty() && self.outgoing.capacity() > KEPT_CAPACITY {
            self.outgoing = VecDeque::new();
        }
    }

    /// Starts a new connection, and gives the packet ids whose PUBREL has to be sent again.
    pub(crate) fn resume(&mut self) -> Vec<NonZeroU16> {
        self.outgoing
            .iter_mut()
            .for_each(|flight| flight.is_on_this_connection = flight.awaits == Awaits::Comp);
        let released = self.outgoing.iter().filter(|flight| flight.is_on_this_connection);
        let released = Vec::from_iter(released.map(|flight| packet_id(flight.serial)));
        self.in_flight = released.len();
        released
    }

    /// Gives up on the messages that were not sent again because the router no longer has them.
    /// To be called once it has moved on to new ones. Gives the packet ids that need a PUBREL.
    pub(crate) fn abandon_unsent(&mut self) -> Vec<NonZeroU16> {
        let mut released = Vec::new();
        if self.in_flight < self.outgoing.len() {
            if let Some(stored) = &mut self.stored {
                let unsent = self.outgoing.iter().filter(|flight| !flight.is_on_this_connection);
                stored.changed.extend(unsent.filter_map(Flight::item));
            }
            self.outgoing
                .retain(|flight| flight.is_on_this_connection || flight.awaits == Awaits::Rec);
            for flight in self.outgoing.iter_mut().filter(|flight| !flight.is_on_this_connection) {
                (flight.awaits, flight.is_on_this_connection) = (Awaits::Comp, true);
                released.push(packet_id(flight.serial));
            }
            self.in_flight = self.outgoing.len();
        }
        released
    }

    /// The packet id for a copy that is being sent: its own, if it has been sent before.
    pub(crate) fn send(&mut self, receipt: Receipt, qos: QoS) -> NonZeroU16 {
        self.in_flight += 1;
        let found = match self.outgoing.back() {
            Some(last) if receipt <= last.receipt => {
                self.outgoing.binary_search_by_key(&receipt, |it| it.receipt)
            }
            _ => Err(self.outgoing.len()),
        };
        let (position, serial) = match found {
            Ok(position) => {
                let flight = &mut self.outgoing[position];
                flight.is_on_this_connection = true;
                return packet_id(flight.serial);
            }
            // It was sent before a restart, and needed no record.
            Err(position) if position < self.outgoing.len() => (position, implied_serial(receipt)),
            Err(position) => (position, self.next_serial(receipt)),
        };
        let awaits = if qos == QoS::ExactlyOnce { Awaits::Rec } else { Awaits::Ack };
        let flight = Flight { serial, receipt, awaits, is_on_this_connection: true };
        self.note(flight.item());
        if position == self.outgoing.len() {
            self.outgoing.push_back(flight)
        } else {
            self.outgoing.insert(position, flight)
        }
        packet_id(serial)
    }

    /// Ids go round, so that a late or repeated acknowledgement is not taken for a newer one.
    fn next_serial(&mut self, receipt: Receipt) -> u64 {
        let least = if self.follows_receipts { implied_serial(receipt) } else { 0 };
        let serial = (least.max(self.last_serial + 1)..).find(|&serial| !self.is_taken(serial));
        self.last_serial = serial.expect("fewer are in flight than there are ids");
        self.last_serial
    }

    /// Takes a PUBREC that accepts a message. Gives its receipt, if it is one that is known.
    pub(crate) fn release(&mut self, id: NonZeroU16) -> Option<Receipt> {
        let position = self.position(id, |awaits| awaits != Awaits::Ack)?;
        let flight = &mut self.outgoing[position];
        self.in_flight += usize::from(!flight.is_on_this_connection);
        (flight.awaits, flight.is_on_this_connection) = (Awaits::Comp, true);
        let Flight { serial, receipt, .. } = *flight;
        self.note(Item::Outgoing(serial));
        Some(receipt)
    }

    /// Ends the handshake that awaits this packet, and gives its receipt.
    pub(crate) fn finish(&mut self, id: NonZeroU16, packet: Awaits) -> Option<Receipt> {
        let flight = self.outgoing.remove(self.position(id, |awaits| awaits == packet)?)?;
        self.in_flight -= usize::from(flight.is_on_this_connection);
        self.note(flight.item());
        Some(flight.receipt)
    }

    fn position(&self, id: NonZeroU16, fits: impl Fn(Awaits) -> bool) -> Option<usize> {
        let has_id = |flight: &Flight| packet_id(flight.serial) == id;
        if has_id(self.outgoing.front()?) {
            return fits(self.outgoing[0].awaits).then_some(0);
        }
        // An id is that of one of the latest serials, unless ids have gone round since it was given.
        let age = (u64::from(packet_id(self.last_serial).get()) + IDS - u64::from(id.get())) % IDS;
        let serial = self.last_serial.checked_sub(age)?;
        let recent = self.outgoing.binary_search_by_key(&serial, |flight| flight.serial).ok();
        let older = || self.older_than_the_ids(self.last_serial).position(has_id);
        recent.or_else(older).filter(|&position| fits(self.outgoing[position].awaits))
    }

    /// Those that were sent a whole round of ids or more before `serial`.
    fn older_than_the_ids(&self, serial: u64) -> impl Iterator<Item = &Flight> {
        self.outgoing.iter().take_while(move |flight| serial - flight.serial >= IDS)
    }

    fn is_taken(&self, serial: u64) -> bool {
        self.older_than_the_ids(serial).any(|flight| packet_id(flight.serial) == packet_id(serial))
    }
}

/// Their records in the journal.
impl Handshakes {
    /// Keeps them there from now on, unless they are already.
    pub(crate) fn store(&mut self, owner: impl FnOnce() -> Option<Owner>) {
        if self.stored.is_none() {
            let stored = |owner| Stored { owner, is_named: false, changed: self.items().collect() };
            self.stored = owner().map(stored).map(Box::new);
        }
        self.follows_receipts |= self.is_stored();
    }

    pub(crate) fn recovered(owner: Owner) -> Self {
        let stored = Stored { owner, is_named: true, changed: Vec::new() };
        Self { stored: Some(stored.into()), follows_receipts: true, ..Self::default() }
    }

    /// Takes their records in the order of their keys. `None` for one that cannot be among them.
    pub(crate) fn restore(&mut self, record: &Record<'_>) -> Option<()> {
        match *record {
            Record::Incoming(id) => _ = self.incoming.insert(id),
            Record::Outgoing { serial, receipt, awaits }
                if (self.outgoing.len() as u64) < IDS && serial >= implied_serial(receipt) =>
            {
                let all = [Awaits::Ack, Awaits::Rec, Awaits::Comp];
                let awaits = all.into_iter().find(|&it| it as u8 == awaits)?;
                self.outgoing.push_back(Flight {
                    serial,
                    receipt,
                    awaits,
                    is_on_this_connection: false,
                });
                self.last_serial = serial;
            }
            _ => return None,
        }
        Some(())
    }

    #[inline]
    pub(crate) fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    /// Brings the records up to date.
    #[inline]
    pub(crate) fn save(&mut self, client_id: &str) {
        let Some(stored) = &mut self.stored else { return };
        let Stored { owner, is_named, changed } = &mut **stored;
        for item in std::mem::take(changed) {
            if !std::mem::replace(is_named, true) {
                owner.put(&Record::Client(client_id));
            }
            let record = match item {
                Item::Incoming(id) => self.incoming.contains(&id).then_some(Record::Incoming(id)),
                Item::Outgoing(serial) => {
                    let found = self.outgoing.binary_search_by_key(&serial, |it| it.serial).ok();
                    found.map(|position| &self.outgoing[position]).map(|it| Record::Outgoing {
                        serial,
                        receipt: it.receipt,
                        awaits: it.awaits as u8,
                    })
                }
                Item::Client | Item::Will => None,
            };
            record.map_or_else(|| owner.delete(item), |record| owner.put(&record));
        }
    }

    /// For those that have been saved, and that no connection will take up.
    pub(crate) fn erase(self) {
        let Some(stored) = self.stored.as_ref().filter(|stored| stored.is_named) else { return };
        self.items().chain([Item::Client]).for_each(|item| stored.owner.delete(item));
    }

    fn items(&self) -> impl Iterator<Item = Item> {
        let incoming = self.incoming.iter().map(|&id| Item::Incoming(id));
        incoming.chain(self.outgoing.iter().filter_map(Flight::item))
    }

    #[inline]
    fn note(&mut self, item: impl Into<Option<Item>>) {
        if let Some(stored) = &mut self.stored {
            stored.changed.extend(item.into());
        }
    }
}

/// Their way to another node: each one's packet type, and then its id, or its serial and receipt.
impl Handshakes {
    const PUBREL: u8 = 6;

    pub(crate) fn prepare_to_move(&mut self) {
        self.follows_receipts = true;
    }

    pub(crate) fn pack(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for id in &self.incoming {
            out.put_u8(Self::PUBREL);
            out.put_u16(id.get());
        }
        for flight in &self.outgoing {
            out.put_u8(flight.awaits as u8);
            out.put_u64(flight.serial);
            out.put_u64(flight.receipt.get());
        }
        out
    }

    pub(crate) fn unpack(mut bytes: &[u8]) -> Option<Self> {
        let mut handshakes = Self { follows_receipts: true, ..Self::default() };
        while let Ok(awaits) = bytes.try_get_u8() {
            let record = if awaits == Self::PUBREL {
                Record::Incoming(NonZeroU16::new(bytes.try_get_u16().ok()?)?)
            } else {
                let later = handshakes.last_serial + 1..1 << 62;
                let serial = bytes.try_get_u64().ok().filter(|serial| later.contains(serial))?;
                Record::Outgoing {
                    serial,
                    receipt: Receipt::new(bytes.try_get_u64().ok()?)?,
                    awaits,
                }
            };
            handshakes.restore(&record)?;
        }
        Some(handshakes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handshakes_move_in_their_first_format() {
        let sample = b"\x06\0\x09\x05\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0\x07";
        let mut handshakes = Handshakes::unpack(sample).unwrap();
        assert_eq!(handshakes.pack(), sample);
        assert!(handshakes.remove_incoming(NonZeroU16::new(9).unwrap()));
        assert_eq!(handshakes.release(NonZeroU16::new(8).unwrap()), Receipt::new(7));
        assert!((4..sample.len()).all(|size| Handshakes::unpack(&sample[..size]).is_none()));
    }

    #[test]
    fn acknowledgements_in_any_order_find_their_messages_after_the_ids_have_gone_round() {
        let (mut handshakes, mut kept) = (Handshakes::default(), Vec::new());
        for number in 0..3 * IDS {
            let receipt = Receipt::new(number).unwrap();
            let id = handshakes.send(receipt, QoS::AtLeastOnce);
            if number % 1000 == 7 {
                kept.push((id, receipt));
            } else {
                assert_eq!(handshakes.finish(id, Awaits::Ack), Some(receipt));
            }
        }
        for (id, receipt) in kept.into_iter().rev() {
            assert_eq!(handshakes.finish(id, Awaits::Rec), None);
            assert_eq!(handshakes.finish(id, Awaits::Ack), Some(receipt));
            assert_eq!(handshakes.finish(id, Awaits::Ack), None);
        }
        assert!(handshakes.is_empty());
    }
}
