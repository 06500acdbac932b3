//! The lines of an ACL file.

use ahash::AHashMap;
use topicroute::{Limits, TopicFilter};

use super::rule::{Grant, Rule};
use crate::document::{Document, InputError};
use crate::text::quoted;

#[derive(Default)]
pub(super) struct Sections<'a> {
    pub(super) nameless: Vec<Rule>,
    pub(super) users: AHashMap<&'a str, Vec<Rule>>,
    pub(super) patterns: Vec<Rule>,
}

pub(super) fn sections(document: &Document) -> Result<Sections<'_>, InputError> {
    let (mut sections, mut user) = (Sections::default(), None);
    for setting in document.settings() {
        let (line, text) = setting?;
        let fail = |cause: String| document.error_on(line, cause);
        match first_word(text) {
            ("user", "") => return Err(fail("a name must follow `user`".to_owned())),
            ("user", name) => user = Some(name),
            ("pattern", rest) => {
                let (grant, filter) = grant_and_filter(rest).map_err(fail)?;
                sections.patterns.push(Rule::pattern(line, grant, filter));
            }
            ("topic", rest) => {
                let (grant, filter) = grant_and_filter(rest).map_err(fail)?;
                let own = user.map(|user| sections.users.entry(user).or_default());
                own.unwrap_or(&mut sections.nameless).push(Rule::topic(line, grant, filter));
            }
            // The line is not shown, since this may be the password file by mistake.
            _ => return Err(fail("a line starts with topic, pattern or user".to_owned())),
        }
    }
    Ok(sections)
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim_ascii_start())
}

/// The filter is the rest of the line, spaces included.
fn grant_and_filter(text: &str) -> Result<(Grant, &TopicFilter), String> {
    let (grant, text) = match first_word(text) {
        ("", _) => return Err("a topic must follow".to_owned()),
        (topic, "") => (Grant::ReadWrite, topic),
        ("read", topic) => (Grant::Read, topic),
        ("write", topic) => (Grant::Write, topic),
        ("readwrite", topic) => (Grant::ReadWrite, topic),
        ("deny", topic) => (Grant::Deny, topic),
        (other, _) => {
            return Err(format!("{} is not read, write, readwrite or deny", quoted(other)));
        }
    };
    let filter = TopicFilter::new_within(text, Limits::PROTOCOL).map_err(|cause| {
        let hint = if text.contains(" #") { "; a comment needs a line of its own" } else { "" };
        format!("{} is not a valid filter: {cause}{hint}", quoted(text))
    })?;
    Ok((grant, filter))
}
