//! Text for messages, with users' own made safe to show.

use std::fmt::{self, Display, Write};

/// How much of a long text an error message repeats.
const QUOTED_BYTES: usize = 80;

/// Whether a character could drive a terminal, or reorder its line.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text`, with each such character spelled out.
pub fn escaped(text: &str) -> impl Display {
    fmt::from_fn(move |out| {
        text.chars().try_for_each(|c| {
            if is_active(c) { write!(out, "{}", c.escape_default()) } else { out.write_char(c) }
        })
    })
}

/// The same for text that is JSON already. That has to escape only the first 32 characters, and a
/// terminal obeys others too.
pub fn escaped_json(json: &str) -> String {
    json.chars().fold(String::with_capacity(json.len()), |mut out, c| {
        match c != '\n' && is_active(c) {
            true => _ = write!(out, "\\u{:04x}", c as u32),
            false => out.push(c),
        }
        out
    })
}

/// The start of `text`, escaped and in quotes, for an error message.
pub fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(QUOTED_BYTES)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// Such as "1 filter" and "2 filters".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_active_is_escaped() {
        let shown = escaped("ü \"<b>\"\u{1b}[2J\n\u{9b}\u{202e}").to_string();
        assert_eq!(shown, r#"ü "<b>"\u{1b}[2J\n\u{9b}\u{202e}"#);
    }
}
