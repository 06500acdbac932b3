//! The router as the rules describe it: lists, scans, and no thought for speed.

use std::collections::BTreeMap;

use super::super::*;

#[derive(Clone, Debug)]
pub(super) struct Note {
    pub(super) topic: &'static str,
    pub(super) number: u64,
    pub(super) qos: QoS,
    pub(super) retain: bool,
    pub(super) sender: &'static str,
    pub(super) deadline: Option<u64>,
    /// Counts the publishes.
    pub(super) serial: u64,
}

/// What a receiver sees of a copy.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seen {
    pub(super) number: u64,
    pub(super) qos: QoS,
    pub(super) retain: bool,
    pub(super) ids: Vec<SubscriptionId>,
    pub(super) group: Option<String>,
    pub(super) is_redelivery: bool,
}

enum Item {
    Copy(Note, Seen),
    Replay {
        filter: &'static str,
        options: SubscriptionOptions,
        as_of: u64,
        after: Vec<&'static str>,
    },
}

#[derive(Default)]
pub(super) struct Client {
    pub(super) is_attached: bool,
    pub(super) has_overflowed: bool,
    pub(super) limit: usize,
    pub(super) overflow: Overflow,
    pub(super) subscriptions: BTreeMap<&'static str, SubscriptionOptions>,
    waiting: Vec<Item>,
    /// Each with whether this connection has received it.
    pub(super) held: Vec<(Note, Seen, bool)>,
}

#[derive(Default)]
pub(super) struct Model {
    pub(super) clients: BTreeMap<&'static str, Client>,
    /// In the order of a replay, which is by level.
    pub(super) retained: BTreeMap<Vec<&'static str>, Note>,
    pub(super) now: u64,
    pub(super) serial: u64,
    pub(super) dropped: u64,
}

fn matches(text: &str, topic: &str) -> bool {
    filter(text).filter().matches(name(topic))
}

fn merge(note: &Note, options: &[SubscriptionOptions], group: Option<&str>) -> Seen {
    let mut ids = Vec::from_iter(options.iter().filter_map(|options| options.id));
    ids.sort();
    Seen {
        number: note.number,
        qos: options.iter().map(|options| options.qos).max().unwrap().min(note.qos),
        retain: note.retain && options.iter().any(|options| options.retain_as_published),
        ids,
        group: group.map(str::to_owned),
        is_redelivery: false,
    }
}

impl Client {
    fn copies(&self) -> impl Iterator<Item = (usize, &Note, &Seen)> {
        self.waiting.iter().enumerate().filter_map(|(at, item)| match item {
            Item::Copy(note, seen) => Some((at, note, seen)),
            Item::Replay { .. } => None,
        })
    }

    pub(super) fn has_replay(&self) -> bool {
        self.copies().count() < self.waiting.len()
    }

    pub(super) fn has_retained_copy(&self) -> bool {
        self.copies().any(|(_, note, _)| note.retain)
    }

    pub(super) fn wants(&self, topic: &str) -> bool {
        self.subscriptions.keys().any(|text| matches(text, topic))
    }

    pub(super) fn len(&self) -> usize {
        self.copies().count() + self.held.len()
    }

    /// Says whether the new copy stays, and how many were dropped.
    fn push(&mut self, note: &Note, seen: Seen) -> (bool, u64) {
        let mut staying = self.held.len();
        if self.overflow == Overflow::DropOldest && seen.qos == AtMostOnce {
            staying += self.copies().filter(|(.., seen)| seen.qos != AtMostOnce).count();
        }
        if self.overflow == Overflow::Backpressure && self.is_attached {
            self.waiting.push(Item::Copy(note.clone(), seen));
            return (true, 0);
        } else if staying >= self.limit {
            self.has_overflowed |= self.overflow == Overflow::Disconnect && self.is_attached;
            return (false, 1);
        }
        self.waiting.push(Item::Copy(note.clone(), seen));
        let (mut stays, mut dropped) = (true, 0);
        while stays && self.len() > self.limit {
            (stays, dropped) = (self.drop_one(), dropped + 1);
        }
        (stays, dropped)
    }

    /// Says whether the newest copy stays.
    fn drop_one(&mut self) -> bool {
        let newest = self.waiting.len() - 1;
        let oldest = self.copies().next();
        let is_superseded =
            |at, topic| self.copies().any(|(later, note, _)| later > at && note.topic == topic);
        let victim = match self.overflow {
            Overflow::DropOldest => {
                self.copies().find(|(.., seen)| seen.qos == AtMostOnce).or(oldest)
            }
            Overflow::KeepLatest => {
                self.copies().find(|&(at, note, _)| is_superseded(at, note.topic)).or(oldest)
            }
            _ => self.copies().last(),
        };
        let victim = victim.unwrap().0;
        self.waiting.remove(victim);
        self.has_overflowed |= self.overflow == Overflow::Disconnect && self.is_attached;
        victim != newest
    }

    pub(super) fn unsubscribe(&mut self, text: &str) -> bool {
        self.waiting.retain(|item| !matches!(item, Item::Replay { filter, .. } if *filter == text));
        self.subscriptions.remove(text).is_some()
    }
}

impl Model {
    /// Says whether the subscription is new.
    pub(super) fn subscribe(
        &mut self,
        id: &str,
        text: &'static str,
        options: SubscriptionOptions,
    ) -> bool {
        let client = self.clients.get_mut(id).unwrap();
        let is_new = client.subscriptions.insert(text, options).is_none();
        let replays = [true, is_new, false][options.retain_handling as usize];
        if replays && !text.starts_with("$share/") {
            client.waiting.push(Item::Replay {
                filter: text,
                options,
                as_of: self.serial,
                after: vec![],
            });
        }
        is_new
    }

    /// Publishes a run of messages on one topic, whose plain copies go first. Gives the copies of
    /// each that were reached and dropped.
    pub(super) fn publish(&mut self, run: &[Note]) -> Vec<(usize, usize)> {
        let plain = Vec::from_iter(run.iter().map(|note| self.give_to_plain(note)));
        let outcomes = run.iter().zip(plain).map(|(note, (mut kept, groups))| {
            kept.extend(groups.into_iter().map(|group| self.give_to_group(group, note)));
            let reached = kept.iter().filter(|&&is_kept| is_kept).count();
            (reached, kept.len() - reached)
        });
        outcomes.collect()
    }

    /// Says whether each copy was kept, and which groups match.
    fn give_to_plain(&mut self, note: &Note) -> (Vec<bool>, Vec<&'static str>) {
        let levels = note.topic.split('/').collect();
        match (note.retain, note.number) {
            (true, EMPTY) => _ = self.retained.remove(&levels),
            (true, _) => _ = self.retained.insert(levels, note.clone()),
            _ => {}
        }
        let (mut outcomes, mut groups) = (Vec::new(), Vec::new());
        for (&id, client) in &mut self.clients {
            let matching =
                client.subscriptions.iter().filter(|(text, _)| matches(text, note.topic));
            let (shared, plain): (Vec<_>, Vec<_>) =
                matching.partition(|(text, _)| text.starts_with("$share/"));
            groups.extend(
                shared
                    .into_iter()
                    .map(|(&text, _)| text)
                    .filter(|text| !groups.contains(text))
                    .collect::<Vec<_>>(),
            );
            let plain = plain.into_iter().map(|(_, options)| *options);
            let plain =
                Vec::from_iter(plain.filter(|options| !(options.no_local && note.sender == id)));
            if !plain.is_empty() {
                outcomes.push(client.push(note, merge(note, &plain, None)));
            }
        }
        self.dropped += outcomes.iter().map(|(_, dropped)| dropped).sum::<u64>();
        (outcomes.into_iter().map(|(is_kept, _)| is_kept).collect(), groups)
    }

    /// The first member by client id, among the attached if there are any.
    fn give_to_group(&mut self, group: &str, note: &Note) -> bool {
        let members =
            self.clients.values_mut().filter(|client| client.subscriptions.contains_key(group));
        let (is_kept, dropped) = match members.min_by_key(|client| !client.is_attached) {
            Some(member) => {
                member.push(note, merge(note, &[member.subscriptions[group]], Some(group)))
            }
            None => (false, 1),
        };
        self.dropped += dropped;
        is_kept
    }

    pub(super) fn end(&mut self, id: &str) -> bool {
        let Some(client) = self.clients.remove(id) else { return false };
        let held = client.held.iter().map(|(note, seen, _)| (note, seen, seen.qos != ExactlyOnce));
        for (note, seen, may_move) in
            held.chain(client.copies().map(|(_, note, seen)| (note, seen, true)))
        {
            match &seen.group {
                Some(group) if may_move => _ = self.give_to_group(group, note),
                _ => self.dropped += 1,
            }
        }
        self.advance(0);
        true
    }

    pub(super) fn advance(&mut self, seconds: u64) {
        self.now += seconds;
        let is_live = |note: &Note| note.deadline.is_none_or(|deadline| deadline > self.now);
        self.retained.retain(|_, note| is_live(note));
        for client in self.clients.values_mut() {
            let before = client.len();
            client.waiting.retain(|item| !matches!(item, Item::Copy(note, _) if !is_live(note)));
            self.dropped += (before - client.len()) as u64;
        }
    }

    pub(super) fn receive(&mut self, id: &str) -> Option<Seen> {
        let client = self.clients.get_mut(id).unwrap();
        if let Some((_, seen, is_received)) = client.held.iter_mut().find(|held| !held.2) {
            *is_received = true;
            return Some(Seen { is_redelivery: true, ..seen.clone() });
        }
        let (note, seen) = loop {
            let Item::Replay { filter, options, as_of, after } = client.waiting.first_mut()? else {
                let Item::Copy(note, seen) = client.waiting.remove(0) else { unreachable!() };
                break (note, seen);
            };
            let wanted = |note: &Note| {
                note.serial <= *as_of
                    && matches(filter, note.topic)
                    && !(options.no_local && note.sender == id)
            };
            match self.retained.iter().find(|(levels, note)| **levels > *after && wanted(note)) {
                Some((levels, note)) => {
                    after.clone_from(levels);
                    break (note.clone(), Seen { retain: true, ..merge(note, &[*options], None) });
                }
                None => _ = client.waiting.remove(0),
            }
        };
        if seen.qos != AtMostOnce {
            client.held.push((note, seen.clone(), true));
        }
        Some(seen)
    }
}
