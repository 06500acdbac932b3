//! One commit's records. Each key is written once, and one that comes and goes within it never.

use std::ops::Range;

use ahash::AHashMap;

use super::key::KeyBytes;

#[derive(Default)]
pub(crate) struct Writes {
    by_key: AHashMap<KeyBytes, Write>,
    values: Vec<u8>,
}

struct Write {
    /// `None` deletes the key.
    value: Option<Range<usize>>,
    /// Whether it is known that no earlier commit left this key.
    is_new: bool,
}

impl Writes {
    pub(super) fn put(&mut self, key: KeyBytes, is_new: bool, encode: impl FnOnce(&mut Vec<u8>)) {
        let start = self.values.len();
        encode(&mut self.values);
        let write = self.by_key.entry(key).or_insert(Write { value: None, is_new });
        write.value = Some(start..self.values.len());
    }

    pub(super) fn delete(&mut self, key: KeyBytes) {
        if self.by_key.remove(&key).is_none_or(|write| !write.is_new) {
            self.by_key.insert(key, Write { value: None, is_new: false });
        }
    }

    pub(super) fn put_or_delete<T>(
        &mut self,
        key: KeyBytes,
        value: Option<T>,
        encode: impl FnOnce(&mut Vec<u8>, T),
    ) {
        match value {
            Some(value) => self.put(key, false, |out| encode(out, value)),
            None => self.delete(key),
        }
    }

    /// In the order of their keys, which a database takes soonest.
    pub(crate) fn sorted(&self) -> impl ExactSizeIterator<Item = (&[u8], Option<&[u8]>)> {
        let value = |write: &Write| write.value.clone().map(|range| &self.values[range]);
        let mut all = Vec::from_iter(self.by_key.iter().map(|(key, it)| (&key[..], value(it))));
        all.sort_unstable_by_key(|&(key, _)| key);
        all.into_iter()
    }
}
