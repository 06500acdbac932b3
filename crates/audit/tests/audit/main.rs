//! The library, and the command as its users run it.

mod access;
mod contracts;
mod coverage;
mod live;
mod manual;
mod questions;
mod tables;
mod traffic;
mod wrong_broker;

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::NamedTempFile;

#[derive(Debug)]
struct Run {
    status: i32,
    out: String,
    err: String,
}

impl Run {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        assert!(self.status == 2 && self.err.contains(cause), "{cause}: {self:?}");
    }
}

/// Runs the command in the folder of the examples.
fn audit_with_input(args: &[impl AsRef<OsStr>], input: &[u8]) -> Run {
    let stdin = file(input);
    let output = Command::new(env!("CARGO_BIN_EXE_topicroute-audit"))
        .args(args)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"))
        .env_remove("TOPICROUTE_PASSWORD")
        .env_remove("TOPICROUTE_PUBLISHER_PASSWORD")
        .stdin(Stdio::from(stdin.reopen().unwrap()))
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { status: output.status.code().unwrap(), out, err }
}

fn audit(args: &[&str]) -> Run {
    audit_with_input(args, b"")
}

fn file(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

/// One key of each object in a list.
fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// A later report may have more keys than a stored one and other wording, but nothing else.
#[track_caller]
fn assert_keeps(report: &Value, stored: &str) {
    fn keeps(new: &Value, old: &Value) -> bool {
        match (new, old) {
            (Value::Object(new), Value::Object(old)) => old.iter().all(|(key, old)| {
                let is_free = ["message", "reason", "broker", "sent"].contains(&key.as_str());
                new.get(key).is_some_and(|new| keeps(new, old) || is_free && new.is_string())
            }),
            (Value::Array(new), Value::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
            }
            _ => new == old,
        }
    }
    assert!(
        stored.len() > 100 && keeps(report, &serde_json::from_str(stored).unwrap()),
        "{report:#}"
    );
}
