//! What the benchmarks share.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the benchmarks beside it use this library")]

pub mod engine;
pub mod ratios;
pub mod textbook;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sysinfo::{ProcessesToUpdate, System};
use topicroute_loadgen::{Scenario, Workload};

/// The options of every side-by-side run.
#[derive(clap::Args)]
pub struct Inputs {
    /// Read NAME/subscriptions.tsv and NAME/topics.txt under this absolute path, in place of
    /// generating each workload. One that has no folder there is still generated
    #[arg(long, value_name = "DIR")]
    pub files: Option<PathBuf>,
    /// Interleaved runs behind each figure
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

impl Inputs {
    /// The `--files` directory, if it has a folder for this workload.
    pub fn files_for(&self, scenario: Scenario) -> Result<Option<&Path>> {
        let Some(files) = self.files.as_deref() else { return Ok(None) };
        ensure!(files.is_dir(), "--files: {} is not a directory", files.display());
        let (name, is_there) = (scenario.name(), files.join(scenario.name()).exists());
        if !is_there {
            eprintln!("{name}: there is no such folder in {}, so it is generated", files.display());
        }
        Ok(is_there.then_some(files))
    }

    pub fn workload(&self, scenario: Scenario) -> Result<Workload> {
        let Some(folder) = self.files_for(scenario)?.map(|files| files.join(scenario.name()))
        else {
            return Ok(Workload::generate(scenario, 1.0, 1));
        };
        Ok(Workload::read(&folder.join("subscriptions.tsv"), &folder.join("topics.txt"))?)
    }
}

pub fn resident_bytes() -> Result<f64> {
    let (mut system, process) =
        (System::new(), sysinfo::get_current_pid().map_err(anyhow::Error::msg)?);
    system.refresh_processes(ProcessesToUpdate::Some(&[process]), false);
    Ok(system.process(process).context("this process is not listed")?.memory() as f64)
}
