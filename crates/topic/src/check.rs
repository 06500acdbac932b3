//! The rules of validity. Length and characters are checked first, then wildcards, then depth.
//!
//! A vector scan says whether text is valid. Only text that fails it is taken through the rules
//! one by one, to name the error.

use crate::error::{TopicError, TopicErrorKind as Kind};
use crate::levels::Levels;
use crate::limits::Limits;
use crate::scan::{self, BLOCK};

pub(crate) const SHARE_PREFIX: &str = "$share/";

#[inline(always)]
pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, TopicError> {
    match scan::ascii(bytes) {
        Some(text) => Ok(text),
        None => str::from_utf8(bytes).map_err(|error| Kind::InvalidUtf8.at(error.valid_up_to())),
    }
}

#[inline(always)]
pub(crate) fn name(text: &str, limits: Limits) -> Result<(), TopicError> {
    if is_name(text, limits) { Ok(()) } else { diagnose_name(text, limits) }
}

#[inline]
pub(crate) fn filter(text: &str, limits: Limits) -> Result<(), TopicError> {
    if is_filter(text, limits) { Ok(()) } else { diagnose_filter(text, limits) }
}

pub(crate) fn subscription_filter(text: &str, limits: Limits) -> Result<(), TopicError> {
    let Some(wrapped) = text.strip_prefix(SHARE_PREFIX) else {
        return filter(text, limits);
    };
    string(text, limits)?;
    let (share_name, inner) = wrapped.split_once('/').unwrap_or((wrapped, ""));
    if share_name.is_empty() {
        return Err(Kind::ShareNameEmpty.at(SHARE_PREFIX.len()));
    }
    if let Some(offset) = find(share_name, *b"+#") {
        return Err(Kind::WildcardInShareName.at(SHARE_PREFIX.len() + offset));
    }
    if inner.is_empty() {
        return Err(Kind::ShareFilterMissing.at(text.len()));
    }
    let wrapper = text.len() - inner.len();
    filter(inner, limits).map_err(|error| error.kind().at(wrapper + error.offset()))
}

#[inline(always)]
fn is_name(text: &str, limits: Limits) -> bool {
    fits(text, limits) && !scan::has_wildcard_or_nul(text.as_bytes()) && is_shallow(text, limits)
}

#[inline(always)]
fn is_filter(text: &str, limits: Limits) -> bool {
    fits(text, limits)
        && !scan::has_stray_wildcard_or_nul(text.as_bytes())
        && is_shallow(text, limits)
}

#[inline(always)]
fn is_shallow(text: &str, limits: Limits) -> bool {
    // Text that is shorter than the limit of levels cannot be too deep.
    text.len() < limits.levels || scan::count_separators(text.as_bytes()) < limits.levels
}

/// Whether the length is allowed, and any control characters are.
#[inline(always)]
fn fits(text: &str, limits: Limits) -> bool {
    (1..=limits.bytes).contains(&text.len())
        && (limits.control_characters || control_character(text).is_none())
}

fn control_character(text: &str) -> Option<usize> {
    text.find(char::is_control)
}

#[cold]
fn diagnose_name(text: &str, limits: Limits) -> Result<(), TopicError> {
    string(text, limits)?;
    match find(text, *b"+#") {
        Some(offset) => Err(Kind::WildcardInName.at(offset)),
        None => depth(text, limits),
    }
}

#[cold]
fn diagnose_filter(text: &str, limits: Limits) -> Result<(), TopicError> {
    string(text, limits)?;
    filter_levels(text, limits)
}

/// The rules that names and filters share.
fn string(text: &str, limits: Limits) -> Result<(), TopicError> {
    if text.is_empty() {
        return Err(Kind::Empty.at(0));
    }
    if text.len() > limits.bytes {
        return Err(Kind::TooLong { length: text.len(), limit: limits.bytes }.at(limits.bytes));
    }
    if let Some(offset) = find(text, [0]) {
        return Err(Kind::Nul.at(offset));
    }
    if !limits.control_characters
        && let Some(offset) = control_character(text)
    {
        return Err(Kind::ControlCharacter.at(offset));
    }
    Ok(())
}

fn filter_levels(text: &str, limits: Limits) -> Result<(), TopicError> {
    let bytes = text.as_bytes();
    let mut from = 0;
    while let Some(found) = find(&text[from..], *b"+#") {
        let offset = from + found;
        let (before, after) = (bytes[..offset].last(), bytes.get(offset + 1));
        if [before, after].into_iter().flatten().any(|&neighbour| neighbour != b'/') {
            return Err(Kind::WildcardNotAlone.at(offset));
        }
        if bytes[offset] == b'#' && after.is_some() {
            return Err(Kind::HashNotLast.at(offset));
        }
        from = offset + 1;
    }
    depth(text, limits)
}

fn depth(text: &str, limits: Limits) -> Result<(), TopicError> {
    if text.len() < limits.levels {
        return Ok(());
    }
    let allowed: usize = Levels::new(text).take(limits.levels).map(|level| level.len() + 1).sum();
    if allowed > text.len() {
        Ok(())
    } else {
        Err(Kind::TooDeep { limit: limits.levels }.at(allowed))
    }
}

#[inline]
fn find<const N: usize>(text: &str, needles: [u8; N]) -> Option<usize> {
    text.as_bytes().chunks(BLOCK).enumerate().find_map(|(index, block)| {
        let found = scan::positions(block, needles);
        (found != 0).then(|| index * BLOCK + found.trailing_zeros() as usize)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A scan that refused valid text would only be slow, so no test of the public API sees that.
    fn assert_scans_agree(text: &str, limits: Limits) {
        let expected = [diagnose_name(text, limits).is_ok(), diagnose_filter(text, limits).is_ok()];
        assert_eq!(
            [is_name(text, limits), is_filter(text, limits)],
            expected,
            "{text:?} {limits:?}"
        );
    }

    /// Every string of up to `most` characters that the rules tell apart.
    fn patterns(most: u32) -> impl Iterator<Item = String> {
        const CHARACTERS: [char; 5] = ['a', '/', '+', '#', '\0'];
        let spell = |number: usize, length| {
            (0..length).map(|place| CHARACTERS[number / 5_usize.pow(place) % 5]).collect()
        };
        (0..=most).flat_map(move |length| (0..5_usize.pow(length)).map(move |it| spell(it, length)))
    }

    #[test]
    fn the_scans_agree_with_the_rules_on_all_short_text() {
        for text in patterns(6) {
            for levels in [0, 1, 2, 3, 128] {
                assert_scans_agree(&text, Limits::new().max_levels(levels));
            }
            assert_scans_agree(&text, Limits::new().max_bytes(4));
        }
    }

    #[test]
    fn the_scans_agree_with_the_rules_at_every_position() {
        for pattern in patterns(3) {
            for before in 0..200 {
                for after in [0, 1, 2, 7, 15, 16, 61, 62, 63, 64, 130] {
                    let text = ["x".repeat(before), pattern.clone(), "y".repeat(after)].concat();
                    assert_scans_agree(&text, Limits::new());
                    assert_scans_agree(&text, Limits::new().max_levels(2));
                }
            }
        }
    }

    #[test]
    fn the_scans_agree_with_the_rules_at_the_limits() {
        for level in ["/", "+/", "ab/", "ü/", "\t/", "\u{9f}/", "a-longer-level-than-most/"] {
            for count in 1..150 {
                for last in ["", "z", "+", "#"] {
                    let text = level.repeat(count) + last;
                    for extra in [0, 1] {
                        let limits = Limits::PROTOCOL;
                        assert_scans_agree(&text, limits.max_levels(count + extra));
                        assert_scans_agree(&text, limits.max_bytes(text.len() - extra));
                        assert_scans_agree(&text, limits.allow_control_characters(extra == 0));
                    }
                }
            }
        }
    }
}
