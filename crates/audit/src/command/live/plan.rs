//! What to subscribe to and publish to, and what the matcher says should then arrive.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use ahash::AHashMap;
use anyhow::{Context, Result, anyhow, ensure};
use topicroute::trie::Trie;
use topicroute::{Limits, SubscriptionFilter, SubscriptionFilterBuf, TopicFilterBuf, TopicNameBuf};
use topicroute_cli::text::quoted;

use crate::boundary::boundary_topics;
use crate::command::args::Live;
use crate::contract::{Contract, Deployed, Family, Options};
use crate::{CheckReport, FindingKind};

const MOST_PROBES: usize = 1_000_000;

/// The most pairs of a probe and a filter that matches it.
const MOST_MATCHES: usize = 50_000_000;

/// Some brokers read these, in any case, as a group that cannot be renamed for sure, or as a claim
/// that shuts other subscribers out.
const OTHER_GROUPS: &[&str] = &[
    "$share/",
    "$share:",
    "$oshare/",
    "$queue/",
    "$local/$share/",
    "$local/$queue/",
    "$sharedsubscription/",
    "$exclusive/",
];

pub(super) struct Plan {
    /// Marks this run's messages, clients and groups. It has 12 characters.
    pub(super) run: String,
    pub(super) subscriptions: Vec<Subscription>,
    /// The filters that are not subscribed to, lest they join a live group.
    pub(super) left_out: Vec<Deployed>,
    pub(super) probes: Vec<Probe>,
    /// The `$` families, which are listened for and never published to.
    pub(super) watches: Vec<Watch>,
    /// The subscriptions of each connection. No two of them match the same probe.
    pub(super) connections: Vec<Vec<usize>>,
    /// The connections that are open together. Each round publishes every probe.
    pub(super) rounds: Vec<Range<usize>>,
}

pub(super) struct Subscription {
    pub(super) line: usize,
    pub(super) as_written: SubscriptionFilterBuf,
    /// With the prefix, and a group name of this run's.
    pub(super) as_sent: SubscriptionFilterBuf,
    pub(super) options: Options,
    pub(super) connection: usize,
    /// Whether it matches any probe.
    pub(super) is_probed: bool,
}

pub(super) struct Probe {
    pub(super) topic: TopicNameBuf,
    pub(super) must_be_covered: bool,
    /// The subscriptions that match it.
    pub(super) matching: Vec<u32>,
}

pub(super) struct Watch {
    pub(super) topics: TopicFilterBuf,
    pub(super) must_be_covered: bool,
}

impl Plan {
    pub(super) fn new(contract: &Contract, offline: &CheckReport, args: &Live) -> Result<Self> {
        let prefix = args.prefix.as_deref().map(prefix).transpose()?.unwrap_or_default();
        let run = format!("{:012x}", RandomState::new().hash_one(()) >> 16);
        let (left_out, deployed): (Vec<_>, Vec<_>) =
            contract.deployed.iter().cloned().partition(|Deployed { text, .. }| {
                let lowercase = text.as_str().to_ascii_lowercase();
                text.share_name().is_none()
                    && OTHER_GROUPS.iter().any(|start| lowercase.starts_with(start))
            });
        let subscriptions = deployed.into_iter().enumerate().map(|(index, deployed)| {
            let Deployed { line, text, options } = deployed;
            let group = text.share_name().map(|_| format!("$share/audit{run}g{index}/"));
            let prefix = if text.filter().starts_with_dollar() { "" } else { &prefix };
            let sent = format!("{}{prefix}{}", group.unwrap_or_default(), text.filter());
            let as_sent = SubscriptionFilter::new_within(&sent, Limits::PROTOCOL)
                .with_context(|| format!("line {line}: cannot subscribe to {}", quoted(&sent)))?;
            Ok(Subscription {
                line,
                as_sent: as_sent.into(),
                as_written: text,
                options,
                connection: 0,
                is_probed: false,
            })
        });
        let subscriptions = subscriptions.collect::<Result<_>>()?;

        let (probes, watches, connections, rounds) = Default::default();
        let mut plan = Self { run, subscriptions, left_out, probes, watches, connections, rounds };
        plan.choose_topics(contract, offline, &prefix)?;
        ensure!(
            !plan.probes.is_empty() || !plan.watches.is_empty(),
            "there is no topic to try on the broker: list some in must_cover or must_not_cover"
        );
        let probes_of = plan.match_probes()?;
        plan.spread(&probes_of, args.connections.into())?;
        Ok(plan)
    }

    /// A family is tried at its boundaries, and at the witness of each gap and leak.
    fn choose_topics(
        &mut self,
        contract: &Contract,
        offline: &CheckReport,
        prefix: &str,
    ) -> Result<()> {
        let mut wanted = Vec::new();
        for (families, must_be_covered) in
            [(&contract.must_cover, true), (&contract.must_not_cover, false)]
        {
            for Family { topics, .. } in families {
                if topics.starts_with_dollar() {
                    self.watches.push(Watch { topics: topics.clone(), must_be_covered });
                    continue;
                }
                let members = boundary_topics(topics).into_iter().map(|(_, topic)| topic);
                wanted.extend(
                    members
                        .filter(|topic| topics.matches(topic))
                        .map(|topic| (topic.into(), must_be_covered)),
                );
                ensure!(
                    wanted.len() <= MOST_PROBES,
                    "that would be over a million topics to publish to"
                );
            }
        }
        for failure in offline.failures.iter().filter(|failure| failure.user.is_none()) {
            let witness = failure.witness.clone().filter(|witness| !witness.starts_with('$'));
            wanted.extend(witness.map(|witness| (witness, failure.kind == FindingKind::Gap)));
        }

        let mut places = AHashMap::new();
        for (text, must_be_covered) in wanted {
            let text: String = format!("{prefix}{text}");
            let topic = crate::name::parse(&text)
                .ok_or_else(|| anyhow!("{} is too long with the prefix", quoted(&text)))?;
            let place = *places.entry(text).or_insert(self.probes.len());
            match self.probes.get_mut(place) {
                Some(known) => known.must_be_covered |= must_be_covered,
                None => self.probes.push(Probe { topic, must_be_covered, matching: Vec::new() }),
            }
        }
        Ok(())
    }

    /// Gives the probes that each subscription matches.
    fn match_probes(&mut self) -> Result<Vec<Vec<u32>>> {
        let trie = Trie::new();
        for (index, subscription) in (0_u32..).zip(&self.subscriptions) {
            trie.insert(subscription.as_sent.filter(), index);
        }
        let (mut probes_of, mut matches) = (vec![Vec::new(); self.subscriptions.len()], 0);
        for (number, probe) in self.probes.iter_mut().enumerate() {
            trie.for_each_match(&probe.topic, |index| probe.matching.push(index));
            probe.matching.sort_unstable();
            probe.matching.iter().for_each(|&index| probes_of[index as usize].push(number as u32));
            matches += probe.matching.len();
            ensure!(matches <= MOST_MATCHES, "over 50 million deliveries would have to be checked");
        }

        Ok(probes_of)
    }

    /// Deals the subscriptions out to connections. One filter could hide another's missing delivery,
    /// so those that match the same probe go apart, in as many rounds as that takes.
    fn spread(&mut self, probes_of: &[Vec<u32>], most_connections: usize) -> Result<()> {
        let mut waiting = Vec::from_iter(0..self.subscriptions.len());
        // The widest go first, while they can still have a connection to themselves.
        waiting.sort_by_key(|&index| Reverse(probes_of[index].len()));
        while !waiting.is_empty() || self.rounds.is_empty() {
            ensure!(
                (self.rounds.len() + 1) * self.probes.len() <= MOST_PROBES,
                "to try the filters apart would take over a million messages; raise --connections"
            );
            let mut round = vec![Vec::new(); most_connections.min(waiting.len())];
            let mut gets = vec![vec![false; self.probes.len()]; round.len()];
            waiting.retain(|&index| {
                let probes = || probes_of[index].iter().map(|&probe| probe as usize);
                let fitting = (0..round.len()).filter(|&at| !probes().any(|probe| gets[at][probe]));
                let Some(at) = fitting.min_by_key(|&at| round[at].len()) else { return true };
                probes().for_each(|probe| gets[at][probe] = true);
                round[at].push(index);
                false
            });
            round.iter_mut().for_each(|subscriptions| subscriptions.sort_unstable());
            round.sort_unstable();
            self.rounds.push(self.connections.len()..self.connections.len() + round.len());
            self.connections.extend(round);
        }
        for (connection, subscriptions) in self.connections.iter().enumerate() {
            for &index in subscriptions {
                self.subscriptions[index].connection = connection;
                self.subscriptions[index].is_probed = !probes_of[index].is_empty();
            }
        }
        Ok(())
    }

    pub(super) fn round_of(&self, connection: usize) -> usize {
        self.rounds.partition_point(|round| round.end <= connection)
    }

    pub(super) fn payload(&self, probe: usize) -> String {
        format!("topicroute-audit probe {} {probe}", self.run)
    }

    /// Which probe has this payload, if it is one of this run's.
    pub(super) fn probe_with(&self, payload: &[u8]) -> Option<usize> {
        let probe = str::from_utf8(payload).ok()?.rsplit_once(' ')?.1.parse().ok()?;
        (probe < self.probes.len() && self.payload(probe).as_bytes() == payload).then_some(probe)
    }
}

/// The value of `--prefix`, with one slash after it.
fn prefix(text: &str) -> Result<String> {
    let levels = text.strip_suffix('/').unwrap_or(text);
    ensure!(
        crate::name::parse(levels).is_some_and(|name| !name.starts_with_dollar()),
        "--prefix takes a topic name, with no wildcard and no leading '$'"
    );
    Ok(format!("{levels}/"))
}
