//! The command, which is in the library to share its internals.

mod args;
mod check;
mod lists;
mod live;
mod table;
mod traffic;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use topicroute_cli::note;
use topicroute_cli::output::{Output, ensure_not_an_input};

use self::args::Command;

/// Runs `topicroute-audit` with this process's arguments.
pub fn main() -> ExitCode {
    let has_passed = match args::parse() {
        Command::Match { filter, topic } => verdict::matches(&filter, &topic),
        Command::Covers { outer, inner } => verdict::covers(&outer, &inner),
        Command::Validate { filter, topic } => verdict::validate(filter, topic),
        Command::Table(args) => table::run(args).map(|()| true),
        Command::Check(args) => check::run(*args),
        Command::Traffic(args) => traffic::run(args).map(|()| true),
    };
    match has_passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            note!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Where `--json` sends a report, which must not take the place of what it is about.
fn output<'a>(
    json: Option<PathBuf>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<Output> {
    let inputs = Vec::from_iter(inputs.into_iter().map(PathBuf::as_path));
    json.iter().try_for_each(|report| ensure_not_an_input(report, &inputs))?;
    Output::prepare(json)
}
