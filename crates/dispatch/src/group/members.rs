//! A group's members, the attached ones first, and the room that each was last found to have.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;

use crate::types::keys::SessionKey;
use crate::types::room::Room;
use crate::types::strategy::Member;

#[derive(Default)]
pub(crate) struct Members {
    /// Shared, so that a custom strategy can read it with no lock held.
    pub(super) list: Arc<Vec<Member>>,
    /// A member may have less room than this. If it comes to have more, its inbox says so.
    rooms: Vec<Room>,
    /// Every position by its room, from the first time that a member lacks some.
    by_room: Option<BTreeSet<(Room, u32)>>,
    attached: usize,
    /// By slot.
    positions: AHashMap<u32, u32>,
    /// The position of the member that got the last copy, followed as that member moves.
    pub(super) chosen: Option<usize>,
}

impl Members {
    pub(crate) fn all(&self) -> &[Member] {
        &self.list
    }

    pub(crate) fn attached(&self) -> &[Member] {
        &self.list[..self.attached]
    }

    /// The positions of the attached members, and of the detached.
    pub(super) fn tiers(&self) -> [Range<usize>; 2] {
        [0..self.attached, self.attached..self.list.len()]
    }

    pub(super) fn position(&self, session: SessionKey) -> Option<usize> {
        let position = *self.positions.get(&session.slot)? as usize;
        (self.list[position].route.session() == session).then_some(position)
    }

    /// The first of these positions whose member has this room.
    #[inline]
    pub(super) fn first_with(&self, room: Room, among: Range<usize>) -> Option<usize> {
        if among.is_empty() {
            return None;
        } else if self.rooms[among.start] == room {
            return Some(among.start);
        }
        let range = (room, among.start as u32)..(room, among.end as u32);
        self.by_room.as_ref()?.range(range).next().map(|&(_, position)| position as usize)
    }

    #[inline]
    pub(super) fn set_room(&mut self, position: usize, room: Room) {
        if self.rooms[position] != room {
            self.change_room(position, room);
        }
    }

    #[cold]
    fn change_room(&mut self, position: usize, room: Room) {
        let rooms = || self.rooms.iter().copied().zip(0..).collect();
        let by_room = self.by_room.get_or_insert_with(rooms);
        by_room.remove(&(self.rooms[position], position as u32));
        by_room.insert((room, position as u32));
        self.rooms[position] = room;
    }

    /// Has the next search look at this member's inbox again.
    pub(super) fn forget_room(&mut self, session: SessionKey) {
        self.position(session).into_iter().for_each(|at| self.set_room(at, Room::Free));
    }

    /// Adds an attached member or replaces its options, and says whether it is new.
    pub(super) fn insert(&mut self, member: Member) -> bool {
        let session = member.route.session();
        if let Some(position) = self.position(session) {
            Arc::make_mut(&mut self.list)[position] = member;
            return false;
        }
        let position = self.list.len() as u32;
        self.positions.insert(session.slot, position);
        Arc::make_mut(&mut self.list).push(member);
        self.rooms.push(Room::Free);
        self.by_room.iter_mut().for_each(|by_room| _ = by_room.insert((Room::Free, position)));
        self.set_attached(session, true);
        true
    }

    pub(super) fn remove(&mut self, session: SessionKey) {
        self.set_attached(session, false);
        let Some(position) = self.position(session) else { return };
        let last = self.list.len() - 1;
        self.swap(position, last);
        let list = Arc::make_mut(&mut self.list);
        list.pop();
        if let (Some(room), Some(by_room)) = (self.rooms.pop(), &mut self.by_room) {
            by_room.remove(&(room, last as u32));
        }
        self.positions.remove(&session.slot);
        self.chosen.take_if(|chosen| *chosen == last);
        if last * 8 < list.capacity() {
            list.shrink_to(last * 2);
            self.rooms.shrink_to(last * 2);
            self.positions.shrink_to_fit();
        }
    }

    pub(super) fn set_attached(&mut self, session: SessionKey, is_attached: bool) {
        let Some(position) = self.position(session) else { return };
        self.set_room(position, Room::Free);
        if is_attached && position >= self.attached {
            self.swap(position, self.attached);
            self.attached += 1;
        } else if !is_attached && position < self.attached {
            self.attached -= 1;
            self.swap(position, self.attached);
        }
    }

    fn swap(&mut self, one: usize, other: usize) {
        Arc::make_mut(&mut self.list).swap(one, other);
        for (position, room) in [(one, self.rooms[other]), (other, self.rooms[one])] {
            self.positions.insert(self.list[position].route.session().slot, position as u32);
            self.set_room(position, room);
        }
        if let Some(chosen) = self.chosen.as_mut().filter(|at| [one, other].contains(at)) {
            *chosen = one + other - *chosen;
        }
    }
}
