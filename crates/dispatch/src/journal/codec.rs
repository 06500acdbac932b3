//! Numbers and text in keys and values.

use topicroute_topic::{Limits, SubscriptionFilter, TopicName};

/// A number below this takes one byte. Any other has a byte for its length, and then its bytes from
/// the highest that is not zero. So keys sort as their numbers do.
const SMALL: u8 = 248;

pub(super) fn put_number(out: &mut impl Extend<u8>, number: u64) {
    if number < SMALL.into() {
        return out.extend([number as u8]);
    }
    let zeros = number.leading_zeros() as u8 / 8;
    out.extend([u8::MAX - zeros]);
    out.extend(number.to_be_bytes().into_iter().skip(zeros.into()));
}

/// None is zero, and any other is one more than itself.
pub(super) fn put_optional(out: &mut Vec<u8>, number: Option<u64>) {
    put_number(out, number.map_or(0, |number| number.saturating_add(1)));
}

/// Its optional length, and its bytes.
pub(super) fn put_text<'a>(out: &mut Vec<u8>, text: impl Into<Option<&'a str>>) {
    let text = text.into();
    put_optional(out, text.map(|text| text.len() as u64));
    out.extend_from_slice(text.unwrap_or_default().as_bytes());
}

/// Whatever limits the embedder checked it against.
pub(super) fn name(text: &str) -> Option<&TopicName> {
    TopicName::new_within(text, Limits::PROTOCOL).ok()
}

pub(super) fn filter(text: &str) -> Option<&SubscriptionFilter> {
    SubscriptionFilter::new_within(text, Limits::PROTOCOL).ok()
}

/// Each method gives `None` for bytes that no writer writes.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn number(&mut self) -> Option<u64> {
        let first = *self.0.split_off_first()?;
        if first < SMALL {
            return Some(first.into());
        }
        let bytes = self.0.split_off(..=usize::from(first - SMALL))?;
        let number = bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        (bytes[0] != 0 && number >= SMALL.into()).then_some(number)
    }

    /// One that can be counted on from without overflow.
    pub(super) fn counter(&mut self) -> Option<u64> {
        self.number().filter(|&number| number < 1 << 62)
    }

    pub(super) fn optional(&mut self) -> Option<Option<u64>> {
        Some(self.number()?.checked_sub(1))
    }

    pub(super) fn optional_text(&mut self) -> Option<Option<&'a str>> {
        let Some(length) = self.optional()? else { return Some(None) };
        str::from_utf8(self.0.split_off(..length.try_into().ok()?)?).ok().map(Some)
    }

    pub(super) fn optional_checked<T>(
        &mut self,
        check: fn(&'a str) -> Option<T>,
    ) -> Option<Option<T>> {
        self.optional_text()?.map_or(Some(None), |text| check(text).map(Some))
    }

    pub(super) fn text(&mut self) -> Option<&'a str> {
        self.optional_text()?
    }

    /// Gives `value` if nothing is left.
    pub(super) fn end<T>(self, value: T) -> Option<T> {
        self.0.is_empty().then_some(value)
    }
}

#[cfg(all(test, not(topicroute_loom)))]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_back_and_sort_as_their_bytes_do() {
        let mut numbers = vec![0, 247, 248, u64::MAX];
        numbers.extend((1..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]));
        numbers.sort_unstable();
        let encoded = Vec::from_iter(numbers.iter().map(|&number| {
            let mut bytes = Vec::new();
            put_number(&mut bytes, number);
            let mut reader = Reader(&bytes);
            assert_eq!((reader.number(), reader.0.len()), (Some(number), 0));
            bytes
        }));
        assert!(encoded.is_sorted());
    }

    #[test]
    fn a_number_has_one_spelling() {
        for bytes in [&[][..], &[248], &[248, 247], &[249, 0, 250], &[255, 1, 2]] {
            assert_eq!(Reader(bytes).number(), None, "{bytes:?}");
        }
    }
}
