//! Looking into a router, for an operator or a cluster.

use std::sync::Arc;

use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use super::router::Router;
use crate::effects::unmatched::{self, UnmatchedTopic};
use crate::group::{GroupSummary, UnservedGroup};
use crate::sessions::Takeovers;
use crate::subscriptions::InterestFeed;
use crate::types::keys::SessionKey;
use crate::types::message::Payload;
use crate::types::page::{Page, PageToken};
use crate::types::stats::RouterStats;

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

    /// Up to `limit` shared groups in no set order, starting at the [`next`](Page::next) of the page
    /// before. [`subscriptions`](Self::subscriptions) lists one's members.
    pub fn groups(&self, from: Option<PageToken>, limit: usize) -> Page<GroupSummary> {
        self.core.subscriptions.groups.list(from, limit)
    }

    /// The group with this whole `$share/NAME/FILTER`, if it has a member.
    pub fn group(&self, name: &SubscriptionFilter) -> Option<GroupSummary> {
        self.core.subscriptions.groups.summary(name)
    }

    /// Tells `hook` of each group that has gained its first attached member or lost its last, before
    /// the call that did so returns. Ask [`group`](Self::group) how it stands. The hook replaces any
    /// earlier one.
    pub fn on_attendance(&self, hook: impl Fn(&SubscriptionFilter) + Send + Sync + 'static) {
        let earlier = self.core.hooks.on_attendance.write().replace(Arc::new(hook));
        drop(earlier);
    }

    /// The groups that have no attached member, or no member at all, while messages come for them.
    ///
    /// The router remembers up to 1,024 groups that have lost their last attached member, each until
    /// one returns or it has had no message for a day. Meanwhile it matches them with each thread's
    /// first 64 publishes in a second, and with one in 64 of the rest.
    pub fn unserved_groups(&self) -> Vec<UnservedGroup> {
        self.core.subscriptions.groups.unserved(self.core.time.recent())
    }

    /// Says that a group has no attached member on purpose, so that it is not
    /// [unserved](Self::unserved_groups). `false` if it was not remembered.
    pub fn retire_group(&self, name: &SubscriptionFilter) -> bool {
        self.core.subscriptions.groups.vacated.forget(name)
    }

    /// Up to 4,096 client ids that were [taken over](crate::SessionEnded::TakenOver) in the last 150
    /// seconds, the most frequent first.
    pub fn takeovers(&self) -> Vec<Takeovers> {
        self.core.takeovers.list(self.core.time.recent())
    }
}
