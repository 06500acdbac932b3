//! The topics that a run retains messages on, and the replays that subscribers are due from them.

use ahash::{AHashMap, AHashSet};
use topicroute::{Router, SavedMessage, SubscriptionFilter};

use crate::check::naive;
use crate::memory;
use crate::scenario::Fleet;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unused,
    /// The broker has acknowledged a retained message of this run's.
    Stored,
    /// Another client has a value there, or publishes there.
    Foreign,
}

pub(super) struct Retained {
    numbers: AHashMap<String, u32>,
    states: Vec<State>,
    /// An index of the topics that have been stored.
    stored: Router<&'static str>,
    /// For each member that is due any, the topics that have yet to be replayed, and how many were due.
    awaited: AHashMap<usize, (AHashSet<u32>, usize)>,
    pub(super) all_awaited: u64,
}

impl Retained {
    pub(super) fn new(fleet: &Fleet) -> Self {
        let topics = fleet.members.iter().flat_map(|member| &member.retained_topics);
        let numbers = AHashMap::from_iter(topics.cloned().zip(0..));
        let (states, stored) = (vec![State::Unused; numbers.len()], memory::router(usize::MAX));
        Self { numbers, states, stored, awaited: AHashMap::new(), all_awaited: 0 }
    }

    pub(super) fn may_retain(&self, topic: &str) -> bool {
        self.numbers
            .get(topic)
            .is_some_and(|&number| self.states[number as usize] != State::Foreign)
    }

    pub(super) fn mark_foreign(&mut self, topic: &str) {
        if let Some(&number) = self.numbers.get(topic) {
            self.states[number as usize] = State::Foreign;
        }
    }

    pub(super) fn foreign_topics(&self) -> usize {
        self.states.iter().filter(|&&state| state == State::Foreign).count()
    }

    pub(super) fn mark_stored(&mut self, topic: &str) {
        let state = &mut self.states[self.numbers[topic] as usize];
        if *state == State::Unused {
            *state = State::Stored;
            let message =
                SavedMessage::new(topic.parse().expect("a draft's topic is valid"), "stored");
            self.stored.store_retained(&message).expect("the index has no limit");
        }
    }

    /// Expects what subscribing to these filters has to replay.
    pub(super) fn expect(&mut self, member: usize, filters: &[String]) {
        self.excuse(member);
        let filters =
            filters.iter().filter(|filter| !self.numbers.is_empty() && !naive::is_shared(filter));
        let messages = filters
            .flat_map(|filter| SubscriptionFilter::new(filter))
            .flat_map(|it| self.stored.retained(it.filter()));
        let topics = messages.map(|message| self.numbers[message.topic.as_str()]);
        let topics = AHashSet::from_iter(
            topics.filter(|&number| self.states[number as usize] == State::Stored),
        );
        if let due @ 1.. = topics.len() {
            self.all_awaited += due as u64;
            self.awaited.insert(member, (topics, due));
        }
    }

    pub(super) fn receive(&mut self, member: usize, topic: &str) {
        if let Some(((topics, _), number)) =
            self.awaited.get_mut(&member).zip(self.numbers.get(topic))
        {
            self.all_awaited -= u64::from(topics.remove(number));
        }
    }

    pub(super) fn is_replaying(&self, member: usize) -> bool {
        self.awaited.get(&member).is_some_and(|(topics, _)| !topics.is_empty())
    }

    pub(super) fn excuse(&mut self, member: usize) {
        self.all_awaited -=
            self.awaited.remove(&member).map_or(0, |(topics, _)| topics.len() as u64);
    }

    /// Each member whose replay is short, with how many messages are missing and how many were due.
    pub(super) fn give_up(&mut self) -> Vec<(usize, usize, usize)> {
        self.all_awaited = 0;
        let is_ours = |&&number: &&u32| self.states[number as usize] == State::Stored;
        let short = self
            .awaited
            .drain()
            .map(|(member, (topics, due))| (member, topics.iter().filter(is_ours).count(), due));
        let mut short = Vec::from_iter(short.filter(|&(_, missing, _)| missing > 0));
        short.sort_unstable();
        short
    }
}
