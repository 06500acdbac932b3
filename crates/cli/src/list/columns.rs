//! The columns of a list of subscriptions.

use std::borrow::Cow;

use super::warnings::{QOS_HEADINGS, SUBSCRIBER_HEADINGS, TOPIC_HEADINGS, is_heading};

/// How many rows may stand above a header.
pub(crate) const TITLE_ROWS: usize = 4;

/// What most filters have, and few names or titles do.
pub(super) const FILTER_MARKS: [char; 3] = ['/', '+', '#'];

/// Names hold commas more often than the others.
pub(super) const SEPARATORS: [char; 4] = ['\t', ';', '|', ','];

pub(super) type Cells<'a> = Vec<Cow<'a, str>>;

/// That of a header, or else a tab, unless the top rows have none and show another. A filter may
/// hold a comma, so that takes a name before it in most rows.
pub(super) fn separator(top: &[&str]) -> char {
    let rows = |separator| top.iter().map(move |row| cells(row, separator));
    let has_header = |&separator: &char| {
        rows(separator).take(TITLE_ROWS + 1).any(|row| Columns::of_header(&row).is_some())
    };
    let has_columns = |&separator: &char| {
        if separator == '\t' {
            return rows(separator).any(|row| row.len() > 1);
        }
        let named = rows(separator).filter(|row| row.len() > 1 && !row[0].contains(FILTER_MARKS));
        2 * named.count() > rows(separator).filter(|row| !row.is_empty()).count()
    };
    let mut separators = SEPARATORS.into_iter();
    separators.clone().find(has_header).or_else(|| separators.find(has_columns)).unwrap_or('\t')
}

/// Less the empty cells with which spreadsheets pad a row. A filter may start with a quote, so
/// only a whole cell in quotes loses them, and not in a row with no separator.
pub(super) fn cells(row: &str, separator: char) -> Cells<'_> {
    let (mut cells, mut rest) = (Cells::new(), Some(row));
    while let Some(text) = rest {
        let quoted = quoted_length(text, separator).filter(|_| row.contains(separator));
        let length = quoted.or_else(|| text.find(separator)).unwrap_or(text.len());
        cells.push(match quoted {
            Some(_) => text[1..length - 1].replace("\"\"", "\"").into(),
            None => text[..length].into(),
        });
        rest = text[length..].strip_prefix(separator);
    }
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

fn quoted_length(text: &str, separator: char) -> Option<usize> {
    let mut rest = text;
    while let Some(inside) = rest.strip_prefix('"') {
        rest = inside.split_once('"')?.1;
    }
    let is_whole = rest.len() < text.len() && (rest.is_empty() || rest.starts_with(separator));
    is_whole.then_some(text.len() - rest.len())
}

/// Which cell is which, as a header says.
#[derive(Clone, Copy)]
pub(super) struct Columns {
    pub(super) subscriber: Option<usize>,
    pub(super) filter: usize,
    pub(super) count: usize,
}

impl Columns {
    /// `None` unless the row names a column of filters, and one of subscribers or of QoS.
    pub(super) fn of_header(row: &Cells<'_>) -> Option<Self> {
        let find = |headings: &[&str]| {
            let place = |heading| row.iter().position(|cell| is_heading(cell, &[heading]));
            headings.iter().copied().find_map(place)
        };
        let (subscriber, filter) = (find(SUBSCRIBER_HEADINGS), find(TOPIC_HEADINGS)?);
        let has_other = subscriber.or(find(QOS_HEADINGS)).is_some();
        // An unknown heading before the filter's, as in `device,filter,qos`, is the subscriber's.
        let subscriber = subscriber.or((filter == 1 && find(QOS_HEADINGS) != Some(0)).then_some(0));
        has_other.then_some(Self { subscriber, filter, count: row.len() })
    }
}
