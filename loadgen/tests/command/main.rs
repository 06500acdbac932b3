//! The command as a user runs it.

mod devices;
mod faulty_brokers;
mod replay;
mod reports;
mod running;
mod scenario_files;
mod verdicts;

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};

const ANY_PORT: [&str; 2] = ["--metrics-addr", "127.0.0.1:0"];
const JSON: [&str; 2] = ["--json", "-"];

/// Four subscribers with a topic each.
const FEEDS: &str = r#"
parts.n = 4
topics = [{ template = "feed/{n}" }]

[[subscribers]]
filters = ["feed/{n}"]
"#;

fn loadgen() -> Command {
    Command::new(env!("CARGO_BIN_EXE_topicroute-loadgen"))
}

/// Runs a command that measures, beside these files.
fn in_folder(files: &[(&str, &str)], args: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    loadgen().current_dir(&folder).args(args.split_whitespace()).args(ANY_PORT).output().unwrap()
}

fn run(scenario: &str, args: &str) -> Output {
    in_folder(&[("s.toml", scenario)], &format!("run s.toml {args}"))
}

fn stdout(output: &Output) -> String {
    String::from_utf8(output.stdout.clone()).unwrap()
}

fn stderr(output: &Output) -> String {
    String::from_utf8(output.stderr.clone()).unwrap()
}

/// The report, whatever its verdict, which the exit status has to agree with.
fn any_report(output: &Output) -> Value {
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(output)));
    assert_eq!(
        output.status.code(),
        Some(i32::from(report["failures"] != json!([]))),
        "{}",
        stderr(output)
    );
    report
}

/// The report of a run that passed. Whether it kept its pace depends on how busy the machine is,
/// so that alone is left to the tests that ask for an impossible one.
fn report(output: &Output) -> Value {
    let report = any_report(output);
    let is_of_pace =
        |failure: &Value| failure.as_str().unwrap().starts_with("the rate was not reached");
    assert!(report["failures"].as_array().unwrap().iter().all(is_of_pace), "{}", stderr(output));
    report
}

fn assert_refused(output: &Output, cause: &str) {
    assert!(
        output.status.code() == Some(2) && stderr(output).contains(cause),
        "{cause}: {}",
        stderr(output)
    );
}

fn number(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap_or_else(|| panic!("no {key} in {report}"))
}

fn expect(report: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&report[key], value, "{key} in {report}");
    }
}
