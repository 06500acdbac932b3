//! Lists of subscriptions and of topics, as people save them.
//!
//! A byte-order mark, CRLF, blank rows, and the title, header and quotes of columns belong to the file.
//! All else belongs to a topic, which is never trimmed: what looks like a slip gets a warning.

mod columns;
mod lines;
mod warnings;

use std::fmt::Display;

use topicroute::{Limits, SubscriptionFilter, TopicName};

pub(crate) use self::columns::TITLE_ROWS;
use self::columns::{Cells, Columns, FILTER_MARKS, SEPARATORS, cells};
pub use self::lines::Lines;
#[cfg(feature = "capture")]
pub(crate) use self::lines::STRAY_RETURN;
pub use self::warnings::InputWarnings;
use self::warnings::{SUBSCRIBER_HEADINGS, TITLE, TOPIC_HEADINGS, is_heading};
use crate::document::InputError;
use crate::text::quoted;

/// A list is held in memory, so an endless one must be refused.
const MOST_ROWS: usize = 100_000_000;
const MOST_BYTES: u64 = 4 << 30;

const OPEN_QUOTE: &str = "a quote is not closed; a cell cannot go on in the next line";

/// Reads rows of a subscriber, a filter and perhaps a QoS, or of a filter alone, or the columns
/// that a header names. `visit` gets each one's line too.
pub fn subscriptions(
    lines: &mut Lines,
    limits: Limits,
    mut visit: impl FnMut(usize, Option<&str>, &SubscriptionFilter) -> Result<(), String>,
) -> Result<InputWarnings, InputError> {
    let separator = columns::separator(&Vec::from_iter(lines.top().flat_map(str::from_utf8)));
    let (mut top, mut warnings) = (Vec::new(), InputWarnings::default());
    // A title has no columns, so the first row that has them is the only one that can be a header.
    let mut has_columns = false;
    while !has_columns && top.len() <= TITLE_ROWS && advance(lines)? {
        let row = lines.row().map_err(|cause| lines.error(cause))?;
        has_columns = cells(row, separator).len() > 1;
        top.push((lines.number, row.to_owned()));
    }
    let header = header(&top, separator, lines, &mut warnings);
    if let Some((line, row)) = top.last().filter(|_| header.is_none() && separator != '\t') {
        warnings.note(
            lines,
            *line,
            row,
            "looks like several columns",
            "is read so; a header would settle that",
        );
    }

    let mut take = |lines: &Lines, line, row: &str| {
        let cells = cells(row, separator);
        if cells.is_empty() {
            return Ok(());
        }
        let taken = subscription(&cells, header).and_then(|(subscriber, text)| {
            let is_padded = row.ends_with(separator);
            if let Some(oddity) = misplacement(subscriber, text, header, is_padded) {
                warnings.keep(lines, line, text, oddity);
            }
            warnings.check(lines, line, text);
            let filter = SubscriptionFilter::new_within(text, limits);
            visit(line, subscriber, filter.map_err(|cause| invalid("filter", text, cause))?)
        });
        taken.map_err(|cause| lines.place.error_on(line, cause))
    };
    top.iter().filter(|_| header.is_none()).try_for_each(|(line, row)| take(lines, *line, row))?;
    while advance(lines)? {
        take(lines, lines.number, lines.row().map_err(|cause| lines.error(cause))?)?;
    }
    Ok(warnings)
}

fn is_open(cell: &str) -> bool {
    cell.starts_with('"') && cell.matches('"').count() == 1
}

/// A row's subscriber and filter.
fn subscription<'a>(
    cells: &'a Cells<'_>,
    header: Option<Columns>,
) -> Result<(Option<&'a str>, &'a str), String> {
    const TOO_WIDE: &str =
        "more cells than the header has; put a filter with a separator in quotes";
    const NO_HEADER: &str = "expected a subscriber, a filter and perhaps a QoS of 0, 1 or 2; \
                             other columns need a header";
    let cell = |at: usize| cells.get(at).map_or("", |cell| cell);

    match (header, &cells[..]) {
        (Some(_), [.., last]) if is_open(last) => Err(OPEN_QUOTE.to_owned()),
        (_, [filter]) => Ok((None, filter)),
        (Some(Columns { subscriber, filter, count }), _) if cells.len() <= count => {
            Ok((subscriber.map(cell), cell(filter)))
        }
        (Some(_), _) => Err(TOO_WIDE.to_owned()),
        (None, [subscriber, filter]) => Ok((Some(subscriber), filter)),
        (None, [subscriber, filter, qos]) if matches!(qos.trim(), "0" | "1" | "2") => {
            Ok((Some(subscriber), filter))
        }
        (None, _) => Err(NO_HEADER.to_owned()),
    }
}

/// Reads a table whose header names some of `columns`, each by any of its headings. `visit` gets
/// each row's cells in that order, and `None` for an empty one. No error repeats a cell.
pub fn named_columns<const N: usize>(
    lines: &mut Lines,
    columns: [&[&str]; N],
    wanted_header: &str,
    mut visit: impl FnMut([Option<String>; N]) -> Result<(), &'static str>,
) -> Result<(), InputError> {
    let (separator, width, places) = loop {
        if !advance(lines)? || lines.rows > TITLE_ROWS + 1 {
            return Err(lines.place.error(format_args!("expected {wanted_header}")));
        }
        let row = lines.row().map_err(|cause| lines.error(cause))?;
        let readings = SEPARATORS.map(|separator| {
            let cells = cells(row, separator);
            let place = |heading| cells.iter().position(|cell| is_heading(cell, &[heading]));
            (
                separator,
                cells.len(),
                columns.map(|headings| headings.iter().copied().find_map(place)),
            )
        });
        let named = |(.., places): &(_, _, [Option<usize>; N])| places.iter().flatten().count();
        if let Some(header) =
            readings.into_iter().rev().max_by_key(named).filter(|it| named(it) > 0)
        {
            break header;
        }
    };
    while advance(lines)? {
        let row = lines.row().map_err(|cause| lines.error(cause))?;
        let cells = cells(row, separator);
        let cell = |place: Option<usize>| {
            cells.get(place?).filter(|cell| !cell.is_empty()).map(ToString::to_string)
        };
        let taken = match cells.len() {
            0 => Ok(()),
            _ if row.matches('"').count() % 2 == 1 && cells.iter().any(|cell| is_open(cell)) => {
                Err(OPEN_QUOTE)
            }
            _ if width > 1 && !row.contains(separator) => Err("the row has no columns"),
            count if count > width => {
                Err("more cells than the header has; put a cell with a separator in quotes")
            }
            _ => visit(places.map(cell)),
        };
        taken.map_err(|cause| lines.error(cause))?;
    }
    Ok(())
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
pub(crate) fn topic<'a>(
    lines: &'a Lines,
    limits: Limits,
    warnings: &mut InputWarnings,
) -> Result<&'a TopicName, String> {
    let text = lines.row()?;
    let topic = name(text, limits)?;
    warnings.check(lines, lines.number, text);
    Ok(topic)
}

pub(crate) fn name(text: &str, limits: Limits) -> Result<&TopicName, String> {
    TopicName::new_within(text, limits).map_err(|cause| invalid("topic name", text, cause))
}

fn advance(lines: &mut Lines) -> Result<bool, InputError> {
    let has_row = lines.advance()?;
    ensure_within_limits(lines.rows, lines.bytes).map_err(|cause| lines.error(cause))?;
    Ok(has_row)
}

/// Fails for more than a list may hold.
pub fn ensure_within_limits(rows: usize, bytes: u64) -> Result<(), &'static str> {
    let is_within = rows <= MOST_ROWS && bytes <= MOST_BYTES;
    is_within.then_some(()).ok_or("the list is over the limit of 100 million rows or 4 GiB")
}

/// The columns, if the last of the top rows is a header, and so the others a title.
fn header(
    top: &[(usize, String)],
    separator: char,
    lines: &Lines,
    warnings: &mut InputWarnings,
) -> Option<Columns> {
    let ((line, row), title) = top.split_last()?;
    let cells = cells(row, separator);
    Columns::of_header(&cells).or_else(|| {
        let is_likely = cells.get(1).is_some_and(|cell| is_heading(cell, TOPIC_HEADINGS))
            && !title.iter().any(|(_, row)| row.contains(FILTER_MARKS));
        is_likely.then(|| {
            warnings.note(lines, *line, row, TITLE, "is left out with any row above it");
            Columns { subscriber: Some(0), filter: 1, count: cells.len() }
        })
    })
}

/// Why a row's filter may be something else.
fn misplacement(
    subscriber: Option<&str>,
    text: &str,
    header: Option<Columns>,
    is_padded: bool,
) -> Option<&'static str> {
    let is_plain = !text.contains(FILTER_MARKS);
    let has_subscribers = header.is_some_and(|columns| columns.subscriber.is_some());
    match subscriber {
        Some(_) if !is_plain => None,
        Some(cell) if cell.contains(FILTER_MARKS) => {
            Some("is in the second column, where the filter goes")
        }
        Some(cell) if is_heading(text, TOPIC_HEADINGS) || is_heading(cell, SUBSCRIBER_HEADINGS) => {
            Some(TITLE)
        }
        None if has_subscribers || (is_plain && is_padded) => Some("is alone in its row"),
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
