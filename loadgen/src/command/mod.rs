//! From arguments to a report and an exit status.

mod args;
mod measure;

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use topicroute_cli::note;
use topicroute_cli::output::print;
use topicroute_cli::text::escaped;

pub(crate) use self::args::positive;
use self::args::{Args, Command};
use crate::Scenario;
use crate::report::Report;
use crate::report::compare::Comparison;

/// Runs `topicroute-loadgen` with this process's arguments.
pub fn main() -> ExitCode {
    match execute(Args::parse().into_command()) {
        Ok(Some(report)) if !report.failures().is_empty() => {
            report.failures().iter().for_each(|failure| note!("failed: {}", escaped(failure)));
            ExitCode::from(1)
        }
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            note!("error: {}", escaped(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}

fn execute(command: Command) -> Result<Option<Report>> {
    let text = match command {
        Command::Run(args) => return measure::run(args).map(Some),
        Command::Sweep(args) => return measure::sweep(args).map(Some),
        Command::Replay(args) => return measure::replay(args).map(Some),
        Command::List => list()?,
        Command::Show { scenario } => scenario.source().to_owned(),
        Command::Compare { before, after } => {
            Comparison { before: Report::read(&before)?, after: Report::read(&after)? }.to_string()
        }
    };
    print(text).map(|()| None)
}

fn list() -> Result<String> {
    let mut text = String::new();
    for scenario in Scenario::ALL {
        writeln!(text, "{}\n    {}", scenario.name(), scenario.recipe().description)?;
    }
    Ok(text + "\n`run NAME` runs one, and `show NAME` prints its file to start your own from.\n")
}
