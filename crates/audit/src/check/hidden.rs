//! Text that is not what it seems. A family with such a slip is covered by no filter, so it would
//! pass for one that must not be.

/// The first character of `text` that a reader would miss or mistake, in words.
pub(super) fn first_in(text: &str) -> Option<String> {
    text.split('/').zip(1..).find_map(|(level, number)| {
        let (character, place) = match level.chars().find(|&c| is_hidden(c)) {
            Some(character) => (character, "in"),
            None if level.starts_with(' ') => (' ', "at the start of"),
            None if level.ends_with(' ') => (' ', "at the end of"),
            None => return None,
        };
        Some(format!("{} (U+{:04X}) {place} level {number}", name(character), character as u32))
    })
}

fn is_hidden(c: char) -> bool {
    c != ' ' && (c.is_whitespace() || c.is_control() || is_ignorable(c) || is_lookalike(c))
}

/// Unicode's default ignorable code points, which are drawn as nothing.
fn is_ignorable(c: char) -> bool {
    matches!(
        c as u32,
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f
            | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0
            | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff
    )
}

/// What an input method or a word processor puts for `#`, `$`, `+`, `/` and `-`.
fn is_lookalike(c: char) -> bool {
    matches!(
        c as u32,
        0xff03 | 0xff04 | 0xff0b | 0xff0f | 0x2044 | 0x2215 | 0x2010..=0x2013 | 0x2212
    )
}

fn name(c: char) -> &'static str {
    match c {
        '\t' => "a tab",
        '\u{a0}' | '\u{202f}' => "a no-break space",
        '\u{200b}' => "a zero-width space",
        '\u{feff}' => "a byte-order mark",
        _ if c.is_control() => "a control character",
        _ if c.is_whitespace() => "a space",
        _ if is_lookalike(c) => "a lookalike of an ASCII sign",
        _ => "an invisible character",
    }
}
