//! A group's members, the attached ones first. Every change is O(1).

use std::ops::Range;

use ahash::AHashMap;
use arcstr::ArcStr;

use crate::SessionKey;
use crate::route::Route;

#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) route: Route,
    pub(crate) client_id: ArcStr,
}

#[derive(Default)]
pub(super) struct Roster {
    members: Vec<Member>,
    attached: usize,
    /// By slot.
    positions: AHashMap<u32, usize>,
    /// The position of the member that got the last copy, followed as that member moves.
    pub(super) chosen: Option<usize>,
}

impl Roster {
    pub(super) fn members(&self) -> &[Member] {
        &self.members
    }

    /// The positions of the attached members, and of the detached.
    pub(super) fn tiers(&self) -> [Range<usize>; 2] {
        [0..self.attached, self.attached..self.members.len()]
    }

    /// Says whether the member is new.
    pub(super) fn insert(&mut self, member: Member) -> bool {
        let session = member.route.session();
        if let Some(&position) = self.positions.get(&session.slot) {
            self.members[position] = member;
            return false;
        }
        self.positions.insert(session.slot, self.members.len());
        self.members.push(member);
        self.set_attached(session, true);
        true
    }

    pub(super) fn remove(&mut self, session: SessionKey) {
        self.set_attached(session, false);
        let Some(&position) = self.positions.get(&session.slot) else { return };
        let last = self.members.len() - 1;
        self.swap(position, last);
        self.members.pop();
        self.positions.remove(&session.slot);
        self.chosen.take_if(|chosen| *chosen == last);
        if self.members.len() * 8 < self.members.capacity() {
            self.members.shrink_to(self.members.len() * 2);
            self.positions.shrink_to_fit();
        }
    }

    pub(super) fn set_attached(&mut self, session: SessionKey, is_attached: bool) {
        let Some(&position) = self.positions.get(&session.slot) else { return };
        if is_attached && position >= self.attached {
            self.swap(position, self.attached);
            self.attached += 1;
        } else if !is_attached && position < self.attached {
            self.attached -= 1;
            self.swap(position, self.attached);
        }
    }

    fn swap(&mut self, one: usize, other: usize) {
        self.members.swap(one, other);
        for position in [one, other] {
            self.positions.insert(self.members[position].route.session().slot, position);
        }
        let moved = |at: usize| {
            if at == one {
                other
            } else if at == other {
                one
            } else {
                at
            }
        };
        self.chosen = self.chosen.map(moved);
    }
}
