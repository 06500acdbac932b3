//! The broker on a journal that the test commits by hand.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use topicroute::Journal;

use super::*;
use crate::content::Content;
use crate::recovery::recover;

type Records = BTreeMap<Vec<u8>, Vec<u8>>;

struct Disk {
    journal: Journal<Content>,
    records: Records,
}

impl Disk {
    fn commit(&mut self) {
        let commit = self.journal.next_commit(Duration::ZERO).unwrap();
        for (key, value) in commit.changes() {
            match value {
                Some(value) => self.records.insert(key.to_vec(), value.to_vec()),
                None => self.records.remove(key),
            };
        }
        commit.confirm();
    }

    /// Sends `bytes`, and gives the answers, none of which may come before a commit.
    fn confirmed(&mut self, client: &mut Client<'_>, bytes: &[u8]) -> Vec<u8> {
        assert_eq!(client.send_raw(bytes), b"");
        self.commit();
        client.send_raw(b"")
    }

    fn connect<'a>(&mut self, world: &'a World, connect: v5::Connect) -> (Client<'a>, Vec<u8>) {
        let mut client = world.client(V311);
        let answers = self.confirmed(&mut client, &encoded(connect, V311));
        (client, answers)
    }
}

fn start(records: Records) -> anyhow::Result<(World, Disk)> {
    let world = World::with_flags(&["--data-dir", "unused"]);
    let (journal, recovered) =
        world.broker.router.recover(records.iter().map(Ok::<_, Infallible>))?;
    recover(&world.broker, &recovered, (world.now(), SystemTime::now()))?;
    Ok((world, Disk { journal, records }))
}

const SUBSCRIBE: &[u8] = b"\x82\x06\0\x01\0\x01t\x02";

/// A lasting client with two held copies, a message in each state of a handshake, and two wills. It never changes.
fn first_format() -> Records {
    let records: [(&[u8], &[u8]); 13] = [
        (b"\0", b"\x01\0\x09"),
        (b"\x01\0", b"\x02\0\x02t\0\0\0\0held"),
        (b"\x03\0\0", b"\x02a\0\0\0\x64\xf9\x10\0\x32\x03"),
        (b"\x03\0\x01t", b"\x02\0"),
        (b"\x03\0\x02\x02", b"\0\x01"),
        (b"\x03\0\x02\x08", b"\0\x02"),
        (b"\x04h\0\0\0\0\0\0\0\x01", b"a"),
        (b"\x04h\0\0\0\0\0\0\0\x01i\0\x2a", b""),
        (b"\x04h\0\0\0\0\0\0\0\x01o\0\0\0\0\0\x01\0\x04", b"\0\0\0\0\0\0\0\x07\x07"),
        (b"\x04h\0\0\0\0\0\0\0\x01o\0\0\0\0\0\x01\0\x05", b"\0\0\0\0\0\0\0\x08\x05"),
        (b"\x04h\0\0\0\0\0\0\0\x02", b"ended"),
        (
            b"\x04w\0\0\0\0\0\0\0\x03",
            b"\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\x03\xe8\xff\xff\xff\xff\xff\xff\xff\xff\x01\0\
              \0\0\0\0\0\0\0\x01b\0\0\0\0\0\0\0\x03ann\0\0\0\0\0\0\0\x01t\0\0\0\0late",
        ),
        (
            b"\x04w\0\0\0\0\0\0\0\x04",
            b"\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\0\0\0\0\0\0\0\xea\x60\x01\x01\
              \0\0\0\0\0\0\0\x01c\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\x01t\0\0\0\0soon",
        ),
    ];
    records.into_iter().map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}

#[test]
fn records_of_the_first_format_bring_back_handshakes_and_wills() {
    let (world, mut disk) = start(first_format()).unwrap();
    world.advance(0);
    let (mut client, answers) = disk.connect(&world, lasting("a", 0));
    let wanted: [&[u8]; 6] = [
        b"\x20\x02\x01\0",
        b"\x62\x02\0\x05",
        b"\x3a\x09\0\x01t\0\x03held",
        b"\x3c\x09\0\x01t\0\x06held",
        b"\x32\x09\0\x01t\0\x07soon",
        b"\x32\x09\0\x01t\0\x08late",
    ];
    assert_eq!(answers, wanted.concat());
    assert_eq!(client.send_raw(b"\x3c\x05\0\x01t\0\x2a"), b"\x50\x02\0\x2a");
    assert_eq!((world.stats().publishes, world.stats().retained), (2, 1));

    // A clean start leaves none of the broker's records.
    disk.connect(&world, hello("a"));
    assert_eq!(disk.records.keys().filter(|key| key[0] == 4).count(), 0);
}

#[test]
fn a_record_that_the_broker_never_wrote_refuses_the_start() {
    for key in first_format().into_keys().filter(|key| key[0] == 4) {
        let mut records = first_format();
        records.insert(key, b"\xff".to_vec());
        assert!(start(records).err().unwrap().to_string().contains("is malformed"));
    }
}

#[test]
fn each_step_of_both_handshakes_waits_for_the_disk() {
    let (world, mut disk) = start(Records::new()).unwrap();
    let (mut client, _) = disk.connect(&world, lasting("a", 0));
    assert_eq!(disk.confirmed(&mut client, SUBSCRIBE), b"\x90\x03\0\x01\x02");
    let records = disk.records.len();
    assert_eq!(
        disk.confirmed(&mut client, b"\x34\x05\0\x01t\0\x09"),
        b"\x50\x02\0\x09\x34\x05\0\x01t\0\x01"
    );
    assert_eq!(disk.confirmed(&mut client, b"\x62\x02\0\x09"), b"\x70\x02\0\x09");
    assert_eq!(disk.confirmed(&mut client, b"\x50\x02\0\x01"), b"\x62\x02\0\x01");
    assert_eq!(client.send_raw(b"\x70\x02\0\x01\xc0\0"), b"\xd0\0");
    assert_eq!(disk.confirmed(&mut client, b"\xa2\x05\0\x02\0\x01t"), b"\xb0\x02\0\x02");
    client.hang_up();
    disk.commit();
    assert_eq!(disk.records.len(), records - 1);
}

#[test]
fn a_failed_journal_takes_back_what_waited_and_says_why() {
    let (world, mut disk) = start(Records::new()).unwrap();
    let mut client = world.client(V5);
    disk.confirmed(&mut client, &encoded(lasting("a", 60), V5));
    disk.confirmed(&mut client, b"\x82\x07\0\x01\0\0\x01t\x01");
    let (large, mut late) = (client.message("t", AtLeastOnce, 1, &[0; 5000]), world.client(V5));
    assert_eq!(client.send(&[PING, &large].concat()), [Got::Pong]);
    assert_eq!(late.send(&encoded(lasting("b", 60), V5)), []);
    drop(disk);
    let last = client.send_raw(b"");
    assert_eq!((last[0], usize::from(last[1]) + 2, last[2]), (0xe0, last.len(), 0x83));
    assert_eq!((late.send(b""), late.is_closed()), (vec![], true));
    assert_eq!(
        world.try_connect(V5, hello("c")).1.reason_code,
        v5::ConnectAckReason::ServerUnavailable
    );
}

#[test]
fn a_subscriber_that_waits_for_a_slow_disk_has_not_stalled() {
    let (world, mut disk) = start(Records::new()).unwrap();
    let (mut reader, _) = disk.connect(&world, lasting("a", 0));
    disk.confirmed(&mut reader, SUBSCRIBE);
    let topic = topicroute::TopicName::new("t").unwrap();
    for _ in 0..70_000 {
        let message = topicroute::Message::new(topic, Content::new(b"", b"1")).qos(AtLeastOnce);
        world.broker.router.publish(message).unwrap();
    }
    (0..100).for_each(|_| world.advance(100));
    assert_eq!((world.stats().stalls, world.stats().dropped()), (0, 0));
}
