//! Text with parts in it, such as `{region}/plant-{plant}/#`.

use std::fmt::Display;

use toml::Spanned;
use topicroute_cli::document::{Document, InputError};
use topicroute_cli::text::quoted;

use super::parts::{Choice, Part};
use super::scale::Scale;

#[derive(Clone)]
pub(super) struct Template {
    levels: Vec<Vec<Piece>>,
    /// How many levels at the start are a `$share/NAME/` wrapper.
    wrapper: usize,
    /// Where it is in its file.
    offset: usize,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Part(usize),
}

impl Template {
    pub(super) fn read(
        text: &Spanned<String>,
        parts: &[Part],
        document: &Document,
    ) -> Result<Self, InputError> {
        let (offset, text) = (text.span().start, text.as_ref());
        let levels = text.split('/').map(|level| pieces(level, parts)).collect::<Result<_, _>>();
        let levels = levels.map_err(|cause| document.error_at(offset, cause))?;
        Ok(Self { levels, wrapper: if text.starts_with("$share/") { 2 } else { 0 }, offset })
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = usize> + Clone {
        self.levels.iter().flatten().filter_map(Piece::part)
    }

    pub(super) fn depth(&self) -> usize {
        self.levels.len()
    }

    /// The bytes of the longest text that it gives.
    pub(super) fn width(&self, parts: &[Part], scale: Scale) -> usize {
        let width = |piece: &Piece| match piece {
            Piece::Text(text) => text.len(),
            &Piece::Part(part) => parts[part].width(scale),
        };
        self.levels.iter().flatten().map(width).sum::<usize>() + self.depth() - 1
    }

    /// Replaces `out`. For each level with a part, `is_wild` says whether to write `+` instead.
    pub(super) fn write(
        &self,
        choice: &Choice,
        mut is_wild: impl FnMut() -> bool,
        out: &mut String,
    ) {
        out.clear();
        for (depth, level) in self.levels.iter().enumerate() {
            if depth > 0 {
                out.push('/');
            }
            if depth >= self.wrapper
                && level.iter().any(|piece| piece.part().is_some())
                && is_wild()
            {
                out.push('+');
                continue;
            }
            for piece in level {
                match piece {
                    Piece::Text(text) => out.push_str(text),
                    &Piece::Part(part) => choice.write(part, out),
                }
            }
        }
    }

    pub(super) fn text(&self, choice: &Choice) -> String {
        let mut text = String::new();
        self.write(choice, || false, &mut text);
        text
    }

    pub(super) fn error(&self, document: &Document, cause: impl Display) -> InputError {
        document.error_at(self.offset, cause)
    }
}

impl Piece {
    fn part(&self) -> Option<usize> {
        if let Self::Part(part) = *self { Some(part) } else { None }
    }
}

fn pieces(mut rest: &str, parts: &[Part]) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        let (piece, length) = match rest.find(['{', '}']).unwrap_or(rest.len()) {
            0 if rest.starts_with("{{") || rest.starts_with("}}") => {
                (Piece::Text(rest[..1].to_owned()), 2)
            }
            0 => {
                let name = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
                let (name, _) =
                    name.ok_or("a brace has no partner; write {{ or }} for the character")?;
                let part = parts.iter().position(|part| part.name == name);
                let part = part.ok_or_else(|| {
                    format!("there is no {} under [parts] or [[devices]]", quoted(name))
                })?;
                (Piece::Part(part), name.len() + 2)
            }
            end => (Piece::Text(rest[..end].to_owned()), end),
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    Ok(pieces)
}
