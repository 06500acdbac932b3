//! A file that is read whole, and errors that name a place in it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::text::escaped;

/// Why a file cannot be used. It names the file, and the line if there is one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputError(String);

/// UTF-8 text, less any byte-order mark, and the name that its errors give.
#[derive(Clone, Debug)]
pub struct Document {
    name: String,
    text: String,
}

impl Document {
    /// Text that is in memory already.
    pub fn new(name: &str, text: impl Into<String>) -> Self {
        let mut text = text.into();
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Self { name: escaped(name).to_string(), text }
    }

    /// Reads a file of up to `most_mib` MiB, so that an endless one is refused.
    pub fn read(path: &Path, most_mib: u64) -> Result<Self, InputError> {
        let (name, mut bytes) = (path.to_string_lossy(), Vec::new());
        let unread = Self::new(&name, "");
        let size = File::open(path)
            .and_then(|file| file.take((most_mib << 20) + 1).read_to_end(&mut bytes))
            .map_err(|cause| unread.error(cause))?;
        if size as u64 > most_mib << 20 {
            return Err(unread.error(format_args!("over the limit of {most_mib} MiB")));
        }
        bytes.shrink_to_fit();
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
            unread.error_on(line, "not valid UTF-8; save the file as UTF-8")
        })?;
        Ok(Self::new(&name, text))
    }

    /// The whole text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The lines of a file in Mosquitto's style, each after its number: trimmed, and without those
    /// that are blank or start with `#`. A stray control character is an error.
    pub fn settings(&self) -> impl Iterator<Item = Result<(usize, &str), InputError>> {
        let lines = (1..).zip(self.text.lines().map(str::trim_ascii));
        lines.filter_map(|(line, text)| match text.chars().find(|&c| c.is_control() && c != '\t') {
            Some(c) => Some(Err(
                self.error_on(line, format_args!("the line holds U+{:04X}", u32::from(c)))
            )),
            None => (!text.is_empty() && !text.starts_with('#')).then_some(Ok((line, text))),
        })
    }

    /// Reads the text as TOML. A `toml::Spanned` field then gives offsets for [`Self::error_at`].
    pub fn toml<T: DeserializeOwned>(&self) -> Result<T, InputError> {
        toml::from_str(&self.text).map_err(|error| match error.span() {
            Some(span) => self.error_at(span.start, error.message()),
            None => self.error(error.message()),
        })
    }

    /// The line, from 1, that has the byte at `offset`.
    fn line_at(&self, offset: usize) -> usize {
        line_at(self.text.as_bytes(), offset)
    }

    /// An error about the whole file.
    pub fn error(&self, cause: impl Display) -> InputError {
        InputError(format!("{}: {}", self.name, escaped(&cause.to_string())))
    }

    /// An error on a line, counted from 1.
    pub fn error_on(&self, line: usize, cause: impl Display) -> InputError {
        InputError(format!("{}:{line}: {}", self.name, escaped(&cause.to_string())))
    }

    /// An error on the line that has the byte at `offset`.
    pub fn error_at(&self, offset: usize, cause: impl Display) -> InputError {
        self.error_on(self.line_at(offset), cause)
    }
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}
