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

const HEADINGS: &[&str] =
    &["filter", "filters", "topicfilter", "topic", "topics", "topicname", "name"];

/// Those of `--filter`, and then those of `--filters`. `topics` is the command's other file.
pub(super) fn filters(args: &Filters, topics: Option<&Path>) -> Result<Vec<SubscriptionFilterBuf>> {
    let given = args.filter.iter().map(|text| verdict::filter(text).map(Into::into));
    let mut filters = given.collect::<Result<Vec<_>>>()?;
    let Some(path) = &args.filters else { return Ok(filters) };
    ensure!(path != "-" || topics != Some(path), "only one file can be standard input");

    let (mut is_top, mut has_header) = (true, false);
    filters.extend(read(path, "filter", |lines, doubts, filters| {
        // Spreadsheets pad a row with empty cells.
        let row = lines.row()?.trim_end_matches('\t');
        let (subscriber, text) =
            row.split_once('\t').map_or((None, row), |(who, text)| (Some(who), text));
        if text.contains('\t') {
            return Err("more than one tab; expected a filter, or subscriber<TAB>filter".into());
        }
        // Only a title stands above a header, and a title has neither columns nor levels.
        if is_top && subscriber.is_some() && is_heading(text) {
            filters.clear();
            (*doubts, is_top, has_header) = (Doubts::default(), false, true);
            return Ok(());
        }
        is_top &= filters.len() < TITLE_ROWS && !row.contains(['\t', '/', '+', '#']);
        match subscriber {
            Some(subscriber) if subscriber.contains('/') && !text.contains('/') => {
                doubts.note(lines, text, "is in the second column, where the filter goes");
            }
            None if has_header => doubts.note(lines, text, "is alone in its row"),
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
fn is_heading(cell: &str) -> bool {
    HEADINGS.contains(&cell.replace([' ', '"', '_', '-'], "").to_lowercase().as_str())
}

fn looks_like_a_title(text: &str) -> bool {
    is_heading(text) || (text.contains([' ', '(', '[', '`']) && !text.contains('/'))
}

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
            _ if text.starts_with('"') && text.ends_with('"') => "is in quotes",
            _ if text.trim() != text => "starts or ends with white space",
            _ if text.starts_with('\u{feff}') => "starts with a byte-order mark",
            _ if text.as_bytes().contains(&b'\t') => "holds a tab",
            _ if is_first && looks_like_a_title(text) => "looks like a header or title",
            _ if is_first && text.contains([',', ';', '|']) => "looks like several columns",
            _ if is_first && text.contains(' ') => {
                "may be two columns, or a line for traffic --mosquitto-sub"
            }
            _ => return,
        };
        self.note(lines, text, oddity);
    }

    fn note(&mut self, lines: &Lines, text: &str, oddity: &'static str) {
        if self.warnings.iter().all(|&(known, _)| known != oddity) {
            let doubt = format_args!("{} {oddity}, and is used as it is", quoted(text));
            self.warnings.push((oddity, lines.error(doubt).to_string()));
        }
    }

    pub(super) fn print(self) {
        self.warnings.iter().for_each(|(_, warning)| eprintln!("warning: {warning}"));
    }
}
