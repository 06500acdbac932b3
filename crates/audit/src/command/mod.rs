//! The command. It is no part of the library's API, and is here to share the library's internals.

mod args;
mod capture;
mod check;
mod lists;
mod live;
mod table;
mod traffic;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use topicroute_common::output::Output;

use self::args::Command;

/// Runs `topicroute-audit` with this process's arguments.
pub fn main() -> ExitCode {
    let has_passed = match args::parse() {
        Command::Match { filter, topic } => verdict::matches(&filter, &topic),
        Command::Covers { outer, inner } => verdict::covers(&outer, &inner),
        Command::Validate { filter, topic } => verdict::validate(filter, topic),
        Command::Table(args) => table::run(args).map(|()| true),
        Command::Check(args) => check::run(args),
        Command::Traffic(args) => traffic::run(args).map(|()| true),
    };
    match has_passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Where `--json` sends a report, which must not take the place of what it is about.
fn output<'a>(
    json: Option<PathBuf>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<Output> {
    if let Some(report) = json.as_ref().and_then(|path| path.canonicalize().ok()) {
        for input in inputs {
            let is_the_same = input.canonicalize().is_ok_and(|input| input == report);
            ensure!(!is_the_same, "--json would overwrite {input:?}, which is an input");
        }
    }
    Output::prepare(json)
}
