//! Valid text that is more likely a slip in its file.

use super::lines::Lines;
use crate::note;
use crate::text::quoted;

/// Each may also be a plural. Where a header has several, the earliest here counts.
pub(super) const SUBSCRIBER_HEADINGS: &[&str] =
    &["subscriber", "subscriberid", "client", "clientid", "id"];
pub(super) const TOPIC_HEADINGS: &[&str] =
    &["filter", "topicfilter", "subscription", "topic", "topicname", "name"];

pub(super) const QOS_HEADINGS: &[&str] = &["qos", "maxqos", "qoslevel"];

/// Whatever its case, spaces, quotes or underscores.
pub(super) fn is_heading(cell: &str, headings: &[&str]) -> bool {
    let word = cell.replace([' ', '"', '_', '-'], "").to_lowercase();
    headings.contains(&word.as_str())
        || word.strip_suffix('s').is_some_and(|one| headings.contains(&one))
}

fn looks_like_a_title(text: &str) -> bool {
    is_heading(text, TOPIC_HEADINGS) || (text.contains([' ', '(', '[', '`']) && !text.contains('/'))
}

pub(super) const TITLE: &str = "looks like a header or title";

/// A warning for the first of each kind.
#[derive(Default)]
pub struct InputWarnings {
    rows: u64,
    warnings: Vec<(&'static str, String)>,
}

impl InputWarnings {
    pub(super) fn check(&mut self, lines: &Lines, line: usize, text: &str) {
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
            _ if is_first && text.contains(' ') => "may be two columns, or a topic and its payload",
            _ => return,
        };
        self.keep(lines, line, text, oddity);
    }

    pub(super) fn keep(&mut self, lines: &Lines, line: usize, text: &str, oddity: &'static str) {
        self.note(lines, line, text, oddity, "is used as it is");
    }

    pub(super) fn note(
        &mut self,
        lines: &Lines,
        line: usize,
        text: &str,
        oddity: &'static str,
        outcome: &str,
    ) {
        if self.warnings.iter().all(|&(known, _)| known != oddity) {
            let warning = format_args!("{} {oddity}, and {outcome}", quoted(text));
            self.warnings.push((oddity, lines.place.error_on(line, warning).to_string()));
        }
    }

    /// Each warning, with its file and line.
    pub fn into_warnings(self) -> impl Iterator<Item = String> {
        self.warnings.into_iter().map(|(_, warning)| warning)
    }

    /// Prints them on standard error.
    pub fn print(self) {
        self.into_warnings().for_each(|warning| note!("warning: {warning}"));
    }
}
