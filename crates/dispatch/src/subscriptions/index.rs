//! Keeps a session's filters, the trie, the groups, the feeds and the budget in agreement.

use topicroute_topic::SubscriptionFilter;

use super::feeds::Feeds;
use super::routes::RouteTrie;
use crate::budget::Budget;
use crate::effects::buffer::Effects;
use crate::group::{Groups, Joined};
use crate::sessions::{Attachment, Filters};
use crate::types::error::SubscribeError;
use crate::types::keys::{GroupKey, SessionKey};
use crate::types::route::Route;
use crate::types::strategy::Member;
use crate::types::subscription::{Subscribed, SubscriptionOptions};

/// Each change is made under the lock of the session's record.
pub(crate) struct Subscriptions<P> {
    pub(crate) trie: RouteTrie,
    pub(crate) groups: Groups<P>,
    pub(crate) feeds: Feeds,
}

pub(crate) struct Added {
    pub(crate) subscribed: Subscribed,
    /// The group that it began, which has no strategy yet.
    pub(crate) new_group: Option<GroupKey>,
}

impl<P> Subscriptions<P> {
    pub(crate) fn new() -> Self {
        Self { trie: RouteTrie::new(), groups: Groups::new(), feeds: Feeds::default() }
    }

    /// The memory of one subscription outside the trie. The caller of `add` counts it, if it is new.
    pub(crate) fn cost(filter: &SubscriptionFilter) -> usize {
        Filters::cost(filter) + filter.share_name().map_or(0, |_| Groups::<P>::MEMBER_COST)
    }

    /// Adds or replaces a subscription.
    pub(crate) fn add(
        &self,
        (session, filters): (&Attachment, &mut Filters),
        (filter, options): (&SubscriptionFilter, SubscriptionOptions),
        max_groups: usize,
        budget: &Budget,
        effects: &mut Effects<'_, P>,
    ) -> Result<Added, SubscribeError> {
        let (route, mut new_group) = (Route::new(session.key, options), None);
        if filter.share_name().is_some() {
            let member = Member { route, identity: session.identity.clone() };
            let add_route = |group| self.trie.insert(filter.filter(), Route::to_group(group));
            if let Joined::NewGroup(group) =
                self.groups.join(filter, member, max_groups, add_route, effects)?
            {
                budget.resize_state(0, Groups::<P>::cost(filter), effects);
                new_group = Some(group);
            }
        } else {
            self.trie.insert(filter.filter(), route);
        }
        if let Some(known) = filters.get_mut(filter) {
            *known = options;
            return Ok(Added { subscribed: Subscribed::Replaced, new_group });
        }
        filters.add(filter, options);
        self.feeds.added(session.key.slot, filter, effects);
        effects.tally.subscribes.add(1);
        Ok(Added { subscribed: Subscribed::New, new_group })
    }

    /// Removes a subscription that has left its session's filters.
    pub(crate) fn remove(
        &self,
        session: SessionKey,
        filter: &SubscriptionFilter,
        budget: &Budget,
        effects: &mut Effects<'_, P>,
    ) {
        let mut freed = Self::cost(filter);
        if filter.share_name().is_some() {
            let remove_route = |group| {
                self.trie.remove(filter.filter(), Route::to_group(group));
                freed += Groups::<P>::cost(filter);
            };
            self.groups.leave(filter, session, remove_route, effects);
        } else {
            self.trie.remove(filter.filter(), Route::new(session, SubscriptionOptions::new()));
        }
        budget.resize_state(freed, 0, effects);
        self.feeds.removed(session.slot, filter, effects);
        effects.tally.unsubscribes.add(1);
    }

    /// Tells each of a session's groups whether it is attached.
    pub(crate) fn set_attached(
        &self,
        session: SessionKey,
        filters: &Filters,
        is_attached: bool,
        effects: &mut Effects<'_, P>,
    ) {
        filters
            .groups()
            .for_each(|name| self.groups.set_attached(name, session, is_attached, effects));
    }
}
