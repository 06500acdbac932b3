//! `table`: every filter against every topic.

use std::fmt::{self, Write};

use ahash::AHashSet;
use anyhow::{Result, ensure};
use serde::Serialize;
use topicroute::{SubscriptionFilterBuf, TopicNameBuf};
use topicroute_cli::output::{Output, print};
use topicroute_cli::text::escaped;
use unicode_width::UnicodeWidthStr;

use super::args::{self, Format};
use super::{lists, verdict};
use crate::{Boundary, boundary_topics};

const MOST_ROWS: usize = 1_000_000;
const MOST_BYTES: usize = 128 << 20;

/// A longer cell pushes the rest of its row along, and does not widen every other.
const WIDEST_COLUMN: usize = 60;

#[derive(Serialize)]
struct Table<'a> {
    version: u32,
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    filter: &'a str,
    topic: &'a str,
    matches: bool,
    reason: String,
    /// What a generated topic is to the filter that it was made from.
    boundary: Option<Boundary>,
}

pub(super) fn run(args: args::Table) -> Result<()> {
    let filters = lists::filters(&args.filters, args.topics.as_deref())?;
    let given = args.topic.iter().map(|text| verdict::topic(text).map(Into::into));
    let mut topics = given.collect::<Result<Vec<TopicNameBuf>>>()?;
    topics.extend(args.topics.as_deref().map(lists::topics).transpose()?.unwrap_or_default());

    let mut boundaries = Vec::new();
    if topics.is_empty() {
        let mut seen = AHashSet::new();
        for filter in &filters {
            let (own, known) = (boundary_topics(filter.filter()), topics.len());
            topics.extend(
                own.iter()
                    .map(|(_, topic)| topic.clone())
                    .filter(|topic| seen.insert(topic.clone())),
            );
            boundaries.push(own);
            // It goes through every filter, and a whole fleet may have the same one.
            if topics.len() > known {
                ensure_room(&filters, &topics)?;
            }
        }
    }
    ensure_room(&filters, &topics)?;

    let mut rows = Vec::new();
    for (index, filter) in filters.iter().enumerate() {
        let own = boundaries.get(index).map_or(&[][..], Vec::as_slice);
        rows.extend(topics.iter().map(|topic| {
            let reason = filter.filter().explain(topic);
            Row {
                filter: filter.as_str(),
                topic: topic.as_str(),
                matches: reason.is_match(),
                reason: reason.to_string(),
                boundary: own.iter().find(|(_, made)| made == topic).map(|&(boundary, _)| boundary),
            }
        }));
    }
    let table = Table { version: 1, rows };
    match args.format {
        Format::Text => print(table),
        Format::Markdown => print(table.markdown()),
        Format::Csv => print(table.csv()?),
        Format::Json => Output::Json.write(&table),
    }
}

fn ensure_room(filters: &[SubscriptionFilterBuf], topics: &[TopicNameBuf]) -> Result<()> {
    let filter_bytes: usize = filters.iter().map(|filter| filter.as_str().len()).sum();
    let topic_bytes: usize = topics.iter().map(|topic| topic.as_str().len()).sum();
    ensure!(
        filters.len() * topics.len() <= MOST_ROWS
            && filter_bytes * topics.len() + topic_bytes * filters.len() <= MOST_BYTES,
        "the table would be over the limit of a million rows or 128 MiB; \
         give fewer filters or topics, or use check or traffic"
    );
    Ok(())
}

impl Table<'_> {
    /// The heading and the rows, with users' text passed through `as_text`.
    fn cells(&self, as_text: fn(&str) -> String) -> impl Iterator<Item = Vec<String>> + Clone {
        let is_generated = self.rows.iter().any(|row| row.boundary.is_some());
        let heading = ["filter", "topic", "matches", "reason", "boundary"].map(String::from);
        let rows = self.rows.iter().map(move |row| {
            let matches = if row.matches { "yes" } else { "no" }.to_owned();
            let boundary = row.boundary.map(|boundary| boundary.to_string()).unwrap_or_default();
            [as_text(row.filter), as_text(row.topic), matches, row.reason.clone(), boundary]
        });
        let columns = 4 + usize::from(is_generated);
        [heading].into_iter().chain(rows).map(move |row| row.into_iter().take(columns).collect())
    }

    fn markdown(&self) -> String {
        let mut out = String::new();
        for (index, cells) in self.cells(markdown_text).enumerate() {
            out += &format!("| {} |\n", cells.join(" | "));
            if index == 0 {
                out += &format!("|{}\n", "---|".repeat(cells.len()));
            }
        }
        out
    }

    fn csv(&self) -> Result<String> {
        let mut out =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
        for cells in self.cells(str::to_owned) {
            out.write_record(cells.iter().map(|cell| spreadsheet_text(cell)))?;
        }
        Ok(String::from_utf8(out.into_inner()?)?)
    }
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, mut widths) = (self.cells(|text| format!("{text:?}")), [0; 5]);
        for cells in rows.clone() {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.width().min(WIDEST_COLUMN).max(*width);
            }
        }
        for cells in rows {
            let mut line = String::new();
            for (width, cell) in widths.iter().zip(cells) {
                write!(line, "{cell}{:1$}", "", width.saturating_sub(cell.width()) + 2)?;
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Escapes, and not a code span: renderers disagree on a `|` after a backslash in one.
fn markdown_text(text: &str) -> String {
    let mut out = String::new();
    for character in escaped(text).to_string().chars() {
        match character {
            // A cell's edges are trimmed, and its spaces run together.
            _ if character.is_whitespace() => out += &format!("&#{};", u32::from(character)),
            '/' | '+' | '#' | '-' => out.push(character),
            _ if character.is_ascii_punctuation() => out.extend(['\\', character]),
            _ => out.push(character),
        }
    }
    out
}

/// An apostrophe keeps a spreadsheet from running the cell as a formula. A text that starts with
/// one gets another, so that the first can always be taken off.
fn spreadsheet_text(text: &str) -> String {
    let is_active = text.trim_start().starts_with(['=', '+', '-', '@', '\'']);
    format!("{}{}", if is_active { "'" } else { "" }, escaped(text))
}
