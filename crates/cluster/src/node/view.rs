//! What this node knows of every node's interest, by which it chooses a message's destinations.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;
use smallvec::SmallVec;
use topicroute::trie::Trie;
use topicroute::{SubscriptionFilter, SubscriptionFilterBuf, TopicFilter, TopicName};

use crate::wire::directory::Attendance;
use crate::wire::keys::{self, GroupId};

/// Stands for one node while it is a member. None is used twice.
pub(crate) type NodeKey = u32;
pub(crate) const HERE: NodeKey = 0;

/// A destination, for its plain subscribers or for one group.
pub(crate) type Pick = (NodeKey, Option<GroupId>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    Up,
    /// It has missed a few heartbeats, or is leaving.
    Doubtful,
    Dead,
}

/// How this node's own members compare with the others'.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Here {
    Equal,
    /// They win a tie.
    Preferred,
    /// They are the only ones, and only if attached.
    Alone,
    Excluded,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Target {
    Node(NodeKey),
    Group(GroupId),
}

pub(crate) struct View {
    /// Of this node's own interest, it has only the groups.
    index: Trie<Target>,
    groups: AHashMap<GroupId, Group>,
    /// The other members.
    nodes: AHashMap<NodeKey, Health>,
    /// `None` once it is withdrawing.
    pub(crate) own_health: Option<Health>,
}

struct Group {
    name: Arc<SubscriptionFilterBuf>,
    places: SmallVec<[(NodeKey, Attendance); 2]>,
    turn: AtomicUsize,
}

impl View {
    pub(crate) fn new() -> Self {
        let (groups, nodes) = Default::default();
        Self { index: Trie::new(), groups, nodes, own_health: Some(Health::Up) }
    }

    /// Adds each node whose patterns match, if `has_plain`, and one for each group that is `wanted`.
    #[inline]
    pub(crate) fn pick(
        &self,
        classed: &TopicName,
        (has_plain, wanted): (bool, impl Fn(&GroupId) -> bool),
        here: Here,
        picks: &mut Vec<Pick>,
    ) {
        self.index.for_each_match(classed, |target| match target {
            Target::Node(node) if has_plain => picks.push((node, None)),
            Target::Group(id) if wanted(&id) => {
                picks.extend(self.choose(&id, here).map(|node| (node, Some(id))));
            }
            _ => {}
        });
    }

    /// Those that a retained message goes to, whatever their interest. The bucket tells the rest.
    pub(crate) fn responsive(&self) -> impl Iterator<Item = NodeKey> {
        self.nodes.iter().filter(|(_, health)| **health == Health::Up).map(|(&node, _)| node)
    }

    /// The best nodes take turns, whatever their numbers of members.
    pub(crate) fn choose(&self, id: &GroupId, here: Here) -> Option<NodeKey> {
        let group = self.groups.get(id)?;
        let rank = |&(node, attendance): &(NodeKey, Attendance)| {
            let (is_here, is_absent) = (node == HERE, attendance == Attendance::Absent);
            let health = if is_here { self.own_health? } else { *self.nodes.get(&node)? };
            let is_left_out = match here {
                Here::Alone => !is_here || is_absent,
                _ => is_here && here == Here::Excluded,
            };
            let loses_tie = here == Here::Preferred && !is_here;
            (!is_left_out).then_some((health == Health::Dead, is_absent, health, loses_tie))
        };
        let best = group.places.iter().filter_map(rank).min()?;
        let mut equals = group.places.iter().filter(|place| rank(place) == Some(best));
        let turn = match equals.clone().count() {
            1 => 0,
            count => group.turn.fetch_add(1, Relaxed) % count,
        };
        equals.nth(turn).map(|&(node, _)| node)
    }

    pub(crate) fn name(&self, id: &GroupId) -> Option<Arc<SubscriptionFilterBuf>> {
        self.groups.get(id).map(|group| Arc::clone(&group.name))
    }

    pub(crate) fn attendance(&self, node: NodeKey, id: &GroupId) -> Option<Attendance> {
        Some(self.groups.get(id)?.places.iter().find(|place| place.0 == node)?.1)
    }

    pub(crate) fn health(&self, node: NodeKey) -> Option<Health> {
        self.nodes.get(&node).copied()
    }

    pub(crate) fn is_attended_elsewhere(&self, id: &GroupId) -> bool {
        let is_served = |&(node, attendance): &(NodeKey, Attendance)| {
            attendance == Attendance::Attached && self.nodes.get(&node) == Some(&Health::Up)
        };
        self.groups.get(id).is_some_and(|group| group.places.iter().any(is_served))
    }

    pub(crate) fn groups_of(
        &self,
        node: NodeKey,
    ) -> impl Iterator<Item = (&Arc<SubscriptionFilterBuf>, Attendance)> {
        self.groups.values().filter_map(move |group| {
            Some((&group.name, group.places.iter().find(|place| place.0 == node)?.1))
        })
    }

    /// `None` is for a node that has left.
    pub(crate) fn set_health(&mut self, node: NodeKey, health: Option<Health>) {
        match health {
            Some(health) => self.nodes.insert(node, health),
            None => self.nodes.remove(&node),
        };
    }

    pub(crate) fn set_pattern(&mut self, node: NodeKey, pattern: &TopicFilter, is_wanted: bool) {
        match is_wanted {
            true => self.index.insert(pattern, Target::Node(node)),
            false => self.index.remove(pattern, &Target::Node(node)),
        };
    }

    /// Gives what members it had there. A group that no message can reach is left out.
    pub(crate) fn set_group(
        &mut self,
        node: NodeKey,
        name: &SubscriptionFilter,
        attendance: Option<Attendance>,
    ) -> Option<Attendance> {
        let (id, scratch) = (keys::id_of(name.as_str()), &mut String::new());
        let pattern = keys::with_class(name.filter(), scratch)?;
        let group = self.groups.entry(id).or_insert_with(|| {
            self.index.insert(pattern, Target::Group(id));
            Group { name: Arc::new(name.to_owned()), places: SmallVec::new(), turn: 0.into() }
        });
        let before = group.places.iter().position(|place| place.0 == node);
        let before = before.map(|position| group.places.remove(position).1);
        group.places.extend(attendance.map(|attendance| (node, attendance)));
        if group.places.is_empty() {
            self.groups.remove(&id);
            self.index.remove(pattern, &Target::Group(id));
        }
        before
    }

    pub(crate) fn reclaim(&self) {
        self.index.reclaim();
    }
}

#[test]
fn a_group_prefers_an_attached_member_anywhere_to_an_absent_one_and_any_to_a_dead_one() {
    use Attendance::{Absent, Attached};
    use Health::{Dead, Doubtful, Up};
    let name = SubscriptionFilter::new("$share/g/jobs").unwrap();
    for (own, other, health, here, expected) in [
        (Attached, Attached, Up, Here::Equal, [0, 1]),
        (Attached, Attached, Up, Here::Preferred, [0, 0]),
        (Attached, Attached, Doubtful, Here::Equal, [0, 0]),
        (Absent, Attached, Doubtful, Here::Preferred, [1, 1]),
        (Absent, Attached, Dead, Here::Equal, [0, 0]),
        (Attached, Absent, Dead, Here::Excluded, [1, 1]),
    ] {
        let mut view = View::new();
        view.set_health(1, Some(health));
        view.set_group(HERE, name, Some(own));
        view.set_group(1, name, Some(other));
        assert_eq!(
            [(); 2].map(|()| view.choose(&keys::id_of(name.as_str()), here).unwrap()),
            expected
        );
    }
}
