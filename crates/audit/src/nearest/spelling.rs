//! Finds the levels that one may have been meant as.

use super::Slip;
use crate::sorted::{Node, Sorted};

/// The most characters of a level whose spelling is questioned.
const LONGEST: usize = 128;

/// The children of `node` that differ from `level` by a slip. Each one looked at takes a step.
pub(super) fn similar<'a>(
    sorted: &'a Sorted,
    mut node: Node,
    level: &str,
    steps: &mut usize,
) -> Vec<(Slip, &'a str, Node)> {
    let wanted: Vec<char> = bare(level).chars().map(lowercase).take(LONGEST + 1).collect();
    // Identifiers lie close together, so two edits would join those that are unrelated.
    let most_edits = match wanted.len() {
        0..3 => 0,
        8.. if !wanted.iter().any(char::is_ascii_digit) => 2,
        _ => 1,
    };
    let mut found = Vec::new();
    while wanted.len() <= LONGEST
        && *steps > 0
        && let Some((other, child)) = sorted.first_child(node)
    {
        *steps -= 1;
        let text = bare(other);
        match edits(&wanted, text, most_edits) {
            Err(hopeless) => {
                let padding = other.len() - other.trim_start_matches(is_stray).len();
                node = sorted.skip(node, |next| next.starts_with(&other[..padding + hopeless]));
                continue;
            }
            Ok(_) if other == level || matches!(other, "+" | "#") => {}
            Ok(0) if text == bare(level) => found.push((Slip::Space, other, child)),
            Ok(0) => found.push((Slip::Case, other, child)),
            Ok(edits) if edits > most_edits => {}
            Ok(_) if letters(other).eq(letters(level)) => {
                found.push((Slip::OtherLevel, other, child))
            }
            Ok(_) => found.push((Slip::Misspelling, other, child)),
        }
        node.start = child.end;
    }
    found
}

/// How many insertions, deletions, changes and swaps turn `text` into `wanted`, whatever its case.
/// The error is the length of a start of `text` that no ending brings within `most`.
fn edits(wanted: &[char], text: &str, most: u8) -> Result<u8, usize> {
    let mut above: [u8; LONGEST + 1] = std::array::from_fn(|column| column as u8);
    let (mut two_above, mut previous) = (above, None);
    for (offset, character) in text.char_indices() {
        let (lower, mut row) = (lowercase(character), above);
        row[0] += 1;
        for (index, &want) in wanted.iter().enumerate() {
            let changed = above[index] + u8::from(want != lower);
            row[index + 1] = changed.min(above[index + 1] + 1).min(row[index] + 1);
            if index > 0 && previous == Some(want) && wanted[index - 1] == lower {
                row[index + 1] = row[index + 1].min(two_above[index - 1] + 1);
            }
        }
        if row[..=wanted.len()].iter().all(|&edits| edits > most) {
            return Err(offset + character.len_utf8());
        }
        (two_above, above, previous) = (above, row, Some(lower));
    }
    Ok(above[wanted.len()])
}

fn is_stray(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200b}' | '\u{feff}')
}

fn bare(level: &str) -> &str {
    level.trim_matches(is_stray)
}

fn lowercase(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

/// `pump-12` is another pump than `pump-13`, and no misspelling of it.
fn letters(level: &str) -> impl Iterator<Item = char> {
    level.chars().filter(|character| !character.is_ascii_digit())
}
