//! Reads a workload from text files as people save them.
//!
//! A byte-order mark, CRLF, blank rows and a header row belong to the file, and are passed over.
//! All else belongs to a topic, which is never trimmed: what looks like a slip gets a message.

use std::fmt::Display;
use std::path::Path;

use ahash::AHashMap;
use topicroute::{SubscriptionFilter, TopicName};
use topicroute_common::document::Document;
use topicroute_common::text::quoted;

use crate::Workload;

/// Files are held in memory, so an endless one must be refused.
const MOST_MIB: u64 = 4096;

/// How many rows from the top a header may be, under a title.
const HEADER_ROWS: usize = 5;

const SUBSCRIBER_HEADINGS: &[&str] = &["subscriber", "subscriberid", "client", "clientid", "id"];
const TOPIC_HEADINGS: &[&str] =
    &["filter", "filters", "topicfilter", "subscription", "topic", "topics", "topicname", "name"];

/// Why a workload's files cannot be used. It names the file, and the line if there is one.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct InputError(pub(crate) topicroute_common::document::InputError);

impl Workload {
    /// Reads `subscriber<TAB>filter` lines and a file of one topic name a line, both UTF-8 and up
    /// to 4 GiB. A line with no tab is a filter with a subscriber of its own.
    pub fn read(subscriptions: &Path, topics: &Path) -> Result<Self, InputError> {
        // Nothing large is freed until the end. An allocator would keep that memory resident and
        // reuse it, which would hide part of the growth that a run then measures.
        let (subscriptions, topics) = (Source::open(subscriptions)?, Source::open(topics)?);
        let mut workload = Self::default();
        workload.read_topics(&topics)?;
        workload.read_subscriptions(&subscriptions)?;
        Ok(workload)
    }

    fn read_subscriptions(&mut self, source: &Source) -> Result<(), InputError> {
        let is_header = |(_, row): Row<'_>| {
            row.split_once('\t').is_some_and(|(subscriber, filter)| {
                is_heading(subscriber, SUBSCRIBER_HEADINGS) && is_heading(filter, TOPIC_HEADINGS)
            })
        };
        // Only a title stands above a header, and a title has no columns.
        let mut top = source.rows().take(HEADER_ROWS);
        let header = top.position(|row| is_header(row) || row.1.trim_end().contains('\t'));
        let header = header.filter(|&header| source.rows().nth(header).is_some_and(is_header));
        let rows = source.rows().skip(header.map_or(0, |header| header + 1));
        source.refuse_other_separators(rows.clone())?;

        let (mut numbers, mut subscribers) = (AHashMap::with_capacity(rows.clone().count()), 0);
        for (line, row) in rows.clone() {
            let (subscriber, text) = columns(row);
            if text.contains('\t') {
                return Err(source.error(line, "more than one tab; expected subscriber<TAB>filter"));
            }
            if subscriber.is_some_and(|subscriber| subscriber.trim().is_empty()) {
                return Err(source.error(line, "no subscriber stands before the tab"));
            }
            let filter = SubscriptionFilter::new(text)
                .map_err(|cause| source.invalid(line, "filter", text, cause))?;
            let number = subscriber.map_or(subscribers, |subscriber| {
                *numbers.entry(subscriber.trim()).or_insert(subscribers)
            });
            subscribers += usize::from(number == subscribers);
            self.subscribe(number, filter.as_str());
        }
        let is_swapped = |&(_, row): &Row<'_>| {
            let (subscriber, filter) = columns(row);
            subscriber.is_some_and(|subscriber| subscriber.contains('/') && !filter.contains('/'))
        };
        if let Some((line, _)) = rows.clone().find(is_swapped) {
            let doubt = "the columns look swapped, and are read as subscriber<TAB>filter";
            self.warnings.push(source.message(line, doubt));
        }
        if subscribers == 0 {
            self.warnings
                .push(source.0.error("no subscription, so nothing will match").to_string());
        }
        self.warnings.extend(source.doubts(rows.map(|(line, row)| (line, columns(row).1))));
        Ok(())
    }

    fn read_topics(&mut self, source: &Source) -> Result<(), InputError> {
        for (line, text) in source.rows() {
            TopicName::new(text)
                .map_err(|cause| source.invalid(line, "topic name", text, cause))?;
            self.topics.push(text);
        }
        if self.topics().len() == 0 {
            return Err(InputError(source.0.error("no topic to publish")));
        }
        self.warnings.extend(source.doubts(source.rows()));
        Ok(())
    }
}

/// Spreadsheets pad a row with empty cells.
fn columns(row: &str) -> (Option<&str>, &str) {
    row.split_once('\t').map_or((None, row), |(subscriber, filter)| {
        (Some(subscriber), filter.trim_end_matches('\t'))
    })
}

/// Whether a cell is one of these, whatever its case, spaces, quotes or underscores.
fn is_heading(cell: &str, headings: &[&str]) -> bool {
    headings.contains(&cell.replace([' ', '\t', '"', '_', '-'], "").to_lowercase().as_str())
}

fn is_in_quotes(text: &str) -> bool {
    text.starts_with('"') && text.ends_with('"')
}

/// A line's number, from 1, and its text.
type Row<'a> = (usize, &'a str);

struct Source(Document);

impl Source {
    fn open(path: &Path) -> Result<Self, InputError> {
        let source = Self(Document::read(path, MOST_MIB).map_err(InputError)?);
        if let Some((line, _)) = source.rows().find(|(_, row)| row.contains('\r')) {
            return Err(source.error(line, "a stray carriage return; end lines with LF or CRLF"));
        }
        Ok(source)
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> + Clone {
        (1..).zip(self.0.text().lines()).filter(|(_, row)| !row.trim_ascii().is_empty())
    }

    fn message(&self, line: usize, cause: impl Display) -> String {
        self.error(line, cause).to_string()
    }

    fn error(&self, line: usize, cause: impl Display) -> InputError {
        InputError(self.0.error_on(line, cause))
    }

    fn invalid(&self, line: usize, what: &str, text: &str, cause: impl Display) -> InputError {
        let hint = if is_in_quotes(text) { "; save the file without quotes" } else { "" };
        self.error(line, format_args!("{} is not a valid {what}: {cause}{hint}", quoted(text)))
    }

    /// `7,plant/#` is a valid filter, but a file of nothing else is surely two columns.
    fn refuse_other_separators<'a>(
        &self,
        rows: impl Iterator<Item = Row<'a>> + Clone,
    ) -> Result<(), InputError> {
        let Some((line, _)) = rows.clone().next() else { return Ok(()) };
        for separator in [',', ';', '|', ' '] {
            let has_columns = |(_, row): Row<'_>| {
                let first_level = row.split('/').next().unwrap_or(row);
                !row.contains('\t') && first_level.trim().contains(separator)
            };
            if rows.clone().all(has_columns) {
                let cause = format!(
                    "the columns seem to be separated by {separator:?}; \
                     write each line as subscriber<TAB>filter"
                );
                return Err(self.error(line, cause));
            }
        }
        Ok(())
    }

    /// A warning for the first of each kind of valid topic that is more likely a slip.
    fn doubts<'a>(&self, topics: impl Iterator<Item = Row<'a>> + Clone) -> Vec<String> {
        let first = |rows: usize, oddity: &str, is_odd: fn(&str) -> bool| {
            let (line, text) = topics.clone().take(rows).find(|(_, text)| is_odd(text))?;
            Some(
                self.message(line, format_args!("{} {oddity}, and is used as it is", quoted(text))),
            )
        };
        let anywhere = |oddity, is_odd| first(usize::MAX, oddity, is_odd);
        let doubts = [
            first(1, "looks like a header or title", |text| {
                is_heading(text, TOPIC_HEADINGS)
                    || (text.trim().contains(' ') && !text.contains('/'))
            }),
            anywhere("looks like a Markdown fence", |text| text.starts_with("```")),
            anywhere("is in quotes", is_in_quotes),
            anywhere("starts or ends with white space", |text| text.trim() != text),
            anywhere("starts with a byte-order mark", |text| text.starts_with('\u{feff}')),
            anywhere("holds a tab", |text| text.trim().contains('\t')),
        ];
        doubts.into_iter().flatten().collect()
    }
}
