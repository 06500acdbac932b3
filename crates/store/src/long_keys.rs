//! A filter can be longer than fjall lets a key be. So a long key is stored as its start and its
//! hash, and the rest of it goes in front of the value, after its length in four bytes.

use std::error::Error;

use fjall::Slice;
use sha2::{Digest, Sha256};

const LONGEST: usize = 1024;

type Record = (Slice, Slice);

pub(crate) type Read = Result<Record, Box<dyn Error + Send + Sync>>;

pub(crate) fn stored_key(key: &[u8]) -> Slice {
    if key.len() <= LONGEST {
        return key.into();
    }
    [&key[..LONGEST], &Sha256::digest(key)[..]].concat().into()
}

pub(crate) fn stored_value(key: &[u8], value: &[u8]) -> Slice {
    match key.get(LONGEST..) {
        Some(rest @ [_, ..]) => [&(rest.len() as u32).to_be_bytes(), rest, value].concat().into(),
        _ => value.into(),
    }
}

/// The records as they were given, in the order of their whole keys.
pub(crate) fn restored(
    stored: impl Iterator<Item = fjall::Result<Record>>,
) -> impl Iterator<Item = Read> {
    // Those that start alike are side by side, but in the order of their hashes.
    let (mut stored, mut run) = (stored.peekable(), Vec::<Record>::new());
    std::iter::from_fn(move || {
        let is_in_run = |run: &[Record], key: &[u8]| {
            key.len() > LONGEST && run.first().is_none_or(|it| it.0[..LONGEST] == key[..LONGEST])
        };
        if run.is_empty() {
            while let Some(Ok(record)) =
                stored.next_if(|next| next.as_ref().is_ok_and(|(key, _)| is_in_run(&run, key)))
            {
                let Some(record) = whole(&record) else {
                    return Some(Err("a long key is malformed".into()));
                };
                run.push(record);
            }
            run.sort_unstable_by(|one, other| other.0.cmp(&one.0));
        }
        run.pop().map(Ok).or_else(|| Some(stored.next()?.map_err(Into::into)))
    })
}

fn whole((stored, value): &Record) -> Option<Record> {
    let (length, value) = value.split_first_chunk()?;
    let (rest, value) = value.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    let key = [&stored[..LONGEST], rest].concat();
    (stored_key(&key) == *stored).then(|| (key.into(), value.into()))
}
