//! `traffic`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use topicroute::{Limits, TopicName};
use topicroute_cli::capture::{self, Details, Observer, Oddities};
use topicroute_cli::text::counted;
use topicroute_cli::{note, progress};

use super::{args, lists};
use crate::{Traffic, TrafficReport};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    traffic: TrafficReport,
    #[serde(flatten)]
    oddities: Oddities,
}

pub(super) fn run(args: args::Traffic) -> Result<()> {
    let output = super::output(args.json, args.filters.filters.iter().chain([&args.topics]))?;
    let filters = lists::filters(&args.filters, Some(&args.topics))?;
    let mut traffic =
        progress::during("Indexing", move || Traffic::new(filters.iter().map(|one| one.filter())));
    let oddities = capture::read(&args.topics, "Matching", args.format, &mut traffic)?;
    oddities.warnings.iter().for_each(|warning| note!("warning: {warning}"));
    let traffic = progress::during("Finding the nearest filters", || traffic.report(args.top));
    output.write(&Report { traffic, oddities })
}

/// One bad line does not cost the rest of a capture.
impl Observer for Traffic {
    const LIMITS: Limits = Limits::PROTOCOL;
    const IS_STRICT: bool = false;

    fn is_expected(&mut self, topic: &TopicName) -> bool {
        self.matches(topic)
    }

    fn observe(
        &mut self,
        topic: &TopicName,
        _: impl FnOnce() -> Details,
    ) -> Result<(), &'static str> {
        Self::observe(self, topic);
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.traffic)?;
        if let skipped @ 1.. = self.oddities.skipped_lines {
            writeln!(out, "\n{} held no topic.", counted(skipped, "line"))?;
        }
        if let doubtful @ 1.. = self.oddities.doubtful_lines {
            writeln!(out, "\n{} could be read in two ways.", counted(doubtful, "line"))?;
        }
        Ok(())
    }
}
