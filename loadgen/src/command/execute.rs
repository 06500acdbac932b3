//! Carries out a command, and gives its exit status.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use topicroute_cli::note;
use topicroute_cli::output::{Output, ensure_not_an_input, print};
use topicroute_cli::text::escaped;

use super::args::{Args, Command};
use super::measure;
use super::outputs::Verdict;
use crate::infer;
use crate::report::{Comparison, Report};
use crate::scenario::Scenario;

/// Runs `topicroute-loadgen` with this process's arguments.
pub fn main() -> ExitCode {
    let verdict = execute(Args::parse().into_command());
    let Verdict { failures, has_begun } = verdict
        .unwrap_or_else(|error| Verdict { failures: vec![format!("{error:#}")], has_begun: false });
    let (label, status) =
        if has_begun { ("failed", u8::from(!failures.is_empty())) } else { ("error", 2) };
    failures.iter().for_each(|failure| note!("{label}: {}", escaped(failure)));
    ExitCode::from(status)
}

fn execute(command: Command) -> Result<Verdict> {
    let text = match command {
        Command::Run(args) => return measure::run(args),
        Command::Sweep(args) => return measure::sweep(args),
        Command::Replay(args) => return measure::replay(args),
        Command::Compare { before, after, tolerances, json } => {
            json.iter().try_for_each(|json| ensure_not_an_input(json, &[&before, &after]))?;
            let comparison =
                Comparison::new(&Report::read(&before)?, &Report::read(&after)?, &tolerances);
            Output::prepare(json)?.write(&comparison)?;
            return Ok(Verdict { failures: comparison.failures, has_begun: true });
        }
        Command::List => list()?,
        Command::Show { scenario } => scenario.source().to_owned(),
        Command::Infer { capture, format } => infer::scenario(&capture, format)?,
    };
    print(text).map(|()| Verdict { failures: Vec::new(), has_begun: true })
}

fn list() -> Result<String> {
    let mut text = String::new();
    for scenario in Scenario::ALL {
        writeln!(text, "{}\n    {}", scenario.name(), scenario.recipe().description)?;
    }
    Ok(text + "\n`run NAME` runs one, and `show NAME` prints its file to start your own from.\n")
}
