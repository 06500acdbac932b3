//! Where reports go.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;
use topicroute_cli::output::{Output, OutputFile, ensure_not_an_input};

use super::args::Common;
use crate::report::{Lineup, Report};

/// What the exit status follows from.
pub(super) struct Verdict {
    pub(super) failures: Vec<String>,
    /// Otherwise nothing was measured, and the failures say why.
    pub(super) has_begun: bool,
}

pub(super) struct Outputs {
    text: Output,
    page: Option<OutputFile>,
}

impl Outputs {
    pub(super) fn prepare(Common { json, html, .. }: &Common, inputs: &[&Path]) -> Result<Self> {
        for output in json.iter().chain(html) {
            ensure_not_an_input(output, inputs)?;
        }
        ensure!(html.as_deref() != Some(Path::new("-")), "--html takes a file's name");
        ensure!(html.is_none() || html != json, "--json and --html name the same file");
        Ok(Self {
            text: Output::prepare(json.clone())?,
            page: html.clone().map(OutputFile::prepare).transpose()?,
        })
    }

    pub(super) fn write_report(&self, report: &Report) -> Result<Verdict> {
        self.write(report, || report.page())?;
        Ok(Verdict { failures: report.failures().to_vec(), has_begun: report.has_begun() })
    }

    pub(super) fn write_lineup(&self, lineup: Lineup) -> Result<Verdict> {
        self.write(&lineup, || Ok(lineup.page()))?;
        Ok(Verdict { has_begun: lineup.has_begun(), failures: lineup.failures })
    }

    fn write(
        &self,
        report: &(impl Serialize + Display),
        page: impl FnOnce() -> Result<String>,
    ) -> Result<()> {
        let text = self.text.write(report);
        if let Some(file) = &self.page {
            file.write(&page()?)?;
        }
        text
    }
}
