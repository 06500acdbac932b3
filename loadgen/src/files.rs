//! Reads a workload from text files.

use std::path::Path;

use ahash::AHashMap;
use topicroute::Limits;
use topicroute_cli::document;
use topicroute_cli::list::{self, Lines};

use crate::{Workload, workload};

/// Why a workload's files cannot be used. It names the file, and the line if there is one.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct InputError(document::InputError);

impl Workload {
    /// Reads `subscriber<TAB>filter` lines and a file of one topic name a line, both UTF-8 and up
    /// to 4 GiB. A line with no tab is a filter with a subscriber of its own.
    pub fn read(subscriptions: &Path, topics: &Path) -> Result<Self, InputError> {
        read(subscriptions, topics).map_err(InputError)
    }
}

/// Nothing large is freed until the end. An allocator would keep that memory resident and reuse it,
/// which would hide part of the growth that a run then measures.
fn read(subscriptions: &Path, topics: &Path) -> Result<Workload, document::InputError> {
    let (mut workload, mut names, mut first_line) =
        (Workload::default(), workload::Lines::default(), None);
    let mut lines = Lines::open(subscriptions, "Reading")?;
    let warnings = list::subscriptions(&mut lines, Limits::new(), |line, name, filter| {
        if name.is_some_and(|name| name.trim().is_empty()) {
            return Err("no subscriber stands before the tab".to_owned());
        }
        first_line.get_or_insert(line);
        names.push(name.unwrap_or_default().trim());
        workload.filters.push(filter.as_str());
        Ok(())
    })?;
    // `7,plant/#` is a valid filter, but a file of nothing else is surely two columns.
    let splits_all = |&separator: &char| {
        let is_split =
            |filter: &str| filter.split('/').take(1).any(|level| level.trim().contains(separator));
        names.iter().all(str::is_empty) && workload.filters.iter().all(is_split)
    };
    if let Some((line, separator)) =
        first_line.zip([',', ';', '|', ' '].into_iter().find(splits_all))
    {
        let cause = format!(
            "the columns seem to be separated by {separator:?}; write each line as subscriber<TAB>filter"
        );
        return Err(lines.place.error_on(line, cause));
    }
    let nothing = first_line
        .is_none()
        .then(|| lines.place.error("no subscription, so nothing will match").to_string());
    drop(lines);

    let more = list::topics(&mut Lines::open(topics, "Reading")?, Limits::new(), |topic| {
        workload.topics.push(topic.as_str())
    })?;
    workload.warnings.extend(warnings.into_warnings().chain(nothing).chain(more.into_warnings()));
    let (mut numbers, mut count) = (AHashMap::with_capacity(names.len()), 0);
    workload.subscribers.extend(names.iter().map(|name| {
        let number = if name.is_empty() { count } else { *numbers.entry(name).or_insert(count) };
        count += usize::from(number == count);
        number
    }));
    Ok(workload)
}
