//! One group: its members, its strategy, and the publishers that wait for it.

use std::sync::Arc;

use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use super::members::Members;
use crate::effects::buffer::{Effects, Garbage};
use crate::types::entry::Source;
use crate::types::room::Room;
use crate::types::signal::Signal;
use crate::types::strategy::{Member, Strategy};

/// One shared group, from [`Router::groups`](crate::Router::groups).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSummary {
    /// Its `$share/NAME/FILTER`.
    pub name: SubscriptionFilterBuf,
    /// How many members it has.
    pub members: usize,
    /// How many of them have a connection.
    pub attached_members: usize,
}

pub(crate) struct Group<P> {
    /// Its name, in the form that its copies carry.
    pub(super) source: Arc<Source>,
    pub(crate) members: Members,
    /// The embedder chooses it with no lock held, so it comes a moment after the group.
    pub(super) strategy: Option<Strategy<P>>,
    /// Fires when any member may have room again.
    relief: Option<Arc<Signal>>,
}

impl<P> Group<P> {
    pub(super) fn new(name: &SubscriptionFilter) -> Self {
        let source = Arc::new(Source::Group(name.to_owned()));
        Self { source, members: Members::default(), strategy: None, relief: None }
    }

    pub(crate) fn name(&self) -> &SubscriptionFilter {
        self.source.group().expect("it was made from the group's name")
    }

    pub(super) fn summary(&self) -> GroupSummary {
        let (members, attached_members) = (self.members.all().len(), self.members.attached().len());
        GroupSummary { name: self.name().to_owned(), members, attached_members }
    }

    pub(super) fn is_attended(&self) -> bool {
        !self.members.attached().is_empty()
    }

    /// Keeps the strategy that it has, if another thread was first.
    pub(crate) fn set_strategy(&mut self, strategy: Strategy<P>, effects: &mut Effects<'_, P>) {
        match self.strategy {
            None => self.strategy = Some(strategy),
            Some(_) => effects.drop_later(Garbage::Strategy(strategy)),
        }
    }

    /// Whether any attached member is free, as `room_of` finds it now.
    pub(crate) fn has_free_member(&mut self, mut room_of: impl FnMut(&Member) -> Room) -> bool {
        let [attached, _] = self.members.tiers();
        while let Some(position) = self.members.first_with(Room::Free, attached.clone()) {
            match room_of(&self.members.list[position]) {
                Room::Free => return true,
                room => self.members.set_room(position, room),
            }
        }
        false
    }

    /// Asks this operation's publisher to wait. Some member's inbox must have promised a notice.
    pub(crate) fn apply_backpressure(&mut self, effects: &mut Effects<'_, P>) {
        effects.wait_for(self.relief.get_or_insert_default());
    }

    pub(super) fn release_backpressure(&mut self, effects: &mut Effects<'_, P>) {
        effects.fire(self.relief.take());
    }
}
