//! Which groups exist, and the slot that each one is in.

use std::ops::{Deref, DerefMut};

use ahash::{AHashMap, RandomState};
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use super::state::Group;
use crate::effects::buffer::{Effects, Garbage, RoomNotice};
use crate::types::error::SubscribeError;
use crate::types::heap;
use crate::types::keys::{GroupKey, SessionKey};
use crate::types::strategy::Member;
use crate::types::sync::{Mutex, MutexGuard};

pub(crate) struct Groups<P> {
    slots: boxcar::Vec<Mutex<Slot<P>>>,
    directory: Mutex<Directory>,
    /// For the strategies that hash.
    pub(crate) keys: RandomState,
}

struct Slot<P> {
    generation: u32,
    group: Option<Group<P>>,
}

#[derive(Default)]
struct Directory {
    keys: AHashMap<SubscriptionFilterBuf, GroupKey>,
    free_slots: Vec<u32>,
    members: usize,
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

#[derive(Clone, Copy)]
pub(crate) enum Joined {
    NewGroup(GroupKey),
    Existing,
}

impl<P> Groups<P> {
    /// A route has 31 bits for the slot.
    pub(crate) const MOST: usize = 1 << 31;

    /// The memory of one member: itself, its position, and its room.
    pub(crate) const MEMBER_COST: usize = heap::element::<(Member, [u32; 4])>();

    pub(crate) fn new() -> Self {
        Self { slots: boxcar::Vec::new(), directory: Mutex::default(), keys: RandomState::new() }
    }

    /// The memory of a group besides its members: its slot, its smallest tables, and its name twice.
    pub(crate) fn cost(name: &SubscriptionFilter) -> usize {
        size_of::<Mutex<Slot<P>>>() + 320 + 2 * heap::text(name.as_str())
    }

    /// The group, unless its last member has left.
    #[inline]
    pub(crate) fn lock(&self, key: GroupKey) -> Option<Locked<'_, P>> {
        let slot = self.slots[key.slot as usize].lock();
        (slot.generation == key.generation && slot.group.is_some()).then(|| Locked(slot))
    }

    pub(crate) fn find(&self, name: &SubscriptionFilter) -> Option<GroupKey> {
        self.directory.lock().keys.get(name).copied()
    }

    /// How many groups there are, and how many members.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let directory = self.directory.lock();
        (directory.keys.len(), directory.members)
    }

    /// Adds an attached member, or replaces its options. `add_route` is for a new group, and runs
    /// before anyone else can join it.
    pub(crate) fn join(
        &self,
        name: &SubscriptionFilter,
        member: Member,
        limit: usize,
        add_route: impl FnOnce(GroupKey),
        effects: &mut Effects<'_, P>,
    ) -> Result<Joined, SubscribeError> {
        let mut directory = self.directory.lock();
        if let Some(mut group) = directory.keys.get(name).and_then(|&key| self.lock(key)) {
            if group.members.insert(member) {
                directory.members += 1;
                group.release_backpressure(effects);
            }
            return Ok(Joined::Existing);
        }
        if limit == 0 {
            return Err(SubscribeError::SharedUnsupported);
        } else if directory.keys.len() >= limit.min(Self::MOST) {
            return Err(SubscribeError::TooManyGroups { limit });
        }
        let mut group = Group::new(name);
        group.members.insert(member);
        let add_slot = || self.slots.push(Mutex::new(Slot { generation: 0, group: None })) as u32;
        let number = directory.free_slots.pop().unwrap_or_else(add_slot);
        let key = {
            let mut slot = self.slots[number as usize].lock();
            slot.group = Some(group);
            GroupKey { slot: number, generation: slot.generation }
        };
        directory.keys.insert(name.to_owned(), key);
        directory.members += 1;
        add_route(key);
        Ok(Joined::NewGroup(key))
    }

    /// Removes a member. If it was the last, `remove_route` runs before the group can start again.
    pub(crate) fn leave(
        &self,
        name: &SubscriptionFilter,
        session: SessionKey,
        remove_route: impl FnOnce(GroupKey),
        effects: &mut Effects<'_, P>,
    ) {
        let mut directory = self.directory.lock();
        let Some(&key) = directory.keys.get(name) else { return };
        let mut slot = self.slots[key.slot as usize].lock();
        directory.members -= 1;
        let Some(empty) = slot.group.take_if(|group| {
            group.members.remove(session);
            group.release_backpressure(effects);
            group.members.all().is_empty()
        }) else {
            return;
        };
        slot.generation = slot.generation.wrapping_add(1);
        drop(slot);
        remove_route(key);
        directory.keys.remove(name);
        directory.free_slots.push(key.slot);
        if directory.keys.len() * 8 < directory.keys.capacity() {
            directory.keys.shrink_to_fit();
        }
        empty.strategy.into_iter().for_each(|it| effects.drop_later(Garbage::Strategy(it)));
    }

    pub(crate) fn set_attached(
        &self,
        name: &SubscriptionFilter,
        session: SessionKey,
        is_attached: bool,
        effects: &mut Effects<'_, P>,
    ) {
        if let Some(mut group) = self.find(name).and_then(|key| self.lock(key)) {
            group.members.set_attached(session, is_attached);
            group.release_backpressure(effects);
        }
    }

    pub(crate) fn apply(&self, notice: &RoomNotice, effects: &mut Effects<'_, P>) {
        let Some(mut group) = self.lock(notice.group) else { return };
        group.members.forget_room(notice.member);
        if notice.ends_wait {
            group.release_backpressure(effects);
        }
    }
}
