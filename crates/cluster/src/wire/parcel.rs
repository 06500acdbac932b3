//! Anything that a node sends, cut into NATS messages and put together again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Format 1 was a bare frame in each NATS message.
const FORMAT: u8 = 2;

/// A slow link carries one of these well within the time that a ping may take.
const LARGEST_FRAGMENT: usize = 256 << 10;
const LARGEST_HEADER: usize = 128;

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    format: u8,
    origin: &'a str,
    epoch: u64,
    number: u64,
    index: u32,
    count: u32,
}

pub(crate) struct Parcel {
    /// The sender's name, and which run of it.
    pub(crate) origin: String,
    pub(crate) epoch: u64,
    pub(crate) bytes: Bytes,
}

/// What a parcel for one node starts with.
#[derive(Serialize, Deserialize)]
pub(crate) enum Note {
    /// Its [items](super::batch) follow. `before` counts the messages in the epoch's earlier batches.
    Batch { before: u64, last_stamp: u64 },
    /// The stamps up to which the sender has routed what it was sent, in each lane.
    Progress([u64; 2]),
    /// It routes by the receiver's record with this number.
    Seen(u64),
    /// All that it had routed before that record has been sent to the receiver.
    Synced(u64),
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("these types have no map or sequence of unknown length")
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}

/// The bodies of NATS messages for a parcel made of `parts`. Numbers rise within an epoch.
pub(crate) fn fragments(
    (origin, epoch, number): (&str, u64, u64),
    parts: &[&[u8]],
    max_payload: usize,
) -> Vec<Bytes> {
    let room = max_payload.min(LARGEST_FRAGMENT).saturating_sub(LARGEST_HEADER).max(1);
    let mut left: usize = parts.iter().map(|part| part.len()).sum();
    let (count, mut parts, mut part) = (left.div_ceil(room).max(1) as u32, parts.iter(), &[][..]);
    let fragment = |index| {
        let mut out = encode(&Header { format: FORMAT, origin, epoch, number, index, count });
        let end = out.len() + left.min(room);
        out.reserve_exact(left.min(room));
        left -= left.min(room);
        while out.len() < end {
            let (taken, rest) = part.split_at(part.len().min(end - out.len()));
            out.extend_from_slice(taken);
            part = if rest.is_empty() { parts.next().copied().unwrap_or_default() } else { rest };
        }
        Bytes::from(out)
    };
    (0..count).map(fragment).collect()
}

/// Fragments may come twice, and out of order. Each sender has one parcel under way at most.
#[derive(Default)]
pub(crate) struct Assembler(AHashMap<String, Partial>);

struct Partial {
    id: (u64, u64),
    /// `None` once it is whole.
    fragments: Option<BTreeMap<u32, Bytes>>,
    /// Where its first fragment is in a stream.
    sequence: u64,
    began: Instant,
}

/// It is no parcel of this format.
pub(crate) struct Malformed;

impl Assembler {
    pub(crate) fn add(&mut self, body: &Bytes, sequence: u64) -> Result<Option<Parcel>, Malformed> {
        let (header, rest) =
            postcard::take_from_bytes::<Header<'_>>(body).map_err(|_| Malformed)?;
        let Header { format, origin, epoch, number, index, count } = header;
        if format != FORMAT || index >= count {
            return Err(Malformed);
        }
        let parcel = |bytes| Ok(Some(Parcel { origin: origin.to_owned(), epoch, bytes }));
        if let Some(known) = self.0.get_mut(origin).filter(|known| known.id < (epoch, number)) {
            let (fragments, began) = ((count > 1).then(BTreeMap::new), Instant::now());
            *known = Partial { id: (epoch, number), fragments, sequence, began };
        }
        if count == 1 {
            return parcel(body.slice_ref(rest));
        }
        let (id, fragments, began) = ((epoch, number), Some(BTreeMap::new()), Instant::now());
        let new = Partial { id, fragments, sequence, began };
        let partial = self.0.entry(origin.to_owned()).or_insert(new);
        let Some(fragments) = partial.fragments.as_mut().filter(|_| partial.id == id) else {
            return Ok(None);
        };
        fragments.insert(index, body.slice_ref(rest));
        match partial.fragments.take_if(|fragments| fragments.len() == count as usize) {
            Some(whole) => parcel(Vec::from_iter(whole.into_values()).concat().into()),
            None => Ok(None),
        }
    }

    /// Where in the stream the oldest unfinished parcel starts.
    pub(crate) fn first_needed(&self) -> Option<u64> {
        self.0.values().filter(|it| it.fragments.is_some()).map(|it| it.sequence).min()
    }

    pub(crate) fn forget_older_than(&mut self, age: Duration) {
        self.0.retain(|_, partial| partial.began.elapsed() < age);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parcel_comes_whole_and_once_from_fragments_in_any_order() {
        let (mut random, mut assembler) = (fastrand::Rng::with_seed(1), Assembler::default());
        let mut late = Vec::new();
        for number in 1..300 {
            let parts =
                [(); 3].map(|()| vec![random.u8(..); random.usize(..2) * random.usize(..400)]);
            let mut all = fragments(("a", 7, number), &parts.each_ref().map(|it| &it[..]), 200);
            assert!(all.iter().all(|fragment| fragment.len() <= 200));
            let repeats = if all.len() > 1 { all.clone() } else { Vec::new() };
            all.extend(repeats.clone());
            random.shuffle(&mut all);
            all.splice(1..1, std::mem::replace(&mut late, repeats));
            let whole = all.iter().filter_map(|it| assembler.add(it, number).ok().unwrap());
            assert_eq!(Vec::from_iter(whole.map(|parcel| parcel.bytes)), [parts.concat()]);
        }
    }

    #[test]
    fn the_second_format_stays_as_it_is() {
        let note = encode(&Note::Batch { before: 3, last_stamp: 4 });
        assert_eq!(
            fragments(("a", 1, 2), &[&note, b"x"], 200),
            [&b"\x02\x01a\x01\x02\0\x01\0\x03\x04x"[..]]
        );
        for body in [&b""[..], b"hello", b"\x01\x01a\x01\x02\0\x01", b"\x02\x01a\x01\x02\x01\x01"] {
            assert!(Assembler::default().add(&Bytes::from_static(body), 0).is_err());
        }
    }
}
