//! A level as fixed text around the numbers and identifiers in it.

/// Stands for a variable. No topic holds it.
pub(super) const HOLE: char = '\0';

/// A run of hex digits this long is one identifier, and not a word with numbers in it.
const SHORTEST_ID: usize = 8;

const UUID: &[u8; 36] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

pub(super) fn starts_with_uuid(text: &str) -> bool {
    let fits = |(byte, &wanted): (u8, &u8)| {
        if wanted == b'x' { byte.is_ascii_hexdigit() } else { byte == wanted }
    };
    text.len() >= UUID.len() && text.bytes().zip(UUID).all(fits)
}

/// Such as `plant-\0` for `plant-12`. `visit` gets each variable.
pub(super) fn shape<'a>(mut level: &'a str, mut visit: impl FnMut(&'a str)) -> String {
    let mut shape = String::new();
    while let Some(first) = level.chars().next() {
        let run = |is_in: fn(&u8) -> bool| level.bytes().take_while(is_in).count();
        let length = match run(u8::is_ascii_hexdigit) {
            _ if starts_with_uuid(level) => UUID.len(),
            length @ SHORTEST_ID.. => length,
            _ => run(u8::is_ascii_digit),
        };
        let (piece, rest) = level.split_at(length.max(first.len_utf8()));
        shape.push(if length > 0 { HOLE } else { first });
        if length > 0 {
            visit(piece);
        }
        level = rest;
    }
    shape
}
