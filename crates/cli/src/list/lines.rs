//! A file or standard input, a line at a time and in bounded memory.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use crate::document::{Document, InputError};
use crate::progress;

/// More of a line than this is not kept. It is room for the longest topic and another column.
const LONGEST: u64 = 128 << 10;

/// How much of a file's start is looked at to tell its format.
const TOP_BYTES: u64 = 256 << 10;
const TOP_LINES: usize = 1000;

pub(crate) const STRAY_RETURN: &str = "a stray carriage return; end lines with LF or CRLF";

/// A cursor over the lines of a list.
pub struct Lines {
    /// Has no text: it words the errors.
    pub place: Document,
    reader: BufReader<Box<dyn Read>>,
    top: Vec<u8>,
    line: Vec<u8>,
    is_cut: bool,
    /// The current line's, from 1.
    pub number: usize,
    /// The lines so far that were not blank, and their bytes.
    pub(super) rows: usize,
    pub(super) bytes: u64,
}

impl Lines {
    /// Shows progress under `label` until it is dropped.
    pub fn open(path: &Path, label: &'static str) -> Result<Self, InputError> {
        let is_stdin = path == "-";
        let name = if is_stdin { "standard input".into() } else { path.to_string_lossy() };
        let place = Document::new(&name, "");
        let mut source: Box<dyn Read> = if is_stdin {
            Box::new(progress::spinner(label).wrap_read(io::stdin()))
        } else {
            let file = File::open(path).map_err(|cause| place.error(cause))?;
            let size = file.metadata().map_or(0, |about| about.len() as usize);
            let bar = if size > 0 { progress::bar(label, size) } else { progress::spinner(label) };
            Box::new(bar.wrap_read(file))
        };
        let mut top = Vec::new();
        (&mut source).take(TOP_BYTES).read_to_end(&mut top).map_err(|cause| place.error(cause))?;
        let source: Box<dyn Read> = Box::new(io::Cursor::new(top.clone()).chain(source));
        let reader = BufReader::with_capacity(1 << 18, source);
        Ok(Self {
            place,
            reader,
            top,
            line: Vec::new(),
            is_cut: false,
            number: 0,
            rows: 0,
            bytes: 0,
        })
    }

    /// The first lines that are not blank, wherever the cursor is. The last may be cut short.
    pub(crate) fn top(&self) -> impl Iterator<Item = &[u8]> {
        let top = self.top.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.top);
        let lines = top.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).take(TOP_LINES)
    }

    /// Moves to the next line that is not blank, if there is one.
    pub fn advance(&mut self) -> Result<bool, InputError> {
        while self.read_line().map_err(|cause| self.place.error(cause))? {
            if !self.line().trim_ascii().is_empty() {
                (self.rows, self.bytes) = (self.rows + 1, self.bytes + self.line.len() as u64);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_line(&mut self) -> io::Result<bool> {
        if self.is_cut {
            self.reader.skip_until(b'\n')?;
        }
        self.line.clear();
        let size = self.reader.by_ref().take(LONGEST).read_until(b'\n', &mut self.line)?;
        self.is_cut = size as u64 == LONGEST && !self.line.ends_with(b"\n");
        self.number += 1;
        Ok(size > 0)
    }

    /// Without its LF or CRLF, or the file's byte-order mark.
    pub fn line(&self) -> &[u8] {
        let line = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        line.strip_prefix("\u{feff}".as_bytes()).filter(|_| self.number == 1).unwrap_or(line)
    }

    /// The line as a row of a list, or why it is none.
    pub fn row(&self) -> Result<&str, &'static str> {
        match str::from_utf8(self.line()) {
            _ if self.line().contains(&b'\r') => Err(STRAY_RETURN),
            _ if self.is_cut => Err("the line is longer than any topic"),
            row => row.map_err(|_| "not valid UTF-8; save the file as UTF-8"),
        }
    }

    /// An error on the current line.
    pub fn error(&self, cause: impl Display) -> InputError {
        self.place.error_on(self.number, cause)
    }
}
