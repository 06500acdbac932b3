//! Lists of filters and of topics, as people save them.
//!
//! A byte-order mark, CRLF, blank rows, and the title and header of two columns belong to the file.
//! All else belongs to a topic, which is never trimmed: what looks like a slip gets a warning.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, ensure};
use topicroute::{Limits, SubscriptionFilter, SubscriptionFilterBuf, TopicName, TopicNameBuf};
use topicroute_common::text::quoted;

use super::args::Filters;
use super::lines::Lines;
use super::verdict;

/// A list is held in memory, so an endless one must be refused.
const MOST_ROWS: usize = 20_000_000;
const MOST_BYTES: usize = 1 << 30;

/// How many rows may stand above a header.
const TITLE_ROWS: usize = 4;

/// Each may also be a plural.
const SUBSCRIBER_HEADINGS: &[&str] = &["subscriber", "subscriberid", "client", "clientid", "id"];
const TOPIC_HEADINGS: &[&str] =
    &["filter", "topicfilter", "subscription", "topic", "topicname", "name"];

/// What most filters have, and few names or titles do.
const FILTER_MARKS: [char; 3] = ['/', '+', '#'];

/// Those of `--filter`, and then those of `--filters`. `topics` is the command's other file.
pub(super) fn filters(args: &Filters, topics: Option<&Path>) -> Result<Vec<SubscriptionFilterBuf>> {
    let given = args.filter.iter().map(|text| verdict::filter(text).map(Into::into));
    let mut filters = given.collect::<Result<Vec<_>>>()?;
    let Some(path) = &args.filters else { return Ok(filters) };
    ensure!(path != "-" || topics != Some(path), "only one file can be standard input");

    let (mut is_top, mut has_header) = (true, false);
    filters.extend(read(path, "filter", |lines, doubts, filters| {
        // Spreadsheets pad a row with empty cells.
        let padded = lines.row()?;
        let row = padded.trim_end_matches('\t');
        let (subscriber, text) =
            row.split_once('\t').map_or((None, row), |(who, text)| (Some(who), text));
        if text.contains('\t') {
            return Err("more than one tab; expected a filter, or subscriber<TAB>filter".into());
        }
        // Only a title stands above a header, and a title has neither columns nor levels.
        let heads_subscribers =
            subscriber.is_some_and(|cell| is_heading(cell, SUBSCRIBER_HEADINGS));
        let heads_filters = subscriber.is_some() && is_heading(text, TOPIC_HEADINGS);
        if is_top && heads_filters {
            filters.clear();
            (*doubts, is_top, has_header) = (Doubts::default(), false, true);
            if !heads_subscribers {
                doubts.note(lines, row, TITLE, "is left out with any row above it");
            }
            return Ok(());
        }
        is_top &= filters.len() < TITLE_ROWS && subscriber.is_none() && !row.contains(FILTER_MARKS);
        let is_plain = !text.contains(FILTER_MARKS);
        match subscriber {
            Some(subscriber) if is_plain && subscriber.contains(FILTER_MARKS) => {
                doubts.keep(lines, text, "is in the second column, where the filter goes");
            }
            Some(_) if heads_filters || (heads_subscribers && is_plain) => {
                doubts.keep(lines, text, TITLE);
            }
            None if has_header || (is_plain && padded != row) => {
                doubts.keep(lines, text, "is alone in its row");
            }
            _ => {}
        }
        doubts.look_at(lines, text);
        let filter = SubscriptionFilter::new_within(text, Limits::PROTOCOL);
        filters.push(filter.map_err(|cause| invalid("filter", text, cause))?.to_owned());
        Ok(())
    })?);
    Ok(filters)
}

pub(super) fn topics(path: &Path) -> Result<Vec<TopicNameBuf>> {
    read(path, "topic", |lines, doubts, topics| {
        topic(lines, doubts).map(|topic| topics.push(topic.into()))
    })
}

/// The current line as a topic, or why it is none.
pub(super) fn topic<'a>(lines: &'a Lines, doubts: &mut Doubts) -> Result<&'a TopicName, String> {
    let text = lines.row()?;
    let topic = TopicName::new_within(text, Limits::PROTOCOL);
    let topic = topic.map_err(|cause| invalid("topic name", text, cause))?;
    doubts.look_at(lines, text);
    Ok(topic)
}

fn read<T>(
    path: &Path,
    what: &str,
    mut take_row: impl FnMut(&Lines, &mut Doubts, &mut Vec<T>) -> Result<(), String>,
) -> Result<Vec<T>> {
    let (mut lines, mut doubts) = (Lines::open(path, "Reading")?, Doubts::default());
    let (mut items, mut bytes) = (Vec::new(), 0);
    while lines.advance()? {
        bytes += lines.line().len();
        if bytes > MOST_BYTES || items.len() == MOST_ROWS {
            return Err(lines.error("the list is over the limit of 20 million rows or 1 GiB"));
        }
        take_row(&lines, &mut doubts, &mut items).map_err(|cause| lines.error(cause))?;
    }
    ensure!(!items.is_empty(), lines.error_in_file(format_args!("there is no {what}")));
    drop(lines);
    doubts.print();
    Ok(items)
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

/// Whatever its case, spaces, quotes or underscores.
fn is_heading(cell: &str, headings: &[&str]) -> bool {
    let word = cell.replace([' ', '"', '_', '-'], "").to_lowercase();
    headings.contains(&word.strip_suffix('s').unwrap_or(&word))
}

fn looks_like_a_title(text: &str) -> bool {
    is_heading(text, TOPIC_HEADINGS) || (text.contains([' ', '(', '[', '`']) && !text.contains('/'))
}

const TITLE: &str = "looks like a header or title";

/// A warning for the first of each kind of valid text that is more likely a slip in the file.
#[derive(Default)]
pub(super) struct Doubts {
    rows: u64,
    warnings: Vec<(&'static str, String)>,
}

impl Doubts {
    fn look_at(&mut self, lines: &Lines, text: &str) {
        self.rows += 1;
        let is_first = self.rows == 1;
        let oddity = match text {
            _ if matches!(text.as_bytes(), [b'"', .., b'"'] | [b'\'', .., b'\'']) => "is in quotes",
            _ if text.ends_with([',', ';']) => "ends with a separator",
            _ if text.trim() != text => "starts or ends with white space",
            _ if text.starts_with('\u{feff}') => "starts with a byte-order mark",
            _ if text.as_bytes().contains(&b'\t') => "holds a tab",
            _ if is_first && looks_like_a_title(text) => TITLE,
            _ if is_first && text.contains([',', ';', '|']) => "looks like several columns",
            _ if is_first && text.contains(' ') => {
                "may be two columns, or a line for traffic --mosquitto-sub"
            }
            _ => return,
        };
        self.keep(lines, text, oddity);
    }

    fn keep(&mut self, lines: &Lines, text: &str, oddity: &'static str) {
        self.note(lines, text, oddity, "is used as it is");
    }

    fn note(&mut self, lines: &Lines, text: &str, oddity: &'static str, outcome: &str) {
        if self.warnings.iter().all(|&(known, _)| known != oddity) {
            let doubt = format_args!("{} {oddity}, and {outcome}", quoted(text));
            self.warnings.push((oddity, lines.error(doubt).to_string()));
        }
    }

    pub(super) fn print(self) {
        self.warnings.iter().for_each(|(_, warning)| eprintln!("warning: {warning}"));
    }
}
