//! Looking into a router, for an operator or a cluster.

use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf, TopicName};

use super::router::Router;
use crate::effects::unmatched::{self, UnmatchedTopic};
use crate::inbox::AttachState;
use crate::subscriptions::InterestFeed;
use crate::types::keys::SessionKey;
use crate::types::message::Payload;
use crate::types::stats::RouterStats;
use crate::types::subscription::SubscriptionOptions;

/// One subscription that matches a topic, from [`Router::subscribers`].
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

impl<P: Payload> Router<P> {
    /// What the router holds, and has done.
    pub fn stats(&self) -> RouterStats {
        self.core.stats()
    }

    /// The key of the session that `client_id` has, attached or not.
    pub fn session_key(&self, client_id: &str) -> Option<SessionKey> {
        let names = self.core.sessions.names(client_id);
        names.get(client_id).map(|&slot| self.core.sessions.inbox(slot).lock().key())
    }

    /// The last 32 different names on each publishing thread that no filter matched, the most
    /// frequent first. A message with a narrower [audience](crate::Message::audience) is left out.
    pub fn unmatched_topics(&self) -> Vec<UnmatchedTopic> {
        unmatched::merge(self.core.counters.all().map(|tally| &tally.unmatched_topics))
    }

    /// Every filter that has a subscriber, in no set order, and a feed of each change from then on.
    ///
    /// Traffic goes on meanwhile. An event is in the feed before the call that caused it returns.
    /// At most `capacity` events wait. While it is open, a feed keeps a copy of every filter, and
    /// subscribes and unsubscribes take turns at its lock.
    pub fn watch_interest(&self, capacity: usize) -> (Vec<SubscriptionFilterBuf>, InterestFeed) {
        self.core.subscriptions.feeds.watch(&self.core.sessions, capacity)
    }

    /// Each subscription that matches `topic`, by client id and then by filter. All the members of
    /// a group are there, though only one would get a message.
    ///
    /// This changes no count and no group's turn, and asks no hook. It reads every subscription of
    /// each session that it finds, so it is for people and not for each message.
    pub fn subscribers(&self, topic: &TopicName) -> Vec<MatchingSubscription> {
        let (core, mut slots) = (&*self.core, Vec::new());
        core.subscriptions.trie.for_each_match(topic, |route| {
            if !route.is_group() {
                slots.push(route.session().slot);
            } else if let Some(group) = core.subscriptions.groups.lock(route.group()) {
                slots.extend(group.members.all().iter().map(|member| member.route.session().slot));
            }
        });
        slots.sort_unstable();
        slots.dedup();

        let mut subscribers = Vec::new();
        for slot in slots {
            let record = core.sessions.record(slot);
            let inbox = core.sessions.inbox(slot).lock();
            let (identity, state, queued) = (inbox.identity().clone(), inbox.state(), inbox.len());
            drop(inbox);
            let describe = |(filter, options): (&SubscriptionFilter, _)| MatchingSubscription {
                client_id: identity.client_id().to_owned(),
                principal: identity.principal().map(str::to_owned),
                filter: filter.to_owned(),
                options,
                is_attached: state == AttachState::Attached,
                queued,
            };
            let matching =
                record.filters.iter().filter(|(filter, _)| filter.filter().matches(topic));
            subscribers.extend(matching.map(describe));
        }
        subscribers.sort_by(|a, b| (&a.client_id, &a.filter).cmp(&(&b.client_id, &b.filter)));
        subscribers
    }
}
