//! The clients of a run in which each has a connection, and what they publish.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use topicroute::{QoS, TopicName};
use topicroute_cli::text::quoted;

use super::devices::Conduct;
use super::message::{Body, Draft, MessageTemplate};
use super::namespace::Namespace;
use super::parts::Choice;
use crate::workload::Workload;

pub(crate) struct Fleet {
    pub(crate) classes: Vec<Class>,
    /// Class by class.
    pub(crate) members: Vec<Member>,
    pub(crate) sources: Vec<Source>,
    /// Retained messages to store before the run, each with the member that does.
    pub(crate) stored: Vec<(usize, Draft)>,
    pub(crate) namespace: Namespace,
    pub(super) choice: Choice,
    pub(super) seed: u64,
    /// That of `--payload-size`, which overrides any other, and that of a message with none.
    pub(super) payload_sizes: (Option<usize>, usize),
}

pub(crate) struct Class {
    pub(crate) name: String,
    pub(crate) members: Range<usize>,
    /// Of its subscriptions, and of the messages that have none of their own.
    pub(crate) qos: QoS,
    /// The highest of those, and of its messages'.
    pub(crate) highest_qos: QoS,
    pub(crate) conduct: Conduct,
    /// Whether it is meant to get nothing.
    pub(crate) is_idle: bool,
    pub(super) part: Option<usize>,
    pub(super) response: Option<MessageTemplate>,
}

/// One client. It holds a password, so it has no `Debug`.
#[derive(Default)]
pub(crate) struct Member {
    pub(crate) class: usize,
    pub(crate) client_id: String,
    /// Without one, it has the command line's login.
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
    /// With its key.
    pub(crate) certificate: Option<Box<(PathBuf, PathBuf)>>,
    pub(crate) filters: Vec<String>,
    pub(crate) will: Option<Box<Draft>>,
    /// The topics that it looks at before the run retains anything there, and clears afterwards.
    pub(crate) retained_topics: Vec<String>,
    /// Its turn in its class's stages, from 0 to 1, and in its behavior's cycle.
    pub(crate) rank: f64,
    pub(crate) stagger: Duration,
    /// One for each of its class's kinds of request that has one.
    pub(super) response_topics: Vec<String>,
}

/// One kind of message that a class publishes.
pub(crate) struct Source {
    pub(crate) class: usize,
    /// Of the whole class, in messages a second. Flat out, only the sources' ratios count.
    pub(crate) rate: f64,
    pub(crate) is_poisson: bool,
    pub(crate) content: Content,
}

pub(crate) enum Content {
    /// The workload's topics, in order.
    Topics,
    /// With the place of its Response Topic among its sender's.
    Template(Box<MessageTemplate>, Option<usize>),
}

/// Makes the messages of a fleet's members.
pub(crate) struct Drafter {
    choice: Choice,
    pub(crate) rng: Rng,
}

impl Fleet {
    pub(crate) fn class_of(&self, member: usize) -> &Class {
        &self.classes[self.members[member].class]
    }

    pub(crate) fn subscriptions(&self) -> usize {
        self.members.iter().map(|member| member.filters.len()).sum()
    }

    /// Drafters with different numbers draw different values.
    pub(crate) fn drafter(&self, number: u64) -> Drafter {
        Drafter {
            choice: self.choice.clone(),
            rng: Rng::with_seed(crate::mix::mix(self.seed ^ !number)),
        }
    }

    pub(super) fn sized(&self, own: Option<usize>) -> Body {
        Body::Sized(self.payload_sizes.0.or(own).unwrap_or(self.payload_sizes.1))
    }

    /// `topic` under the run's prefix, if that is a valid name.
    pub(super) fn topic(&self, topic: &str) -> Result<String> {
        let topic = self.namespace.topic(topic);
        TopicName::new(&topic)
            .with_context(|| format!("{} is not a valid topic name", quoted(&topic)))?;
        Ok(topic)
    }
}

impl Drafter {
    /// `position` is for the workload's topics.
    pub(crate) fn publish(
        &mut self,
        fleet: &Fleet,
        source: &Source,
        member: usize,
        (workload, position): (&Workload, usize),
    ) -> Result<Draft> {
        let Content::Template(message, response_topic) = &source.content else {
            let (topic, body) = (
                fleet.topic(workload.topics.get(position))?,
                fleet.sized(workload.payload_size(position)),
            );
            return Ok(Draft::new(topic, body, fleet.classes[source.class].qos));
        };
        let response_topic =
            response_topic.map(|at| fleet.members[member].response_topics[at].clone());
        Ok(Draft { response_topic, ..self.draft(fleet, message, member)? })
    }

    /// A member's response to a request, if its class responds and has somewhere to send it.
    pub(crate) fn respond(
        &mut self,
        fleet: &Fleet,
        member: usize,
        response_topic: Option<&str>,
    ) -> Result<Option<Draft>> {
        let Some(message) = &fleet.class_of(member).response else { return Ok(None) };
        let draft = self.draft(fleet, message, member)?;
        Ok(match message.topic {
            Some(_) => Some(draft),
            None => response_topic.map(|topic| Draft { topic: topic.to_owned(), ..draft }),
        })
    }

    pub(super) fn draft(
        &mut self,
        fleet: &Fleet,
        message: &MessageTemplate,
        member: usize,
    ) -> Result<Draft> {
        let class = fleet.class_of(member);
        let own = (
            class.part.expect("only devices have templates"),
            (member - class.members.start) as u64,
        );
        self.choice.draw_for(&message.space, own, &mut self.rng);
        let topic = message
            .topic
            .as_ref()
            .map(|topic| fleet.topic(&topic.text(&self.choice)))
            .transpose()?;
        let text = fleet.payload_sizes.0.is_none().then(|| message.text(&self.choice)).flatten();
        let body = text.unwrap_or_else(|| fleet.sized(message.payload_size));
        let draft = Draft::new(topic.unwrap_or_default(), body, message.qos.unwrap_or(class.qos));
        Ok(Draft { retain: message.retain, is_request: message.is_request, ..draft })
    }
}
