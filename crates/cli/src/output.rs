//! Where a command's results go.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::text::escaped_json;

/// What `--json FILE|-` asks for.
pub enum Output {
    /// A summary on standard output.
    Summary,
    /// JSON on standard output.
    Json,
    /// A summary on standard output, and JSON in a file.
    SummaryAndFile(OutputFile),
}

impl Output {
    /// Takes the flag's value, and checks that a file can be written.
    pub fn prepare(json: Option<PathBuf>) -> Result<Self> {
        match json {
            None => Ok(Self::Summary),
            Some(path) if path.as_os_str() == "-" => Ok(Self::Json),
            Some(path) => OutputFile::prepare(path).map(Self::SummaryAndFile),
        }
    }

    /// Writes the report in each form that was asked for.
    pub fn write(&self, report: &(impl Serialize + Display)) -> Result<()> {
        let json = || to_json(report);
        let printed = print(if let Self::Json = self { json()? } else { report.to_string() });
        if let Self::SummaryAndFile(file) = self {
            file.write(&json()?)?;
        }
        printed
    }
}

/// Indented, and safe to show in a terminal.
pub fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(escaped_json(&serde_json::to_string_pretty(value)?) + "\n")
}

/// Fails if `output` is the same file as one of `inputs`.
pub fn ensure_not_an_input(output: &Path, inputs: &[&Path]) -> Result<()> {
    let is_same = |input: &&Path| {
        input.canonicalize().is_ok_and(|input| Some(input) == output.canonicalize().ok())
    };
    ensure!(!inputs.iter().any(is_same), "writing {} would destroy an input", output.display());
    Ok(())
}

/// A file that is known to be writable before the work begins, and is left alone until it is done.
pub struct OutputFile(PathBuf);

impl OutputFile {
    /// Checks that the file can be written, without changing it.
    pub fn prepare(path: PathBuf) -> Result<Self> {
        // To open a pipe waits for its reader, and to close it ends that reader's input.
        if !is_stream(&path) {
            let is_new = !path.exists();
            let opened = OpenOptions::new().create(true).append(true).open(&path);
            opened.with_context(|| failure(&path))?;
            if is_new {
                path.canonicalize().and_then(fs::remove_file).with_context(|| failure(&path))?;
            }
        }
        Ok(Self(path))
    }

    /// Replaces the file's contents. If that fails part-way, the older file is kept.
    pub fn write(&self, contents: &str) -> Result<()> {
        let is_replaced = self.0.is_file() && !is_stream(&self.0);
        let written =
            if is_replaced { replace(&self.0, contents) } else { fs::write(&self.0, contents) };
        written.with_context(|| failure(&self.0))
    }
}

/// A pipe or a device, or a name such as `/dev/stdout` for something that is already open.
fn is_stream(path: &Path) -> bool {
    ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"].iter().any(|start| path.starts_with(start))
        || path.metadata().is_ok_and(|about| !about.is_file() && !about.is_dir())
}

fn replace(path: &Path, contents: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let renamed = NamedTempFile::new_in(path.parent().unwrap_or(&path)).and_then(|mut new| {
        new.write_all(contents.as_bytes())?;
        new.as_file().set_permissions(path.metadata()?.permissions())?;
        new.as_file().sync_all()?;
        Ok(new.persist(&path).map(drop)?)
    });
    match renamed.as_ref().map_err(io::Error::kind) {
        // The file is mounted by itself, or is all that can be written in its folder.
        Err(
            ErrorKind::ResourceBusy | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem,
        ) => fs::write(&path, contents),
        _ => renamed,
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Like `eprintln!`, but it carries on when standard error is closed or full.
#[macro_export]
macro_rules! note {
    ($($format:tt)*) => { $crate::output::print_note(format_args!($($format)*)) };
}

/// Writes one line to standard error, in one call so that lines from several threads do not mix.
pub fn print_note(line: impl Display) {
    // There is nowhere left to report a failure.
    _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Writes to standard output, whose reader is free to stop early.
pub fn print(text: impl Display) -> Result<()> {
    match io::stdout().write_all(text.to_string().as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(()),
    }
}
