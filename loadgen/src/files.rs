//! Reads a workload from text files.

use std::path::Path;

use ahash::AHashMap;
use topicroute::trie::Trie;
use topicroute::{Limits, SubscriptionFilter, TopicName};
use topicroute_cli::capture::{self, Details, FormatArgs, Observer};
use topicroute_cli::document;
use topicroute_cli::list::{self, Lines};

use crate::behavior::Behavior;
use crate::workload::{self, SubscriberClass, Workload};

/// Why a workload's files cannot be used. It names the file, and the line if there is one.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct InputError(document::InputError);

impl Workload {
    /// Reads columns of subscriber and filter, and a capture of topics, each of up to 4 GiB. A line
    /// with one column is a filter with a subscriber of its own.
    pub fn read(subscriptions: &Path, topics: &Path) -> Result<Self, InputError> {
        read(subscriptions, topics, FormatArgs::default()).map_err(InputError)
    }
}

/// Nothing large is freed until the end. An allocator would keep that memory resident and reuse it,
/// which would hide part of the growth that a run then measures.
pub(crate) fn read(
    subscriptions: &Path,
    topics: &Path,
    format: FormatArgs,
) -> Result<Workload, document::InputError> {
    let (mut workload, mut names, mut first_line) =
        (Workload::default(), workload::Lines::default(), None);
    let mut lines = Lines::open(subscriptions, "Reading")?;
    let warnings = list::subscriptions(&mut lines, Limits::new(), |line, name, filter| {
        if name.is_some_and(|name| name.trim().is_empty()) {
            return Err("no subscriber stands beside the filter".to_owned());
        }
        first_line.get_or_insert(line);
        names.push(name.unwrap_or_default().trim());
        workload.filters.push(filter.as_str());
        Ok(())
    })?;
    // `7 plant/#` is a valid filter, but a file of nothing else is surely two columns.
    let is_split = |filter: &str| filter.split('/').take(1).any(|level| level.trim().contains(' '));
    if let Some(line) = first_line
        && names.iter().all(str::is_empty)
        && workload.filters.iter().all(is_split)
    {
        let cause =
            "the columns seem to be separated by ' '; write each line as subscriber<TAB>filter";
        return Err(lines.place.error_on(line, cause));
    }
    let nothing = first_line
        .is_none()
        .then(|| lines.place.error("no subscription, so nothing will match").to_string());
    drop(lines);

    let mut reader = Topics { workload: &mut workload, filters: None };
    let more = capture::read(topics, "Reading", format, &mut reader)?.warnings;
    workload.warnings.extend(warnings.into_warnings().chain(nothing).chain(more));
    let (mut numbers, mut count) = (AHashMap::with_capacity(names.len()), 0);
    workload.subscribers.extend(names.iter().map(|name| {
        let number = if name.is_empty() { count } else { *numbers.entry(name).or_insert(count) };
        count += usize::from(number == count);
        number
    }));
    let class = SubscriberClass {
        name: "subscribers".to_owned(),
        subscribers: 0..count,
        subscriptions: 0..names.len(),
        behavior: Behavior::Steady,
        is_idle: true,
    };
    workload.classes.extend((count > 0).then_some(class));
    Ok(workload)
}

struct Topics<'a> {
    workload: &'a mut Workload,
    /// Made only if a line can be read in two ways.
    filters: Option<Trie<u8>>,
}

impl Observer for Topics<'_> {
    const LIMITS: Limits = Limits::new();
    const IS_STRICT: bool = true;

    fn is_expected(&mut self, topic: &TopicName) -> bool {
        let filters = self.filters.get_or_insert_with(|| {
            let trie = Trie::new();
            for filter in self.workload.filters.iter().flat_map(SubscriptionFilter::new) {
                trie.insert(filter.filter(), 0);
            }
            trie
        });
        let mut is_matched = false;
        filters.for_each_match(topic, |_| is_matched = true);
        is_matched
    }

    fn observe(
        &mut self,
        topic: &TopicName,
        _: impl FnOnce() -> Details,
    ) -> Result<(), &'static str> {
        let topics = &mut self.workload.topics;
        topics.push(topic.as_str());
        list::ensure_within_limits(topics.len(), topics.bytes() as u64)
    }
}
