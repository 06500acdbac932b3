//! `traffic`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use topicroute_cli::progress;

use super::capture::{self, Oddities};
use super::{args, lists};
use crate::wording::counted;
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
    let oddities = capture::read(&args.topics, args.mosquitto_sub, &mut traffic)?;
    let traffic = progress::during("Finding the nearest filters", || traffic.report(args.top));
    output.write(&Report { traffic, oddities })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.traffic)?;
        match self.oddities.skipped_lines {
            0 => Ok(()),
            skipped => writeln!(out, "\n{} held no topic.", counted(skipped, "line")),
        }
    }
}
