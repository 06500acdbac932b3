//! Listing subscriptions, for an operator.

use topicroute_topic::{Limits, SubscriptionFilter, SubscriptionFilterBuf, TopicFilter, TopicName};

use super::router::Router;
use crate::inbox::AttachState;
use crate::sessions::Record;
use crate::types::keys::GroupKey;
use crate::types::message::Payload;
use crate::types::page::{Page, PageBuilder, PageToken};
use crate::types::route::Routes;
use crate::types::subscription::SubscriptionOptions;

/// One subscription, from [`Router::subscriptions`] or [`Router::subscribers`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MatchingSubscription {
    /// Whose it is.
    pub client_id: String,
    /// Their [principal](crate::SessionOptions::principal).
    pub principal: Option<String>,
    /// Its filter, with any `$share` wrapper.
    pub filter: SubscriptionFilterBuf,
    /// Its options.
    pub options: SubscriptionOptions,
    /// Whether the session has a connection.
    pub is_attached: bool,
    /// The copies in the session's inbox.
    pub queued: usize,
}

/// Which subscriptions [`Router::subscriptions`] lists.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum SubscriptionQuery<'a> {
    /// Every one.
    All,
    /// Those of the session with this client id.
    Of(&'a str),
    /// Those with just this filter, shared or not. A `$share/NAME/FILTER` gives that group's members.
    Filter(&'a SubscriptionFilter),
    /// Those whose filter this one [covers](TopicFilter::covers).
    Within(&'a TopicFilter),
    /// Those that match this topic. All the members of a group are there, though only one would
    /// get a message.
    Matching(&'a TopicName),
}

impl SubscriptionQuery<'_> {
    fn wants(self, filter: &SubscriptionFilter) -> bool {
        match self {
            Self::All | Self::Of(_) => true,
            Self::Filter(group) if group.share_name().is_some() => filter == group,
            Self::Filter(plain) => filter.filter() == plain.filter(),
            Self::Within(outer) => outer.covers(filter.filter()),
            Self::Matching(topic) => filter.filter().matches(topic),
        }
    }
}

impl<P: Payload> Router<P> {
    /// Up to `limit` subscriptions, starting at the [`next`](Page::next) of the page before. Each page
    /// is sorted by client id and then by filter.
    ///
    /// This changes no count and no group's turn, and asks no hook. It reads every subscription of
    /// each session that may have one, so it is for people and not for each message.
    pub fn subscriptions(
        &self,
        query: SubscriptionQuery<'_>,
        from: Option<PageToken>,
        limit: usize,
    ) -> Page<MatchingSubscription> {
        let (sessions, mut page) = (&self.core.sessions, PageBuilder::new(from, limit));
        let first = page.first_slot();
        if let SubscriptionQuery::Of(client_id) = query {
            if let Some((slot, record)) = sessions.find(client_id) {
                self.offer_subscriptions(query, slot, &record, &mut page);
            }
        } else {
            let slots: Box<dyn Iterator<Item = u32>> = match self.candidates(query) {
                Some(slots) => Box::new(slots.into_iter().filter(|&slot| slot >= first)),
                None => Box::new(sessions.slots_from(first)),
            };
            for slot in slots {
                self.offer_subscriptions(query, slot, &sessions.record(slot), &mut page);
                if page.is_full() {
                    break;
                }
            }
        }
        let mut page = page.finish();
        page.items.sort_by(|a, b| (&a.client_id, &a.filter).cmp(&(&b.client_id, &b.filter)));
        page
    }

    /// All the [`subscriptions`](Self::subscriptions) that [match](SubscriptionQuery::Matching) `topic`.
    pub fn subscribers(&self, topic: &TopicName) -> Vec<MatchingSubscription> {
        self.subscriptions(SubscriptionQuery::Matching(topic), None, usize::MAX).items
    }

    /// The slots that may have what is wanted, in order, if an index can tell.
    fn candidates(&self, query: SubscriptionQuery<'_>) -> Option<Vec<u32>> {
        let (subscriptions, mut slots) = (&self.core.subscriptions, Vec::new());
        let mut groups = Vec::<GroupKey>::new();
        let mut add_matches = |topic: &TopicName| {
            let mut routes = Routes::new();
            subscriptions.trie.collect(topic, &mut routes);
            routes.iter().for_each(|route| match route.is_group() {
                true => groups.push(route.group()),
                false => slots.push(route.session().slot),
            });
        };
        match query {
            SubscriptionQuery::Filter(name) if name.share_name().is_some() => {
                groups.extend(subscriptions.groups.find(name));
            }
            SubscriptionQuery::Filter(plain) => {
                let example = plain.as_str().replace(['+', '#'], "-");
                add_matches(TopicName::new_within(&example, Limits::PROTOCOL).ok()?);
            }
            SubscriptionQuery::Matching(topic) => add_matches(topic),
            _ => return None,
        }
        for members in groups.into_iter().filter_map(|key| subscriptions.groups.members(key)) {
            slots.extend(members.iter().map(|member| member.route.session().slot));
        }
        slots.sort_unstable();
        slots.dedup();
        Some(slots)
    }

    fn offer_subscriptions(
        &self,
        query: SubscriptionQuery<'_>,
        slot: u32,
        record: &Record,
        page: &mut PageBuilder<MatchingSubscription>,
    ) {
        for (filter, options) in record.filters.iter().filter(|(filter, _)| query.wants(filter)) {
            // A hash keeps its place among the session's filters as others come and go.
            let place = self.core.subscriptions.groups.keys.hash_one(filter);
            page.offer(PageToken::new(slot.into(), place), || {
                let inbox = self.core.sessions.inbox(slot).lock();
                let (identity, state, queued) =
                    (inbox.identity().clone(), inbox.state(), inbox.len());
                drop(inbox);
                MatchingSubscription {
                    client_id: identity.client_id().to_owned(),
                    principal: identity.principal().map(str::to_owned),
                    filter: filter.to_owned(),
                    options,
                    is_attached: state == AttachState::Attached,
                    queued,
                }
            });
        }
    }
}
