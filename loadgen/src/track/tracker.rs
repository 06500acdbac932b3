//! What the clients tell of their publishes and receipts, and what that comes to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ahash::{AHashSet, RandomState};
use anyhow::Result;
use topicroute::QoS;
use topicroute_cli::text::quoted;
use topicroute_wire::Publish;

use super::probe::{Probe, Probes};
use super::recipients::{Presence, Receipt, Recipients};
use super::retained::Retained;
use super::sent::{Request, Role, Sent};
use super::tally::Tally;
use super::wills::{Will, Wills};
use crate::check::{naive, record};
use crate::clock::{Nanos, nanos};
use crate::scenario::{Draft, Fleet};

/// The count of distinct topics stops here.
const MOST_DISTINCT: usize = 1 << 24;

/// The naive matcher checks up to this many topics of a phase, within this many tries.
const MOST_SAMPLES: usize = 1024;
const MOST_TRIES: usize = 4_000_000;

/// A message for a client to send.
pub(crate) struct Outgoing {
    pub(crate) draft: Draft,
    /// `None` unless it was paced.
    pub(crate) planned: Option<Nanos>,
    pub(crate) responds_to: Option<Arc<Request>>,
}

pub(crate) struct Tracker {
    pub(crate) tally: Tally,
    fleet: Arc<Fleet>,
    probes: Probes,
    hasher: RandomState,
    /// MQTT 3.1.1 carries no Response Topic or Correlation Data.
    has_properties: bool,
    recipients: Recipients,
    retained: Retained,
    wills: Wills,
    /// The last sequence number so far, and the last of the earlier phases.
    latest: u64,
    earlier: u64,
    topics: AHashSet<u64>,
    samples: Vec<String>,
    most_samples: usize,
}

impl Tracker {
    pub(crate) fn new(
        fleet: &Arc<Fleet>,
        has_properties: bool,
        patience: Duration,
    ) -> Result<Self> {
        Ok(Self {
            tally: Tally::new(fleet),
            probes: Probes::new(&fleet.namespace),
            hasher: RandomState::new(),
            has_properties,
            recipients: Recipients::new(fleet, nanos(patience))?,
            retained: Retained::new(fleet),
            wills: Wills::default(),
            latest: 0,
            earlier: 0,
            topics: AHashSet::new(),
            samples: Vec::new(),
            most_samples: (MOST_TRIES / fleet.subscriptions().max(1)).clamp(1, MOST_SAMPLES),
            fleet: Arc::clone(fleet),
        })
    }

    /// Numbers a message that has been [started](Tally::start), writes its `payload`, and expects its copies.
    pub(crate) fn publish(
        &mut self,
        member: usize,
        outgoing: Outgoing,
        now: Nanos,
        payload: &mut Vec<u8>,
    ) -> Arc<Sent> {
        let Outgoing { mut draft, planned, responds_to } = outgoing;
        let (probe, time, class) = (
            Probe::Message(self.latest + 1),
            planned.unwrap_or(now),
            self.fleet.members[member].class,
        );
        self.probes.write(probe, &draft.body, payload);
        if planned.is_some() {
            record(&mut self.tally.latencies.lag, now.saturating_sub(time));
        }
        let role = match responds_to {
            Some(request) => Role::Response(request),
            None if draft.is_request => {
                self.tally.classes[class].figures.requests += 1;
                self.tally.classes[class].has_asked = true;
                let (response_topic, correlation) =
                    (draft.response_topic.take(), self.probes.digits(probe));
                Role::Request(Arc::new(Request {
                    class,
                    time,
                    response_topic,
                    correlation,
                    is_answered: false.into(),
                }))
            }
            None => Role::Plain,
        };
        draft.retain = draft.retain && self.retained.may_retain(&draft.topic);
        let message = self.expect(member, draft, (time, role), payload);
        if message.qos == QoS::AtMostOnce {
            self.tally.release(&message);
        }
        message
    }

    fn expect(
        &mut self,
        publisher: usize,
        draft: Draft,
        (time, role): (Nanos, Role),
        payload: &[u8],
    ) -> Arc<Sent> {
        let Draft { topic, qos, retain, .. } = draft;
        let topic_hash = self.hasher.hash_one(&topic);
        self.latest += 1;
        let is_new = self.topics.len() < MOST_DISTINCT && self.topics.insert(topic_hash);
        if is_new && self.samples.len() < self.most_samples {
            self.samples.push(topic.clone());
        }
        // The broker publishes a will, so it is in no order with its client's own messages.
        let is_will = matches!(role, Role::Will);
        let message = Arc::new(Sent {
            sequence: self.latest,
            publisher,
            fingerprint: self.fingerprint(&topic, payload, role.properties()),
            stream: self.hasher.hash_one((
                topic_hash,
                publisher,
                qos as u8,
                is_will.then_some(self.latest),
            )),
            topic,
            qos,
            retain,
            time,
            awaited: 1.into(),
            role,
        });
        let (matches, tally) = (self.recipients.expect(&message, &mut self.tally), &mut self.tally);
        tally.counts.publishes += 1;
        tally.counts.matches += matches;
        tally.counts.unmatched += u64::from(matches == 0);
        tally.classes[self.fleet.members[publisher].class].figures.publishes += 1;
        message
    }

    fn fingerprint(
        &self,
        topic: &str,
        payload: &[u8],
        properties: (Option<&str>, Option<&[u8]>),
    ) -> u64 {
        self.hasher.hash_one((topic, payload, self.has_properties.then_some(properties)))
    }

    /// The broker has taken a QoS 1 or 2 message.
    pub(crate) fn acknowledge(&mut self, message: &Sent) {
        if message.retain {
            self.retained.mark_stored(&message.topic);
        }
        self.tally.release(message);
    }

    /// The broker has refused one, or may never have had it.
    pub(crate) fn withdraw(&mut self, message: &Sent) {
        self.recipients.withdraw(message, &mut self.tally);
        self.tally.release(message);
    }

    /// Checks and counts a copy. Gives the request, if it is the first copy of one.
    pub(crate) fn receive(
        &mut self,
        member: usize,
        copy: &Publish<'_>,
        now: Nanos,
    ) -> Option<Arc<Request>> {
        let (probe, class) = (self.probes.find(copy.payload), self.fleet.members[member].class);
        if copy.retain {
            self.retained.receive(member, copy.topic);
        }
        let sequence = match probe {
            None => {
                self.tally.foreign_messages += 1;
                self.retained.mark_foreign(copy.topic);
                return None;
            }
            Some(_) if copy.retain => {
                self.tally.counts.replays += 1;
                self.count_delivery(member, now);
                self.vet(member, copy);
                return None;
            }
            Some(Probe::Echo) => 0,
            Some(Probe::Message(sequence)) => sequence,
            Some(Probe::Will(number)) => self.wills.receive(number),
        };
        // It was counted as missing, or was due to nobody, when its phase ended.
        if sequence <= self.earlier {
            return None;
        }
        self.tally.counts.received += 1;
        self.count_delivery(member, now);
        let receipt = self.recipients.receive(
            (member, copy.topic),
            sequence,
            (copy.qos, copy.is_duplicate),
            &mut self.tally,
        );
        let Receipt::First { message, is_reordered } = receipt else {
            if self.vet(member, copy) && matches!(receipt, Receipt::Surplus) {
                self.tally.classes[class].figures.faults.duplicated += 1;
                self.tally.counts.repeated += 1;
            }
            return None;
        };
        if message.fingerprint
            != self.fingerprint(copy.topic, copy.payload, (copy.response_topic, copy.correlation))
        {
            let topic = quoted(&message.topic);
            self.tally.mismatch(class, 1, || {
                format!("a message on {topic} came with another topic, payload or properties")
            });
        }
        self.tally.classes[class].figures.faults.reordered += u64::from(is_reordered);
        self.tally.counts.late += u64::from(is_reordered);
        self.time(member, &message, now);
        if let Role::Request(request) = &message.role { Some(Arc::clone(request)) } else { None }
    }

    fn count_delivery(&mut self, member: usize, now: Nanos) {
        let class = &mut self.tally.classes[self.fleet.members[member].class];
        class.figures.deliveries += 1;
        class.has_received = true;
        // A slow subscriber's wait is its own doing.
        if !self.fleet.class_of(member).conduct.behavior.is_slow() {
            self.tally.last_receipt = now;
        }
    }

    /// Objects to a copy that none of its subscriber's filters is for, and says whether one is.
    fn vet(&mut self, member: usize, copy: &Publish<'_>) -> bool {
        let member = &self.fleet.members[member];
        let is_wanted = member.filters.iter().any(|filter| naive::matches(filter, copy.topic));
        if !is_wanted {
            let complaint = || {
                format!(
                    "{} reached {}, which has no filter for it",
                    quoted(copy.topic),
                    quoted(&member.client_id)
                )
            };
            self.tally.mismatch(member.class, 1, complaint);
        }
        is_wanted
    }

    fn time(&mut self, member: usize, message: &Sent, now: Nanos) {
        let (number, tally) = (self.fleet.members[member].class, &mut self.tally);
        let (class, latency) = (&mut tally.classes[number], now.saturating_sub(message.time));
        if !self.fleet.classes[number].conduct.behavior.is_slow() {
            record(&mut tally.latencies.delivery, latency);
            record(&mut class.latency, latency);
            tally.fastest = Some(tally.fastest.map_or(latency, |fastest| fastest.min(latency)));
        }
        if let Role::Response(request) = &message.role
            && request.class == number
            && !request.is_answered.swap(true, Relaxed)
        {
            record(&mut class.round_trip, now.saturating_sub(request.time));
            class.figures.answered += 1;
            class.has_an_answer = true;
        }
    }

    /// Call it as a member sends its SUBSCRIBE.
    pub(crate) fn expect_replays(&mut self, member: usize) {
        self.retained.expect(member, &self.fleet.members[member].filters);
    }

    pub(crate) fn is_replaying(&self, member: usize) -> bool {
        self.retained.is_replaying(member)
    }

    pub(crate) fn awaited_replays(&self) -> u64 {
        self.retained.all_awaited
    }

    pub(crate) fn set_presence(&mut self, member: usize, presence: Presence) {
        self.recipients.set_presence(member, presence, self.latest, &mut self.tally);
        if presence != Presence::Subscribed {
            self.retained.excuse(member);
        }
    }

    /// The run retains nothing more on this topic.
    pub(crate) fn mark_foreign(&mut self, topic: &str) {
        self.retained.mark_foreign(topic);
    }

    pub(crate) fn may_retain(&self, topic: &str) -> bool {
        self.retained.may_retain(topic)
    }

    pub(crate) fn foreign_topics(&self) -> usize {
        self.retained.foreign_topics()
    }

    /// The will for a member's next connection, after it has tried this many.
    pub(crate) fn write_will(&mut self, member: usize, connections: u64) -> Option<Will> {
        let draft = self.fleet.members[member].will.as_ref()?;
        let (number, mut payload) = (self.wills.number(member, connections), Vec::new());
        self.probes.write(Probe::Will(number), &draft.body, &mut payload);
        Some(Will {
            number,
            payload,
            retain: draft.retain && self.retained.may_retain(&draft.topic),
        })
    }

    /// Call it just before a member cuts its connection.
    pub(crate) fn expect_will(&mut self, member: usize, will: &Will, now: Nanos) {
        let draft = self.fleet.members[member].will.as_deref().expect("it has a will").clone();
        self.tally.start(member);
        let message = self.expect(member, draft, (now, Role::Will), &will.payload);
        self.tally.release(&message);
        self.tally.classes[self.fleet.members[member].class].figures.wills += 1;
        self.wills.fall_due(will, message.sequence);
    }

    /// A connection that broke may have had its will published, or not.
    pub(crate) fn excuse_will(&mut self, will: &Will) {
        self.wills.fall_due(will, 0);
    }

    /// Ends a phase, and counts what is missing. Says how many distinct topics it had.
    pub(crate) fn close(&mut self) -> usize {
        let (fleet, tally) = (&self.fleet, &mut self.tally);
        self.recipients.give_up(tally);
        let who =
            |member: usize| (fleet.members[member].class, quoted(&fleet.members[member].client_id));
        for (member, missing, due) in self.retained.give_up() {
            let (class, id) = who(member);
            tally.mismatch(class, missing as u64, || {
                format!("the replay for {id} had {} of {due} retained messages", due - missing)
            });
        }
        for (member, copies) in self.wills.take_undue() {
            let (class, id) = who(member);
            tally.mismatch(class, copies, || {
                format!("the will of {id} was published, and it had not lost its connection")
            });
        }
        for topic in self.samples.drain(..) {
            tally.counts.checked += 1;
            if !self.recipients.agrees_with_naive(fleet, &topic) {
                tally.mismatch(0, 1, || {
                    format!("the trie and the naive matcher disagree on {}", quoted(&topic))
                });
            }
        }
        self.earlier = self.latest;
        std::mem::take(&mut self.topics).len()
    }
}
