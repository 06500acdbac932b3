//! The live part of a check's report. Without `--yes` it is the plan, with no answers yet.

use std::fmt;

use serde::Serialize;
use topicroute::SubscriptionFilterBuf;
use topicroute_cli::text::counted;
use topicroute_wire::Version;

use super::answer::Answer;
use super::plan::{Plan, Subscription};
use super::target::Target;
use crate::Coverage;
use crate::contract::{Deployed, Options};

#[derive(Serialize)]
pub(in crate::command) struct LiveReport {
    pub(super) broker: String,
    protocol: &'static str,
    pub(super) performed: bool,
    pub(in crate::command) passed: bool,
    pub(super) failures: Vec<LiveFinding>,
    pub(super) notes: Vec<LiveFinding>,
    pub(super) subscriptions: Vec<Subscribed>,
    pub(super) publishes: Vec<Published>,
    pub(super) listened: Vec<Listened>,
    pub(super) foreign_messages: u64,
}

#[derive(Serialize)]
pub(super) struct Subscribed {
    line: usize,
    filter: String,
    sent: String,
    #[serde(flatten)]
    options: Options,
    connection: usize,
    pub(super) suback: Option<Answer>,
}

#[derive(Serialize)]
pub(super) struct Published {
    topic: String,
    must_be_covered: bool,
    pub(super) puback: Option<Answer>,
    /// Connections, by number.
    pub(super) expected: Vec<usize>,
    pub(super) received: Vec<usize>,
}

#[derive(Serialize)]
pub(super) struct Listened {
    topics: String,
    must_be_covered: bool,
    pub(super) heard: u64,
}

#[derive(Serialize)]
pub(super) struct LiveFinding {
    pub(super) kind: Kind,
    pub(super) topic: Option<String>,
    pub(super) filters: Vec<String>,
    pub(super) message: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    SubscribeRefused,
    PublishRefused,
    MissingDelivery,
    UnexpectedDelivery,
    OtherQos,
    Unheard,
    NotSent,
    Untried,
    SharedConnections,
    Rounds,
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::SubscribeRefused | Self::PublishRefused => "refused",
            Self::MissingDelivery => "missing delivery",
            Self::UnexpectedDelivery => "unexpected delivery",
            Self::OtherQos => "other QoS",
            Self::Unheard => "unheard",
            Self::Untried => "untried",
            Self::NotSent => "not sent",
            Self::SharedConnections => "shared connections",
            Self::Rounds => "rounds",
        }
    }
}

impl LiveReport {
    pub(super) fn of_plan(plan: &Plan, target: &Target) -> Self {
        let subscriptions = plan.subscriptions.iter().map(|one| Subscribed {
            line: one.line,
            filter: one.as_written.to_string(),
            sent: one.as_sent.to_string(),
            options: one.options,
            connection: one.connection,
            suback: None,
        });
        let publishes = plan.probes.iter().map(|probe| Published {
            topic: probe.topic.to_string(),
            must_be_covered: probe.must_be_covered,
            puback: None,
            expected: Vec::new(),
            received: Vec::new(),
        });
        let listened = plan.watches.iter().map(|watch| Listened {
            topics: watch.topics.to_string(),
            must_be_covered: watch.must_be_covered,
            heard: 0,
        });
        let version = target.connector.version();
        Self {
            broker: target.connector.address().origin(),
            protocol: version.name(),
            performed: false,
            passed: false,
            failures: Vec::new(),
            notes: limits_of(plan, version),
            subscriptions: subscriptions.collect(),
            publishes: publishes.collect(),
            listened: listened.collect(),
            foreign_messages: 0,
        }
    }

    /// Where nothing came at all, a broker that drops everything would look like a sound one.
    pub(in crate::command) fn is_inconclusive(&self) -> bool {
        let is_refused = |one: &Published| one.puback.as_ref().is_some_and(Answer::is_refusal);
        let is_all_refused = !self.publishes.is_empty() && self.publishes.iter().all(is_refused);
        self.failures.is_empty()
            && self.publishes.iter().all(|one| one.received.is_empty())
            && (is_all_refused || self.listened.iter().all(|one| one.heard == 0))
    }

    fn write_subscriptions_and_topics(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let answered = |answer: &Option<Answer>| {
            answer.as_ref().map(|answer| format!(": {answer}")).unwrap_or_default()
        };
        for Subscribed { sent, options, suback, .. } in &self.subscriptions {
            writeln!(out, "  subscribe {sent:?} at QoS {}{}", options.qos, answered(suback))?;
        }
        for Published { topic, puback, expected, received, .. } in &self.publishes {
            write!(out, "  publish   {topic:?}{}", answered(puback))?;
            if self.performed {
                write!(out, ", {} expected, {} came", expected.len(), received.len())?;
            }
            writeln!(out)?;
        }
        for Listened { topics, heard, .. } in &self.listened {
            let heard = if self.performed { format!(": {heard} came") } else { String::new() };
            writeln!(out, "  listen    {topics:?}{heard}")?;
        }
        Ok(())
    }
}

/// Notes on what the plan cannot show.
fn limits_of(plan: &Plan, version: Version) -> Vec<LiveFinding> {
    let note = |kind, filter: Option<String>, message| LiveFinding {
        kind,
        topic: None,
        filters: filter.into_iter().collect(),
        message,
    };
    let mut notes = Vec::new();
    for Deployed { line, text, .. } in &plan.left_out {
        let message = format!(
            "{text:?} (line {line}) could take a live subscriber's messages on some brokers"
        );
        notes.push(note(Kind::NotSent, Some(text.to_string()), message));
    }
    let watched = Coverage::new(plan.watches.iter().map(|watch| &watch.topics));
    let is_untried = |one: &&Subscription| {
        !one.is_probed && !matches!(watched.leak(one.as_sent.filter()), Ok(Some(_)))
    };
    for Subscription { line, as_written, .. } in plan.subscriptions.iter().filter(is_untried) {
        let message = format!("{as_written:?} (line {line}) matches no topic that is published");
        notes.push(note(Kind::Untried, Some(as_written.to_string()), message));
    }
    let starts_wild = |one: &SubscriptionFilterBuf| one.filter().as_str().starts_with(['+', '#']);
    let is_moved = |one: &&Subscription| starts_wild(&one.as_written) && !starts_wild(&one.as_sent);
    if let Some(Subscription { line, as_written, .. }) = plan.subscriptions.iter().find(is_moved) {
        let message = format!(
            "under a prefix, {as_written:?} (line {line}) cannot show that it skips '$' names"
        );
        notes.push(note(Kind::Untried, Some(as_written.to_string()), message));
    }
    let has_more = |options: Options| options != Options { qos: options.qos, ..Options::default() };
    if version == Version::V311 && plan.subscriptions.iter().any(|one| has_more(one.options)) {
        notes.push(note(Kind::NotSent, None, "MQTT 3.1.1 has no option but QoS".to_owned()));
    }
    if plan.connections.len() < plan.subscriptions.len() {
        let message = format!(
            "{} filters share {}, so a topic that wrongly comes to one may pass for another's; --connections allows more",
            plan.subscriptions.len(),
            counted(plan.connections.len(), "connection"),
        );
        notes.push(note(Kind::SharedConnections, None, message));
    }
    if plan.rounds.len() > 1 {
        let message = format!(
            "each topic is published {} times, to try the filters apart; --connections allows fewer",
            plan.rounds.len()
        );
        notes.push(note(Kind::Rounds, None, message));
    }
    notes
}

impl fmt::Display for LiveReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = if self.performed { "On" } else { "With --yes, this would be done on" };
        writeln!(out, "{start} {}, in MQTT {}:", self.broker, self.protocol)?;
        self.write_subscriptions_and_topics(out)?;
        for (label, findings) in [("note", &self.notes), ("FAIL", &self.failures)] {
            for LiveFinding { kind, message, .. } in findings {
                writeln!(out, "{label}  {}: {message}", kind.label())?;
            }
        }
        if !self.performed {
            return Ok(());
        }
        let verdict = match self.passed {
            true => "passes",
            false if self.is_inconclusive() => "is untested",
            false => "fails",
        };
        writeln!(
            out,
            "The broker {verdict}: {}, {}; {}, {}.",
            counted(self.subscriptions.len(), "subscription"),
            counted(self.publishes.len(), "message"),
            counted(self.failures.len(), "failure"),
            counted(self.notes.len(), "note"),
        )
    }
}
