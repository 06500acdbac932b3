//! The rules of validity. Length and characters are checked first, then wildcards, then depth.

use crate::scan::{self, BLOCK};
use crate::{Levels, Limits, TopicError, TopicErrorKind as Kind};

pub(crate) const SHARE_PREFIX: &str = "$share/";

#[inline]
pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, TopicError> {
    str::from_utf8(bytes).map_err(|error| Kind::InvalidUtf8.at(error.valid_up_to()))
}

#[inline]
pub(crate) fn name(text: &str, limits: Limits) -> Result<(), TopicError> {
    // One scan clears the usual name, which is too short to be too long or too deep.
    let is_short =
        (1..=BLOCK.min(limits.bytes)).contains(&text.len()) && text.len() < limits.levels;
    if is_short && limits.control_characters && scan::positions(text.as_bytes(), *b"\0+#") == 0 {
        return Ok(());
    }
    any_name(text, limits)
}

fn any_name(text: &str, limits: Limits) -> Result<(), TopicError> {
    string(text, limits)?;
    match find(text, *b"+#") {
        Some(offset) => Err(Kind::WildcardInName.at(offset)),
        None => depth(text, limits),
    }
}

pub(crate) fn filter(text: &str, limits: Limits) -> Result<(), TopicError> {
    string(text, limits)?;
    filter_levels(text, limits)
}

pub(crate) fn subscription_filter(text: &str, limits: Limits) -> Result<(), TopicError> {
    string(text, limits)?;
    let Some(wrapped) = text.strip_prefix(SHARE_PREFIX) else {
        return filter_levels(text, limits);
    };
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
    filter_levels(inner, limits).map_err(|error| error.kind().at(wrapper + error.offset()))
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
        && let Some(offset) = text.find(char::is_control)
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
