//! Who would get a topic, for an operator.

use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf, TopicName};

use crate::inbox::Link;
use crate::{Payload, Router, SubscriptionOptions};

/// One subscription that matches a topic, from [`Router::subscribers`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MatchingSubscription {
    /// Whose it is.
    pub client_id: String,
    /// Its filter, with any `$share` wrapper.
    pub filter: SubscriptionFilterBuf,
    /// Its options.
    pub options: SubscriptionOptions,
    /// Whether the session has a connection.
    pub is_attached: bool,
    /// The copies in the session's inbox.
    pub queued: usize,
}

impl<P: Payload> Router<P> {
    /// Each subscription that matches `topic`, by client id and then by filter. All the members of
    /// a group are there, though only one would get a message.
    ///
    /// This changes no count and no group's turn, and asks no hook. It reads every subscription of
    /// each session that it finds, so it is for people and not for each message.
    pub fn subscribers(&self, topic: &TopicName) -> Vec<MatchingSubscription> {
        let (core, mut slots) = (&*self.core, Vec::new());
        core.trie.for_each_match(topic, |route| {
            if !route.is_group() {
                slots.push(route.session().slot);
            } else if let Some(group) = core.groups.lock(route.group()) {
                slots.extend(group.members().iter().map(|member| member.route.session().slot));
            }
        });
        slots.sort_unstable();
        slots.dedup();

        let mut subscribers = Vec::new();
        for slot in slots {
            let subscriptions = core.sessions.subscriptions(slot);
            let inbox = core.sessions.inbox(slot).lock();
            let (client_id, link, queued) = (inbox.client_id().clone(), inbox.link(), inbox.len());
            drop(inbox);
            let describe = |(filter, options): (&SubscriptionFilter, _)| MatchingSubscription {
                client_id: client_id.to_string(),
                filter: filter.to_owned(),
                options,
                is_attached: link == Link::Attached,
                queued,
            };
            let matching =
                subscriptions.iter().filter(|(filter, _)| filter.filter().matches(topic));
            subscribers.extend(matching.map(describe));
        }
        subscribers.sort_by(|a, b| (&a.client_id, &a.filter).cmp(&(&b.client_id, &b.filter)));
        subscribers
    }
}
