//! Which groups exist, and the slot that each one is in.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ahash::{AHashMap, RandomState};
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use super::members::Members;
use super::state::{Group, GroupSummary};
use super::vacated::{UnservedGroup, Vacated};
use crate::effects::buffer::{Effects, Garbage, RoomNotice};
use crate::types::clock::Second;
use crate::types::dropped::Addressee;
use crate::types::error::SubscribeError;
use crate::types::heap;
use crate::types::keys::{GroupKey, SessionKey};
use crate::types::page::{Page, PageBuilder, PageToken};
use crate::types::strategy::Member;
use crate::types::sync::{Mutex, MutexGuard};

pub(crate) struct Groups<P> {
    slots: boxcar::Vec<Mutex<Slot<P>>>,
    directory: Mutex<Directory>,
    /// For the strategies that hash.
    pub(crate) keys: RandomState,
    /// How many have an attached member.
    attended: AtomicUsize,
    pub(crate) vacated: Vacated,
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
        Self {
            slots: boxcar::Vec::new(),
            directory: Mutex::default(),
            keys: RandomState::new(),
            attended: 0.into(),
            vacated: Vacated::new(),
        }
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

    /// How many groups there are, how many members, and how many groups with no attached one.
    pub(crate) fn counts(&self) -> (usize, usize, usize) {
        let directory = self.directory.lock();
        let groups = directory.keys.len();
        (groups, directory.members, groups.saturating_sub(self.attended.load(Relaxed)))
    }

    pub(crate) fn summary(&self, name: &SubscriptionFilter) -> Option<GroupSummary> {
        Some(self.lock(self.find(name)?)?.summary())
    }

    /// A snapshot, to be read with no lock held.
    pub(crate) fn members(&self, key: GroupKey) -> Option<Arc<Vec<Member>>> {
        self.lock(key).map(|group| Arc::clone(&group.members.list))
    }

    /// For a copy that no member took.
    pub(crate) fn addressee(&self, key: GroupKey) -> Addressee {
        let source = self.lock(key).map(|group| Arc::clone(&group.source));
        Addressee { source, ..Addressee::default() }
    }

    pub(crate) fn list(&self, from: Option<PageToken>, limit: usize) -> Page<GroupSummary> {
        let mut page = PageBuilder::new(from, limit);
        for number in page.first_slot()..u32::MAX {
            let Some(slot) = self.slots.get(number as usize).filter(|_| !page.is_full()) else {
                break;
            };
            if let Some(group) = &slot.lock().group {
                page.offer(PageToken::new(number.into(), 0), || group.summary());
            }
        }
        page.finish()
    }

    pub(crate) fn unserved(&self, now: Second) -> Vec<UnservedGroup> {
        let mut unserved = self.vacated.unserved(now);
        for it in &mut unserved {
            it.members = self.summary(&it.name).map_or(0, |group| group.members);
        }
        unserved
    }

    /// Changes a group's members, and notes if that brings its first attached one or takes its last.
    fn change_members<T>(
        &self,
        group: &mut Group<P>,
        effects: &mut Effects<'_, P>,
        change: impl FnOnce(&mut Members) -> T,
    ) -> T {
        let was_attended = group.is_attended();
        let result = change(&mut group.members);
        if group.is_attended() == was_attended {
            return result;
        }
        effects.note_attendance(&group.source);
        if group.is_attended() {
            self.attended.fetch_add(1, Relaxed);
            self.vacated.forget(group.name());
        } else {
            self.attended.fetch_sub(1, Relaxed);
            self.vacated.add(group.name(), effects.time.recent());
        }
        result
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
            if self.change_members(&mut group, effects, |members| members.insert(member)) {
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
        self.change_members(&mut group, effects, |members| members.insert(member));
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
            self.change_members(group, effects, |members| members.remove(session));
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
            self.change_members(&mut group, effects, |all| all.set_attached(session, is_attached));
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
