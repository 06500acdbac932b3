//! One rule, and the search among a user's rules or the patterns.

use topicroute::trie::Trie;
use topicroute::{Limits, TopicFilter, TopicFilterBuf, TopicName};

/// Up to this many rules are tried one by one, which is sooner and smaller than an index.
const FEW: usize = 8;

/// What a client wants to do with a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Receive it.
    Read,
    /// Publish to it.
    Write,
}

/// Who wants it.
#[derive(Clone, Copy, Debug)]
pub struct Client<'a> {
    /// The client id, which is `%c`.
    pub id: &'a str,
    /// The user's name, which is `%u`.
    pub user: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Grant {
    Read,
    Write,
    ReadWrite,
    Deny,
}

#[derive(Debug)]
pub(super) struct Rule {
    pub(super) line: usize,
    grant: Grant,
    /// With `+` for each level that has a variable.
    filter: TopicFilterBuf,
    /// Those levels, each after its depth.
    templates: Box<[(usize, Template)]>,
}

/// A level in pieces, each of which is `%c`, `%u` or text with neither.
#[derive(Debug)]
struct Template(Box<[Box<str>]>);

impl Template {
    /// `None` for a level with no variable.
    fn new(mut level: &str) -> Option<Self> {
        let mut pieces = Vec::new();
        let is_variable = |pair: &[u8]| pair == b"%c" || pair == b"%u";
        while let Some(at) = level.as_bytes().windows(2).position(is_variable) {
            pieces.extend([&level[..at], &level[at..at + 2]]);
            level = &level[at + 2..];
        }
        let all = pieces.iter().chain([&level]).filter(|piece| !piece.is_empty());
        (!pieces.is_empty()).then(|| Self(all.map(|&piece| piece.into()).collect()))
    }

    /// The text of each piece. `%u` has none for a client with no name.
    fn filled<'a>(&'a self, client: Client<'a>) -> impl Iterator<Item = Option<&'a str>> {
        self.0.iter().map(move |piece| match &**piece {
            "%c" => Some(client.id),
            "%u" => client.user,
            text => Some(text),
        })
    }

    fn spells(&self, level: &str, client: Client<'_>) -> bool {
        self.filled(client).try_fold(level, |rest, piece| rest.strip_prefix(piece?)) == Some("")
    }

    fn client_id_in(&self, level: &str, user: Option<&str>) -> Option<String> {
        let lengths = || self.filled(Client { id: "", user }).map(|it| it.map(str::len));
        let first = self.0.iter().position(|piece| &**piece == "%c")?;
        let uses = self.0.iter().filter(|piece| &***piece == "%c").count();
        let length = level.len().checked_sub(lengths().sum::<Option<usize>>()?)? / uses;
        let start = lengths().take(first).sum::<Option<usize>>()?;
        let id = level.get(start..start + length).filter(|id| !id.is_empty())?;
        self.spells(level, Client { id, user }).then(|| id.to_owned())
    }
}

impl Rule {
    pub(super) fn topic(line: usize, grant: Grant, filter: &TopicFilter) -> Self {
        Self { line, grant, filter: filter.into(), templates: Box::default() }
    }

    pub(super) fn pattern(line: usize, grant: Grant, text: &TopicFilter) -> Self {
        let (mut levels, mut templates) = (Vec::from_iter(text.levels()), Vec::new());
        for (depth, level) in levels.iter_mut().enumerate() {
            if let Some(template) = Template::new(level) {
                templates.push((depth, template));
                *level = "+";
            }
        }
        let filter = joined(&levels).expect("`+` fits wherever a longer level did");
        Self { line, grant, filter, templates: templates.into() }
    }

    pub(super) fn has(&self, variable: &str) -> bool {
        self.templates.iter().any(|(_, it)| it.0.iter().any(|piece| **piece == *variable))
    }

    /// Whether it allows or denies this access, if it does either.
    pub(super) fn verdict(&self, access: Access) -> Option<bool> {
        match (self.grant, access) {
            (Grant::Deny, _) => Some(false),
            (Grant::Read, Access::Write) | (Grant::Write, Access::Read) => None,
            _ => Some(true),
        }
    }

    /// Whether it could be about a name that `filter` matches, for some client.
    pub(super) fn may_match(&self, filter: &TopicFilter) -> bool {
        // A variable at the start can spell no `$` name, so its `+` misses nothing.
        overlap(&self.filter, filter)
    }

    /// Its filter with the variables filled in, for a client that fits the patterns.
    pub(super) fn topics_of(&self, client: Client<'_>) -> Option<TopicFilterBuf> {
        let mut levels = Vec::from_iter(self.filter.levels().map(str::to_owned));
        for (depth, template) in &self.templates {
            levels[*depth] = template.filled(client).collect::<Option<_>>()?;
        }
        joined(&levels)
    }

    pub(super) fn client_ids_in(&self, user: Option<&str>, family: &TopicFilter) -> Vec<String> {
        let id = |(depth, template): &(usize, Template)| {
            let level = family.levels().nth(*depth).filter(|level| !matches!(*level, "+" | "#"))?;
            template.client_id_in(level, user)
        };
        self.templates.iter().filter_map(id).collect()
    }

    /// For a topic that its filter matches.
    fn fits(&self, client: Client<'_>, topic: &TopicName) -> bool {
        let mut levels = topic.levels().enumerate();
        self.templates.iter().all(|(depth, template)| {
            let level = levels.find(|(at, _)| at == depth);
            level.is_some_and(|(_, level)| template.spells(level, client))
        })
    }
}

/// Whether some name may match both.
pub fn overlap(one: &TopicFilter, other: &TopicFilter) -> bool {
    !matches!(one.intersection(other), Ok(None))
}

fn joined(levels: &[impl std::borrow::Borrow<str>]) -> Option<TopicFilterBuf> {
    TopicFilter::new_within(&levels.join("/"), Limits::PROTOCOL).ok().map(Into::into)
}

#[derive(Debug, Default)]
pub(super) struct Rules {
    all: Vec<Rule>,
    index: Option<Box<Trie<usize>>>,
}

impl Rules {
    pub(super) fn new(all: Vec<Rule>) -> Self {
        let index = (all.len() > FEW).then(Box::<Trie<usize>>::default).inspect(|index| {
            all.iter()
                .enumerate()
                .for_each(|(number, rule)| _ = index.insert(&rule.filter, number));
        });
        Self { all, index }
    }

    pub(super) fn all(&self) -> &[Rule] {
        &self.all
    }

    /// What they say, if any matches. A deny wins.
    #[inline]
    pub(super) fn decide(
        &self,
        client: Client<'_>,
        access: Access,
        topic: &TopicName,
    ) -> Option<bool> {
        let mut decision = None;
        let mut weigh = |rule: &Rule| {
            if let Some(verdict) = rule.verdict(access).filter(|_| rule.fits(client, topic)) {
                decision = Some(verdict && decision != Some(false));
            }
        };
        match &self.index {
            Some(index) => index.for_each_match(topic, |number| weigh(&self.all[number])),
            None => {
                let relevant = self.all.iter().filter(|rule| rule.verdict(access).is_some());
                relevant.filter(|rule| rule.filter.matches(topic)).for_each(weigh);
            }
        }
        decision
    }
}
