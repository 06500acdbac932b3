//! The filters and topics that a command is given in files.

use std::path::Path;

use anyhow::{Result, ensure};
use topicroute::{Limits, SubscriptionFilterBuf, TopicNameBuf};
use topicroute_cli::list::{self, Lines};

use super::args::Filters;
use super::verdict;

/// Those of `--filter`, and then those of `--filters`. `topics` is the command's other file.
pub(super) fn filters(args: &Filters, topics: Option<&Path>) -> Result<Vec<SubscriptionFilterBuf>> {
    let given = args.filter.iter().map(|text| verdict::filter(text).map(Into::into));
    let mut filters = given.collect::<Result<Vec<_>>>()?;
    let Some(path) = &args.filters else { return Ok(filters) };
    ensure!(path != "-" || topics != Some(path), "only one file can be standard input");

    let mut lines = Lines::open(path, "Reading")?;
    let warnings = list::subscriptions(&mut lines, Limits::PROTOCOL, |_, _, filter| {
        filters.push(filter.to_owned());
        Ok(())
    })?;
    ensure!(filters.len() > args.filter.len(), lines.place.error("there is no filter"));
    drop(lines);
    warnings.print();
    Ok(filters)
}

pub(super) fn topics(path: &Path) -> Result<Vec<TopicNameBuf>> {
    let mut topics = Vec::new();
    let warnings = list::topics(&mut Lines::open(path, "Reading")?, Limits::PROTOCOL, |topic| {
        topics.push(topic.into())
    })?;
    warnings.print();
    Ok(topics)
}
