//! Shared groups. The trie has one route for each, however many members it has.

mod hand_back;
mod offer;
mod roster;
mod strategy;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use ahash::{AHashMap, RandomState};
use event_listener::Event;
use parking_lot::RwLock;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};
use topicroute_trie::Trie;

use self::hand_back::StrandedHook;
pub(crate) use self::offer::{Offer, Origin};
pub(crate) use self::roster::Member;
use self::roster::Roster;
pub use self::strategy::{Pick, Strategy};
use crate::entry::Via;
use crate::keys::GroupKey;
use crate::route::Route;
use crate::sync::{Mutex, MutexGuard};
use crate::{SessionKey, SubscribeError};

pub(crate) type StrategyFor<P> = Box<dyn Fn(&SubscriptionFilter) -> Strategy<P> + Send + Sync>;

pub(crate) struct Groups<P> {
    slots: boxcar::Vec<Mutex<Slot<P>>>,
    directory: Mutex<Directory>,
    pub(crate) limit: usize,
    strategy_for: StrategyFor<P>,
    /// For the strategies that hash.
    keys: RandomState,
    on_stranded: RwLock<Option<StrandedHook<P>>>,
}

struct Slot<P> {
    generation: u32,
    group: Option<Group<P>>,
}

pub(crate) struct Group<P> {
    /// Its name, in the form that its copies carry.
    via: Arc<Via>,
    roster: Roster,
    strategy: Strategy<P>,
    /// The publishers that wait for any member to have room.
    pressed: Arc<Event>,
}

/// The lock of a slot that has a group.
pub(crate) struct Locked<'a, P>(MutexGuard<'a, Slot<P>>);

impl<P> Deref for Locked<'_, P> {
    type Target = Group<P>;

    fn deref(&self) -> &Group<P> {
        self.0.group.as_ref().expect("it was there when it was locked")
    }
}

impl<P> DerefMut for Locked<'_, P> {
    fn deref_mut(&mut self) -> &mut Group<P> {
        self.0.group.as_mut().expect("it was there when it was locked")
    }
}

#[derive(Default)]
struct Directory {
    keys: AHashMap<SubscriptionFilterBuf, GroupKey>,
    free_slots: Vec<u32>,
    members: usize,
}

impl<P> Group<P> {
    pub(crate) fn name(&self) -> &SubscriptionFilter {
        self.via.group().expect("it was made from the group's name")
    }

    pub(crate) fn members(&self) -> &[Member] {
        self.roster.members()
    }
}

impl<P> Groups<P> {
    /// A route has 31 bits for the slot.
    pub(crate) const MOST: usize = 1 << 31;

    pub(crate) fn new(limit: usize, strategy_for: StrategyFor<P>) -> Self {
        Self {
            slots: boxcar::Vec::new(),
            directory: Mutex::default(),
            limit: limit.min(Self::MOST),
            strategy_for,
            keys: RandomState::new(),
            on_stranded: RwLock::default(),
        }
    }

    /// The group, unless its last member has left.
    pub(crate) fn lock(&self, key: GroupKey) -> Option<Locked<'_, P>> {
        let slot = self.slots[key.slot as usize].lock();
        (slot.generation == key.generation && slot.group.is_some()).then(|| Locked(slot))
    }

    fn find(&self, name: &SubscriptionFilter) -> Option<Locked<'_, P>> {
        let directory = self.directory.lock();
        self.lock(*directory.keys.get(name)?)
    }

    /// How many groups there are, and how many members.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let directory = self.directory.lock();
        (directory.keys.len(), directory.members)
    }

    /// Adds an attached member, or replaces its options.
    pub(crate) fn join(
        &self,
        name: &SubscriptionFilter,
        member: Member,
        limit: usize,
        trie: &Trie<Route>,
    ) -> Result<(), SubscribeError> {
        let mut directory = self.directory.lock();
        if let Some(mut group) = directory.keys.get(name).and_then(|&key| self.lock(key)) {
            if group.roster.insert(member) {
                directory.members += 1;
                group.pressed.notify(usize::MAX);
            }
            return Ok(());
        }
        match limit {
            0 => return Err(SubscribeError::SharedUnsupported),
            _ if directory.keys.len() >= limit => {
                return Err(SubscribeError::TooManyGroups { limit });
            }
            _ => {}
        }
        let (via, strategy) = (Arc::new(Via::Group(name.to_owned())), (self.strategy_for)(name));
        let mut group = Group { via, roster: Roster::default(), strategy, pressed: Arc::default() };
        group.roster.insert(member);
        let add_slot = || self.slots.push(Mutex::new(Slot { generation: 0, group: None })) as u32;
        let number = directory.free_slots.pop().unwrap_or_else(add_slot);
        let key = {
            let mut slot = self.slots[number as usize].lock();
            slot.group = Some(group);
            GroupKey { slot: number, generation: slot.generation }
        };
        directory.keys.insert(name.to_owned(), key);
        directory.members += 1;
        trie.insert(name.filter(), Route::to_group(key));
        Ok(())
    }

    pub(crate) fn leave(&self, name: &SubscriptionFilter, session: SessionKey, trie: &Trie<Route>) {
        let mut directory = self.directory.lock();
        let Some(&key) = directory.keys.get(name) else { return };
        let mut slot = self.slots[key.slot as usize].lock();
        directory.members -= 1;
        let Some(empty) = slot.group.take_if(|group| {
            group.roster.remove(session);
            group.pressed.notify(usize::MAX);
            group.members().is_empty()
        }) else {
            return;
        };
        slot.generation = slot.generation.wrapping_add(1);
        drop(slot);
        trie.remove(name.filter(), &Route::to_group(key));
        directory.keys.remove(name);
        directory.free_slots.push(key.slot);
        if directory.keys.len() * 8 < directory.keys.capacity() {
            directory.keys.shrink_to_fit();
        }
        drop((directory, empty));
    }

    pub(crate) fn set_attached(
        &self,
        name: &SubscriptionFilter,
        session: SessionKey,
        is_attached: bool,
    ) {
        if let Some(mut group) = self.find(name) {
            group.roster.set_attached(session, is_attached);
            group.pressed.notify(usize::MAX);
        }
    }
}
