//! A request's parameters, and what is wrong with them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use topicroute::PageToken;
use topicroute_cli::http::StatusCode;
use topicroute_cli::text::quoted;

const USUAL_LIMIT: usize = 100;
const GREATEST_LIMIT: usize = 1000;

/// An answer that is not 200, and its cause.
pub(super) struct Failure(pub(super) StatusCode, pub(super) String);

pub(super) fn bad_request(cause: String) -> Failure {
    Failure(StatusCode::BAD_REQUEST, cause)
}

pub(super) fn decode(text: &str) -> Result<String, Failure> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| bad_request(format!("{} is not UTF-8", quoted(text))))
}

/// The parameters that have yet to be taken, still encoded.
pub(super) struct Query<'a> {
    left: BTreeMap<&'a str, &'a str>,
    known: Vec<&'static str>,
}

impl<'a> Query<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, Failure> {
        let mut left = BTreeMap::new();
        for pair in text.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if left.insert(name, value).is_some() {
                return Err(bad_request(format!("{} is given twice", quoted(name))));
            }
        }
        Ok(Self { left, known: Vec::new() })
    }

    /// Forms write a space as `+`, and people write the wildcard so. One that fills a level is the
    /// wildcard, and any other would be invalid as one.
    pub(super) fn take<T: FromStr<Err: Display>>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>, Failure> {
        self.known.push(name);
        let Some(encoded) = self.left.remove(name) else { return Ok(None) };
        let levels =
            encoded.split('/').map(|it| if it == "+" { it.into() } else { it.replace('+', " ") });
        let text = decode(&Vec::<String>::from_iter(levels).join("/"))?;
        let wrong = |cause| bad_request(format!("{name} cannot be {}: {cause}", quoted(&text)));
        text.parse().map(Some).map_err(wrong)
    }

    pub(super) fn require<T: FromStr<Err: Display>>(
        &mut self,
        name: &'static str,
    ) -> Result<T, Failure> {
        self.take(name)?.ok_or_else(|| bad_request(format!("the parameter {name} is missing")))
    }

    pub(super) fn number(
        &mut self,
        name: &'static str,
        usual: usize,
        range: RangeInclusive<usize>,
    ) -> Result<usize, Failure> {
        let wrong =
            || bad_request(format!("{name} runs from {} to {}", range.start(), range.end()));
        Some(self.take(name)?.unwrap_or(usual)).filter(|it| range.contains(it)).ok_or_else(wrong)
    }

    /// Takes `limit`, as the last parameter.
    pub(super) fn limit(mut self) -> Result<usize, Failure> {
        let limit = self.number("limit", USUAL_LIMIT, 1..=GREATEST_LIMIT)?;
        self.finish().map(|()| limit)
    }

    /// Takes `from` and `limit`, as the last parameters.
    pub(super) fn page(mut self) -> Result<(Option<PageToken>, usize), Failure> {
        Ok((self.take("from")?, self.limit()?))
    }

    /// A misspelt parameter must not pass for a missing one.
    pub(super) fn finish(self) -> Result<(), Failure> {
        let Some(name) = self.left.keys().next() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".to_owned() } else { self.known.join(", ") };
        Err(bad_request(format!("no parameter is called {}; this route has {known}", quoted(name))))
    }
}
