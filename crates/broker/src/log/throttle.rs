//! Keeping one kind of event to a few lines in a period.

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;

/// A client's text is cut to this many bytes.
const LONGEST: usize = 256;

/// Who and what an event is about.
#[derive(Clone, Copy, Default)]
pub(crate) struct About<'a> {
    pub(crate) client_id: Option<&'a str>,
    pub(crate) address: Option<SocketAddr>,
    /// The address of whoever caused it, if not the client.
    pub(crate) by: Option<SocketAddr>,
    pub(crate) topic: Option<&'a str>,
    pub(crate) reason: &'a str,
}

#[derive(Clone)]
pub(super) struct Line {
    pub(super) client_id: Option<String>,
    pub(super) address: Option<SocketAddr>,
    pub(super) by: Option<SocketAddr>,
    pub(super) topic: Option<String>,
    pub(super) reason: String,
    pub(super) count: u64,
}

impl Line {
    pub(super) fn new(about: About<'_>, count: u64) -> Self {
        let cut = |text: &str| text[..text.floor_char_boundary(LONGEST)].to_owned();
        let About { client_id, address, by, topic, reason } = about;
        let (client_id, topic) = (client_id.map(cut), topic.map(cut));
        Self { client_id, address, by, topic, reason: cut(reason), count }
    }
}

pub(super) struct Throttle {
    most_subjects: usize,
    /// For each client and reason, the latest event, with the count since its line.
    subjects: BTreeMap<(Option<String>, String), Line>,
    others: u64,
}

impl Throttle {
    pub(super) fn new(most_subjects: usize) -> Self {
        Self { most_subjects, subjects: BTreeMap::new(), others: 0 }
    }

    /// Gives a line to write now, if this is its subject's first event.
    pub(super) fn add(&mut self, about: About<'_>, count: u64) -> Option<Line> {
        let line = Line::new(about, count);
        let subject = (line.client_id.clone(), line.reason.clone());
        if let Some(known) = self.subjects.get_mut(&subject) {
            *known = Line { count: known.count + count, ..line };
        } else if self.subjects.len() < self.most_subjects {
            self.subjects.insert(subject, Line { count: 0, ..line.clone() });
            return Some(line);
        } else {
            self.others += count;
        }
        None
    }

    /// Ends the period.
    pub(super) fn take_sums(&mut self) -> Vec<Line> {
        let about = About { reason: "too many clients or reasons to name", ..About::default() };
        let others = Line::new(about, mem::take(&mut self.others));
        let lines = mem::take(&mut self.subjects).into_values().chain([others]);
        lines.filter(|line| line.count > 0).collect()
    }
}
