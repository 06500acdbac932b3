//! Who is due a copy of each message, and whether it has to come.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use anyhow::{Result, bail};
use topicroute::trie::Trie;
use topicroute::{QoS, SubscriptionFilter, TopicName};
use topicroute_cli::text::quoted;

use super::expected::{Arrival, Expected, Need};
use super::sent::Sent;
use super::tally::Tally;
use crate::check::naive;
use crate::clock::Nanos;
use crate::scenario::Fleet;

/// Past this many entries in all, whoever has more than an even share gives up its oldest.
const MOST_ENTRIES: usize = 1 << 23;

/// What a broker knows of a client's subscriptions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    /// It may have none.
    Absent,
    /// They are in a session that outlasts the connection.
    Away,
    Subscribed,
}

/// A subscriber's own filters, or a shared group.
struct Recipient {
    /// A group has its first member's.
    class: usize,
    is_group: bool,
    /// The lowest among its members.
    qos: QoS,
    is_slow: bool,
    /// How many of its members have each [`Presence`].
    members: [u32; 3],
    expected: Expected,
    /// An acknowledgement of a message up to this one may have gone with a connection.
    disrupted_through: u64,
}

impl Recipient {
    fn need(&self, qos: QoS) -> Need {
        let [absent, away, subscribed] = self.members;
        // A broker need not keep QoS 0 for a client that is away.
        let is_kept = qos.min(self.qos) != QoS::AtMostOnce;
        match if is_kept { (subscribed + away, absent) } else { (subscribed, absent + away) } {
            (0, _) => Need::Optional,
            _ if self.is_slow => Need::Slow,
            (_, 0) => Need::Required,
            _ => Need::Left,
        }
    }
}

/// How a copy stands with the recipient that it came to.
pub(super) enum Receipt {
    First {
        message: Arc<Sent>,
        is_reordered: bool,
    },
    /// A further copy that the standard allows.
    Allowed,
    Surplus,
}

pub(super) struct Recipients {
    /// The members in order, and then the groups.
    all: Vec<Recipient>,
    filters: Trie<u32>,
    presences: Vec<Presence>,
    /// For each member that is in any, its groups and their filters.
    groups: AHashMap<usize, Vec<(usize, String)>>,
    entries: usize,
    /// How long an entry that needs no copy is kept, in case one comes.
    patience: Nanos,
}

impl Recipients {
    pub(super) fn new(fleet: &Fleet, patience: Nanos) -> Result<Self> {
        let recipient = |member: usize, is_group| Recipient {
            class: fleet.members[member].class,
            is_group,
            qos: fleet.class_of(member).qos,
            is_slow: fleet.class_of(member).conduct.behavior.is_slow(),
            members: [u32::from(!is_group), 0, 0],
            expected: Expected::default(),
            disrupted_through: 0,
        };
        let mut all =
            Vec::from_iter((0..fleet.members.len()).map(|member| recipient(member, false)));
        let (filters, mut numbers, mut groups) =
            (Trie::new(), AHashMap::new(), AHashMap::<_, Vec<_>>::new());
        for (member, texts) in fleet.members.iter().map(|member| &member.filters).enumerate() {
            for text in texts {
                let mut number = member;
                if naive::is_shared(text) {
                    ensure_apart(text, texts)?;
                    number = *numbers.entry(text).or_insert(all.len());
                    all.extend((number == all.len()).then(|| recipient(member, true)));
                    let Recipient { qos, is_slow, .. } = all[member];
                    let group = &mut all[number];
                    (group.qos, group.is_slow) = (group.qos.min(qos), group.is_slow || is_slow);
                    group.members[Presence::Absent as usize] += 1;
                    groups.entry(member).or_default().push((number, text.clone()));
                }
                filters.insert(SubscriptionFilter::new(text)?.filter(), number as u32);
            }
        }
        let presences = vec![Presence::Absent; fleet.members.len()];
        Ok(Self { all, filters, presences, groups, entries: 0, patience })
    }

    /// Expects a copy wherever one may come. Says how many subscriptions and groups match.
    pub(super) fn expect(&mut self, message: &Arc<Sent>, tally: &mut Tally) -> u64 {
        let (mut matches, even_share) = (0, MOST_ENTRIES / self.all.len());
        for_each_match(&self.filters, &message.topic, |number| {
            let recipient = &mut self.all[number];
            let need = recipient.need(message.qos);
            matches += u64::from(need != Need::Optional);
            if !recipient.expected.push(message, need) {
                return;
            }
            self.entries += 1;
            tally.expect(message, need);
            tally.classes[recipient.class].was_due_a_copy |= need != Need::Optional;
            while let Some(oldest) =
                recipient.expected.oldest().filter(|_| recipient.expected.len() > 1)
            {
                let is_stale = matches!(oldest.need, Need::Left | Need::Optional | Need::Arrived)
                    && oldest.message.time.saturating_add(self.patience) < message.time;
                if !is_stale
                    && (self.entries <= MOST_ENTRIES || recipient.expected.len() <= even_share)
                {
                    break;
                }
                tally.give_up(recipient.class, &oldest.message, oldest.need);
                recipient.expected.forget();
                self.entries -= 1;
            }
        });
        matches
    }

    /// Needs no copy of a message that the broker may never have taken.
    pub(super) fn withdraw(&mut self, message: &Sent, tally: &mut Tally) {
        for_each_match(&self.filters, &message.topic, |number| {
            let entry = self.all[number].expected.find(message.sequence);
            if let Some(entry) = entry.filter(|entry| entry.need != Need::Arrived) {
                tally.stop_expecting(message, std::mem::replace(&mut entry.need, Need::Optional));
            }
        });
    }

    /// `qos` and `is_resent` are the copy's own.
    pub(super) fn receive(
        &mut self,
        (member, topic): (usize, &str),
        sequence: u64,
        (qos, is_resent): (QoS, bool),
        tally: &mut Tally,
    ) -> Receipt {
        let mut groups = self.groups.get(&member).into_iter().flatten();
        let group = groups.find(|(_, filter)| naive::matches(filter, topic));
        let recipient = &mut self.all[group.map_or(member, |&(group, _)| group)];
        let (before, arrival) = (recipient.expected.len(), recipient.expected.arrive(sequence));
        self.entries -= before - recipient.expected.len();
        let is_disrupted = sequence <= recipient.disrupted_through;
        match arrival {
            Arrival::First { message, need, is_overtaken } => {
                tally.stop_expecting(&message, need);
                // Only a subscription that is not shared has an order [MQTT-4.6.0-6].
                Receipt::First { message, is_reordered: is_overtaken && !recipient.is_group }
            }
            Arrival::Overlap | Arrival::Forgotten => Receipt::Allowed,
            Arrival::Surplus if qos == QoS::AtLeastOnce && (is_resent || is_disrupted) => {
                Receipt::Allowed
            }
            Arrival::Surplus => Receipt::Surplus,
        }
    }

    /// `latest` is the last sequence number so far.
    pub(super) fn set_presence(
        &mut self,
        member: usize,
        presence: Presence,
        latest: u64,
        tally: &mut Tally,
    ) {
        let before = std::mem::replace(&mut self.presences[member], presence);
        let groups = self.groups.get(&member).into_iter().flatten().map(|&(group, _)| group);
        for number in groups.chain([member]) {
            let recipient = &mut self.all[number];
            recipient.members[before as usize] -= 1;
            recipient.members[presence as usize] += 1;
            if before != Presence::Absent {
                recipient.disrupted_through = latest;
            }
            if presence == Presence::Subscribed || presence == before {
                continue;
            }
            for entry in recipient.expected.iter_mut().filter(|entry| entry.need == Need::Required)
            {
                if presence == Presence::Absent
                    || entry.message.qos.min(recipient.qos) == QoS::AtMostOnce
                {
                    entry.need = Need::Left;
                    tally.stop_expecting(&entry.message, Need::Required);
                    tally.expect(&entry.message, Need::Left);
                }
            }
        }
    }

    /// Counts whatever has not come.
    pub(super) fn give_up(&mut self, tally: &mut Tally) {
        for recipient in &mut self.all {
            while let Some(entry) = recipient.expected.forget() {
                tally.give_up(recipient.class, &entry.message, entry.need);
            }
        }
        self.entries = 0;
    }

    /// Whether the naive matcher finds the same recipients for `topic`.
    pub(super) fn agrees_with_naive(&self, fleet: &Fleet, topic: &str) -> bool {
        let (mut found, mut wanted) = (Vec::new(), Vec::new());
        for_each_match(&self.filters, topic, |number| found.push(number));
        let groups =
            self.groups.values().flatten().filter(|(_, filter)| naive::matches(filter, topic));
        wanted.extend(AHashSet::from_iter(groups.map(|&(group, _)| group)));
        for (number, member) in fleet.members.iter().enumerate() {
            let own = member.filters.iter().filter(|filter| !naive::is_shared(filter));
            wanted.extend(own.filter(|filter| naive::matches(filter, topic)).map(|_| number));
        }
        [&mut found, &mut wanted].into_iter().for_each(|numbers| numbers.sort_unstable());
        found == wanted
    }
}

fn for_each_match(filters: &Trie<u32>, topic: &str, mut visit: impl FnMut(usize)) {
    let topic = TopicName::new(topic).expect("a draft's topic is valid");
    filters.for_each_match(topic, |number| visit(number as usize));
}

/// A copy on the wire does not say which subscription it is for, so its topic has to.
fn ensure_apart(shared: &str, all: &[String]) -> Result<()> {
    let filter = SubscriptionFilter::new(shared)?.filter();
    for other in all.iter().filter(|&other| other != shared) {
        if !matches!(filter.intersection(SubscriptionFilter::new(other)?.filter()), Ok(None)) {
            bail!(
                "a copy does not say which group it is for, so one client cannot have both {} and {}",
                quoted(shared),
                quoted(other)
            );
        }
    }
    Ok(())
}
