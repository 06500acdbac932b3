//! Lists of subscriptions and of topics, as people save them.
//!
//! A byte-order mark, CRLF, blank rows, and the title and header of two columns belong to the file.
//! All else belongs to a topic, which is never trimmed: what looks like a slip gets a warning.

mod lines;
mod warnings;

use std::fmt::Display;

use topicroute::{Limits, SubscriptionFilter, TopicName};

pub use self::lines::Lines;
pub use self::warnings::InputWarnings;
use self::warnings::{SUBSCRIBER_HEADINGS, TITLE, TOPIC_HEADINGS, is_heading};
use crate::document::InputError;
use crate::text::quoted;

/// A list is held in memory, so an endless one must be refused.
const MOST_ROWS: usize = 100_000_000;
const MOST_BYTES: u64 = 4 << 30;

/// How many rows may stand above a header.
const TITLE_ROWS: usize = 4;

/// What most filters have, and few names or titles do.
const FILTER_MARKS: [char; 3] = ['/', '+', '#'];

/// Reads rows of `subscriber<TAB>filter`, or of a filter alone. `visit` gets each one's line too.
pub fn subscriptions(
    lines: &mut Lines,
    limits: Limits,
    mut visit: impl FnMut(usize, Option<&str>, &SubscriptionFilter) -> Result<(), String>,
) -> Result<InputWarnings, InputError> {
    let (mut top, mut warnings) = (Vec::new(), InputWarnings::default());
    // A title has no columns, so the first row that has them is the only one that can be a header.
    let mut has_columns = false;
    while !has_columns && top.len() <= TITLE_ROWS && advance(lines)? {
        let row = lines.row().map_err(|cause| lines.error(cause))?;
        has_columns = columns(row).0.is_some();
        top.push((lines.number, row.to_owned()));
    }
    let has_header = is_header(&top, lines, &mut warnings);

    let mut take = |lines: &Lines, line, row: &str| {
        let (subscriber, text) = columns(row);
        if let Some(oddity) = misplacement(row, has_header) {
            warnings.keep(lines, line, text, oddity);
        }
        warnings.check(lines, line, text);
        let filter = SubscriptionFilter::new_within(text, limits);
        let taken = match filter {
            _ if text.contains('\t') => {
                Err("more than one tab; expected subscriber<TAB>filter".to_owned())
            }
            Ok(filter) => visit(line, subscriber, filter),
            Err(cause) => Err(invalid("filter", text, cause)),
        };
        taken.map_err(|cause| lines.place.error_on(line, cause))
    };
    top.iter().filter(|_| !has_header).try_for_each(|(line, row)| take(lines, *line, row))?;
    while advance(lines)? {
        take(lines, lines.number, lines.row().map_err(|cause| lines.error(cause))?)?;
    }
    Ok(warnings)
}

/// Reads one topic name a row. There must be some.
pub fn topics(
    lines: &mut Lines,
    limits: Limits,
    mut visit: impl FnMut(&TopicName),
) -> Result<InputWarnings, InputError> {
    let mut warnings = InputWarnings::default();
    while advance(lines)? {
        visit(topic(lines, limits, &mut warnings).map_err(|cause| lines.error(cause))?);
    }
    if lines.rows == 0 { Err(lines.place.error("there is no topic")) } else { Ok(warnings) }
}

/// The current line as a topic, or why it is none.
pub fn topic<'a>(
    lines: &'a Lines,
    limits: Limits,
    warnings: &mut InputWarnings,
) -> Result<&'a TopicName, String> {
    let text = lines.row()?;
    let topic =
        TopicName::new_within(text, limits).map_err(|cause| invalid("topic name", text, cause))?;
    warnings.check(lines, lines.number, text);
    Ok(topic)
}

fn advance(lines: &mut Lines) -> Result<bool, InputError> {
    let has_row = lines.advance()?;
    if lines.rows > MOST_ROWS || lines.bytes > MOST_BYTES {
        return Err(lines.error("the list is over the limit of 100 million rows or 4 GiB"));
    }
    Ok(has_row)
}

/// Spreadsheets pad a row with empty cells.
fn columns(row: &str) -> (Option<&str>, &str) {
    let row = row.trim_end_matches('\t');
    row.split_once('\t').map_or((None, row), |(subscriber, filter)| (Some(subscriber), filter))
}

/// Whether the last of the top rows is a header, and so the others a title.
fn is_header(top: &[(usize, String)], lines: &Lines, warnings: &mut InputWarnings) -> bool {
    let Some(((line, row), title)) = top.split_last() else { return false };
    match columns(row) {
        (None, _) => false,
        (_, text) if !is_heading(text, TOPIC_HEADINGS) => false,
        (Some(subscriber), _) if is_heading(subscriber, SUBSCRIBER_HEADINGS) => true,
        _ if title.iter().any(|(_, row)| row.contains(FILTER_MARKS)) => false,
        _ => {
            warnings.note(lines, *line, row, TITLE, "is left out with any row above it");
            true
        }
    }
}

/// Why a row's filter may be something else.
fn misplacement(row: &str, has_header: bool) -> Option<&'static str> {
    let (subscriber, text) = columns(row);
    let is_plain = !text.contains(FILTER_MARKS);
    match subscriber {
        Some(_) if !is_plain => None,
        Some(cell) if cell.contains(FILTER_MARKS) => {
            Some("is in the second column, where the filter goes")
        }
        Some(cell) if is_heading(text, TOPIC_HEADINGS) || is_heading(cell, SUBSCRIBER_HEADINGS) => {
            Some(TITLE)
        }
        None if has_header || (is_plain && row.ends_with('\t')) => Some("is alone in its row"),
        _ => None,
    }
}

fn invalid(what: &str, text: &str, cause: impl Display) -> String {
    let hint = match text {
        _ if text.starts_with('"') => "; save the file without quotes",
        _ if text.starts_with("# ") => "; a list has no comments, since '#' is a wildcard",
        _ if text.trim() != text => "; white space around it counts",
        _ => "",
    };
    format!("{} is not a valid {what}: {cause}{hint}", quoted(text))
}
