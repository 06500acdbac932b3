//! `match`, `covers` and `validate`: one question, and its answer with a reason.

use std::ffi::{OsStr, OsString};

use anyhow::{Result, anyhow};
use topicroute::{Limits, SubscriptionFilter, TopicError, TopicName};
use topicroute_cli::note;
use topicroute_cli::output::print;
use unicode_width::UnicodeWidthStr;

use crate::Coverage;

/// How many characters are shown on each side of a fault.
const CONTEXT: usize = 60;

pub(super) fn matches(filter_text: &OsStr, topic_text: &OsStr) -> Result<bool> {
    let (filter, topic) = (filter(filter_text)?, topic(topic_text)?);
    let reason = filter.filter().explain(topic);
    let verb = if reason.is_match() { "matches" } else { "does not match" };
    print(format_args!("{filter:?} {verb} {topic:?}: {reason}\n"))?;
    Ok(reason.is_match())
}

pub(super) fn covers(outer_text: &OsStr, inner_text: &OsStr) -> Result<bool> {
    let (outer, inner) = (filter(outer_text)?, filter(inner_text)?);
    let gap = Coverage::new([outer.filter()]).gap(inner.filter())?;
    print(match &gap {
        Some(witness) => {
            let reason = outer.filter().explain(witness);
            format!("{outer:?} does not cover {inner:?}: it misses {witness:?}, as {reason}\n")
        }
        None if inner.filter().covers(outer.filter()) => {
            format!("{outer:?} covers {inner:?}: they match the same topics\n")
        }
        None => format!("{outer:?} covers {inner:?}: it matches all of its topics, and more\n"),
    })?;
    Ok(gap.is_none())
}

pub(super) fn validate(as_filter: Option<OsString>, as_topic: Option<OsString>) -> Result<bool> {
    let verdict = match as_filter {
        Some(text) => filter(&text).map(|filter| {
            let what = match filter.share_name() {
                Some(name) => {
                    format!("shared subscription: group {name:?}, filter {:?}", filter.filter())
                }
                None => "filter".to_owned(),
            };
            (
                format!("{filter:?} is a valid {what}"),
                SubscriptionFilter::new(filter.as_str()).err(),
            )
        }),
        None => topic(&as_topic.unwrap_or_default()).map(|topic| {
            (format!("{topic:?} is a valid topic name"), TopicName::new(topic.as_str()).err())
        }),
    };
    match &verdict {
        Ok((sentence, beyond_defaults)) => {
            print(format_args!("{sentence}\n"))?;
            if let Some(cause) = beyond_defaults {
                note!("warning: MQTT allows it, but by default topicroute does not: {cause}");
            }
        }
        Err(fault) => print(format_args!("{fault}\n"))?,
    }
    Ok(verdict.is_ok())
}

pub(super) fn filter(text: &OsStr) -> Result<&SubscriptionFilter> {
    let bytes = text.as_encoded_bytes();
    SubscriptionFilter::from_bytes_within(bytes, Limits::PROTOCOL)
        .map_err(|fault| anyhow!("invalid filter: {fault}\n{}", with_caret(bytes, fault)))
}

pub(super) fn topic(text: &OsStr) -> Result<&TopicName> {
    let bytes = text.as_encoded_bytes();
    TopicName::from_bytes_within(bytes, Limits::PROTOCOL)
        .map_err(|fault| anyhow!("invalid topic name: {fault}\n{}", with_caret(bytes, fault)))
}

/// The text around a fault, and a line with a caret under it.
fn with_caret(bytes: &[u8], fault: TopicError) -> String {
    let text = String::from_utf8_lossy(bytes);
    let (before, after) = text.split_at(text.floor_char_boundary(fault.offset()));
    let start = before.char_indices().nth_back(CONTEXT - 1).map_or(0, |(start, _)| start);
    let end = after.char_indices().nth(CONTEXT).map_or(after.len(), |(end, _)| end);
    let dots = |is_cut| if is_cut { "..." } else { "" };
    let escaped = topicroute_cli::text::escaped;
    let left = format!("  {}{}", dots(start > 0), escaped(&before[start..]));
    let right = format!("{}{}", escaped(&after[..end]), dots(end < after.len()));
    format!("{left}{right}\n{}^", " ".repeat(left.width()))
}
