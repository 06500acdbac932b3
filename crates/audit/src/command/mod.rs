//! The command. It is no part of the library's API, and is here to share the library's internals.

mod args;
mod capture;
mod check;
mod lines;
mod lists;
mod live;
mod table;
mod traffic;
mod verdict;

use std::process::ExitCode;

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
