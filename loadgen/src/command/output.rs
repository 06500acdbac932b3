//! Where the report goes.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::report::Report;

pub(super) enum Output {
    Summary,
    Json,
    SummaryAndFile(PathBuf),
}

impl Output {
    /// Finds out before the run whether the file can be written, and leaves its contents alone.
    pub(super) fn prepare(json: Option<PathBuf>) -> Result<Self> {
        let Some(path) = json else { return Ok(Self::Summary) };
        if path.as_os_str() == "-" {
            return Ok(Self::Json);
        }
        let opened = OpenOptions::new().create(true).append(true).open(&path);
        opened.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self::SummaryAndFile(path))
    }

    pub(super) fn write(self, report: Report) -> Result<Report> {
        let json = serde_json::to_string_pretty(&report)? + "\n";
        let text = if let Self::Json = self { &json } else { &report.to_string() };
        let printed = io::stdout().write_all(text.as_bytes());
        if let Self::SummaryAndFile(path) = self {
            fs::write(&path, json).with_context(|| format!("cannot write {}", path.display()))?;
        }
        match printed {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(error).context("cannot write to standard output")
            }
            _ => Ok(report),
        }
    }
}
