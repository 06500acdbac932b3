//! Mosquitto's ACL file: who may read and write which topics. The broker obeys it, and the audit
//! proves it.
//!
//! The first of these that matches a topic decides: the user's denies, the user's allows, the
//! patterns' denies, and the patterns' allows. With none, the answer is no.

mod parse;
mod rule;

use std::path::Path;

use ahash::AHashMap;
use topicroute::{TopicFilter, TopicFilterBuf, TopicName};

pub use self::rule::{Access, Client, overlap};
use self::rule::{Rule, Rules};
use crate::document::{Document, InputError};

/// About two million rules.
const MOST_MIB: u64 = 64;

/// A filter is compared with no more rules than this, one by one.
const MOST_COMPARED: usize = 1024;

/// The rules of one file.
#[derive(Debug, Default)]
pub struct Acl {
    nameless: Rules,
    users: AHashMap<Box<str>, Rules>,
    patterns: Rules,
    /// Whether any pattern has `%c`, and `%u`.
    variables: [bool; 2],
}

/// A rule as it stands for one client and one kind of access.
#[derive(Clone, Debug)]
pub struct Applied {
    /// Its line in the file.
    pub line: usize,
    /// The topics that it is about.
    pub topics: TopicFilterBuf,
}

/// The names below `$SYS` that a client can be allowed to write: a bridge says there whether it is up.
pub fn bridge_states() -> &'static TopicFilter {
    TopicFilter::new("$SYS/broker/connection/+/state").expect("it is valid")
}

/// Whether no rule gives access to a name or filter that starts so, the bridges' states aside.
fn is_reserved(text: &str, access: Access) -> bool {
    text.starts_with("$share") || access == Access::Write && text.starts_with("$SYS")
}

impl Acl {
    /// Reads a file of up to 64 MiB.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::parse(&Document::read(path, MOST_MIB)?)
    }

    /// A line that cannot be honoured is an error.
    pub fn parse(document: &Document) -> Result<Self, InputError> {
        let parse::Sections { nameless, users, patterns } = parse::sections(document)?;
        let has = |variable| patterns.iter().any(|pattern| pattern.has(variable));
        Ok(Self {
            variables: ["%c", "%u"].map(has),
            nameless: Rules::new(nameless),
            users: users
                .into_iter()
                .map(|(name, rules)| (name.into(), Rules::new(rules)))
                .collect(),
            patterns: Rules::new(patterns),
        })
    }

    /// The cost does not depend on other users' rules.
    #[inline]
    pub fn allows(&self, client: Client<'_>, access: Access, topic: &TopicName) -> bool {
        if is_reserved(topic.as_str(), access) && !bridge_states().matches(topic) {
            return false;
        }
        let own = self.own(client).and_then(|rules| rules.decide(client, access, topic));
        own.unwrap_or_else(|| {
            self.patterns.decide(client, access, topic) == Some(true) && self.fits_patterns(client)
        })
    }

    /// Whether one rule lets `client` read every name that `filter` matches, and none stands in its
    /// way. It may say no though several rules together do.
    pub fn allows_reading_all(&self, client: Client<'_>, filter: &TopicFilter) -> bool {
        let own = self.own(client).map_or(&[][..], Rules::all);
        if is_reserved(filter.as_str(), Access::Read)
            || own.len() + self.patterns.all().len() > MOST_COMPARED
        {
            return false;
        }
        let any = |rules: &[Rule], verdict, test: fn(&TopicFilter, &TopicFilter) -> bool| {
            let relevant = rules.iter().filter(|it| it.verdict(Access::Read) == Some(verdict));
            relevant
                .filter(|it| it.may_match(filter))
                .filter_map(|it| it.topics_of(client))
                .any(|topics| test(&topics, filter))
        };
        let allows = |rules| any(rules, true, TopicFilter::covers) && !any(rules, false, overlap);
        allows(own)
            || self.fits_patterns(client)
                && !any(own, false, overlap)
                && allows(self.patterns.all())
    }

    /// The rules that [`allows`](Self::allows) goes by, in its four tiers.
    pub fn applied(&self, client: Client<'_>, access: Access) -> [Vec<Applied>; 4] {
        let own = self.own(client).map_or(&[][..], Rules::all);
        let patterns = if self.fits_patterns(client) { self.patterns.all() } else { &[] };
        [(own, false), (own, true), (patterns, false), (patterns, true)].map(|(rules, verdict)| {
            let apply = |rule: &Rule| {
                let mut topics = rule.topics_of(client)?;
                if is_reserved(topics.as_str(), access) {
                    topics = topics.intersection(bridge_states()).ok()??;
                }
                Some(Applied { line: rule.line, topics })
            };
            rules
                .iter()
                .filter(|it| it.verdict(access) == Some(verdict))
                .filter_map(apply)
                .collect()
        })
    }

    /// The client ids with which some pattern of this user's would spell a level of `family`.
    pub fn client_ids_in(&self, user: Option<&str>, family: &TopicFilter) -> Vec<String> {
        let patterns = self.patterns.all().iter();
        let mut ids = Vec::from_iter(patterns.flat_map(|it| it.client_ids_in(user, family)));
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    fn own(&self, client: Client<'_>) -> Option<&Rules> {
        client.user.map_or(Some(&self.nameless), |user| self.users.get(user))
    }

    /// An id or name that could reach beyond its own level gets nothing from any pattern.
    fn fits_patterns(&self, client: Client<'_>) -> bool {
        [client.id, client.user.unwrap_or_default()].into_iter().zip(self.variables).all(
            |(value, is_used)| {
                let is_unfit = |byte| matches!(byte, b'+' | b'#') || is_used && byte == b'/';
                !(value.bytes().any(is_unfit) || is_used && value.starts_with('$'))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Access::{Read, Write};
    use super::*;

    fn parse(text: &str) -> Result<Acl, String> {
        Acl::parse(&Document::new("acl", text)).map_err(|error| error.to_string())
    }

    const RULES: &str = "topic read lobby\n\
        pattern deny dev/%u/key\npattern dev/%u/#\npattern write ids/%c-%c\npattern deny vault\n\
        user ann\ntopic #\ntopic deny dev/ann/log\ntopic $SYS/#\n\
        # A comment\nuser bo b\ntopic write my room/+\nuser ann\ntopic deny late\n";

    #[test]
    fn the_first_tier_that_matches_decides_however_the_file_was_saved() {
        let padding = String::from_iter((0..40).map(|n| format!("topic x{n}\npattern p{n}/%u\n")));
        let spaced = RULES.replace('\n', " \r\n\r\n  ").replace("topic ", "topic\t ");
        for text in [RULES.to_owned(), format!("\u{feff}{spaced}"), RULES.to_owned() + &padding] {
            let acl = parse(&text).unwrap();
            for (user, id, topic, expected) in [
                (None, "c", "lobby", [true, false]),
                (Some("cy"), "c", "lobby", [false, false]),
                (Some("cy"), "c", "dev/cy", [true, true]),
                (Some("cy"), "c", "dev/cy/key", [false, false]),
                (Some("cy"), "c", "dev/cyd/x", [false, false]),
                (None, "c", "dev//x", [false, false]),
                (None, "c", "ids/c-c", [false, true]),
                (None, "c", "ids/c-d", [false, false]),
                (Some("cy"), "c+", "dev/cy/x", [false, false]),
                (Some("cy/x"), "c", "dev/cy/x", [false, false]),
                (Some("ann"), "c", "dev/ann/key", [true, true]),
                (Some("ann"), "c", "vault", [true, true]),
                (Some("ann"), "c", "dev/ann/log", [false, false]),
                (Some("ann"), "c", "late", [false, false]),
                (Some("ann"), "c", "$other", [false, false]),
                (Some("ann"), "c", "$SYS/load", [true, false]),
                (Some("ann"), "c", "$SYS/broker/connection/b/state", [true, true]),
                (Some("bo b"), "c", "my room/1", [false, true]),
            ] {
                let (client, name) = (Client { id, user }, TopicName::new(topic).unwrap());
                let found = [Read, Write].map(|access| acl.allows(client, access, name));
                assert_eq!(found, expected, "{client:?} {topic}");
            }
        }
    }

    #[test]
    fn a_filter_is_readable_as_a_whole_only_if_each_of_its_names_is() {
        let (acl, mut readable) = (parse(RULES).unwrap(), Vec::new());
        let names = [
            "lobby",
            "late",
            "dev/cy/key",
            "dev/cy/a",
            "dev/cy/a/b",
            "dev/ann/log",
            "dev/ann/key",
            "$SYS/a",
            "$share/a",
        ];
        for (user, id) in [(None, "c"), (Some("ann"), "c"), (Some("cy"), "c"), (Some("cy"), "c+")] {
            for text in [
                "#",
                "+",
                "lobby",
                "dev/cy/#",
                "dev/cy/a/#",
                "dev/+/a",
                "dev/ann/+",
                "$SYS/#",
                "$share/#",
            ] {
                let (client, filter) = (Client { id, user }, TopicFilter::new(text).unwrap());
                if acl.allows_reading_all(client, filter) {
                    let mut names = names.map(|it| TopicName::new(it).unwrap()).into_iter();
                    assert!(
                        names.all(|name| !filter.matches(name) || acl.allows(client, Read, name))
                    );
                    readable.push(format!("{} {text}", user.unwrap_or("-")));
                }
            }
        }
        assert_eq!(
            readable.join(", "),
            "- lobby, ann lobby, ann dev/cy/#, ann dev/cy/a/#, ann dev/+/a, ann $SYS/#, cy dev/cy/a/#"
        );
    }

    #[test]
    fn a_line_that_cannot_be_honoured_is_an_error_with_its_number() {
        for (line, cause) in [
            ("topic", "a topic must follow"),
            ("user", "a name must follow"),
            ("topics a", "topic, pattern or user"),
            ("topic subscribe a", "read, write, readwrite or deny"),
            ("topic read a/#/b", "not a valid filter"),
            ("topic deny a # why", "a line of its own"),
            ("pattern %u+", "not a valid filter"),
            ("topic read a\rtopic deny b", "U+000D"),
            ("# old Mac\rtopic deny b", "U+000D"),
        ] {
            let error = parse(&format!("topic a\n\n{line}\n")).unwrap_err();
            assert!(error.starts_with("acl:3: ") && error.contains(cause), "{error}");
        }
    }
}
