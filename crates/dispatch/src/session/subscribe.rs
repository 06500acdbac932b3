//! Subscribing and unsubscribing.

use topicroute_topic::SubscriptionFilter;

use super::lifecycle::Attachment;
use super::subscriptions::Subscriptions;
use crate::effects::Effects;
use crate::group::Member;
use crate::route::Route;
use crate::router::Core;
use crate::{
    Payload, RetainHandling, Session, SessionEnded, SessionKey, SubscribeError, SubscribeRequest,
    SubscriptionOptions,
};

/// What [`Session::subscribe`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subscribed {
    /// The session had no subscription with this filter.
    New,
    /// It had one, whose options have been replaced.
    Replaced,
}

/// What [`Session::unsubscribe`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unsubscribed {
    /// The subscription has been removed.
    Removed,
    /// The session had no subscription with this filter (0x11).
    Absent,
}

impl<P: Payload> Session<P> {
    /// Subscribes, or replaces the options for the same filter without losing a message.
    ///
    /// Each matching publish that starts after this returns is routed here. Retained messages are
    /// replayed as the inbox drains, ahead of those.
    pub fn subscribe(
        &self,
        filter: &SubscriptionFilter,
        options: SubscriptionOptions,
    ) -> Result<Subscribed, SubscribeError> {
        let (core, Attachment { client_id, key, .. }) = (&*self.core, &self.attachment);
        let request = SubscribeRequest { client_id, session: *key, filter, options };
        let admission = core.policy.admit_subscription(&request);

        let mut effects = Effects::new(core);
        let mut subscriptions = core.sessions.subscriptions(key.slot);
        let place = self.lock_inbox().map(|inbox| inbox.end())?;
        admission?;
        subscriptions.admit(filter)?;
        let most_groups = core.groups.limit;
        let subscribed =
            core.add_route(&self.attachment, &mut subscriptions, filter, options, most_groups)?;

        let wants_replay = match options.retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => subscribed == Subscribed::New,
            RetainHandling::Never => false,
        };
        if wants_replay
            && filter.share_name().is_none()
            && let Some(replay) = core.retained.begin_replay(filter, Route::new(*key, options))
        {
            core.sessions.inbox(key.slot).lock().start_replay(place, replay, &mut effects);
        }
        Ok(subscribed)
    }

    /// Removes the subscription whose filter has just these bytes, and ends its unfinished replays.
    ///
    /// No publish that starts after this returns is routed through it. Copies in the inbox stay.
    pub fn unsubscribe(&self, filter: &SubscriptionFilter) -> Result<Unsubscribed, SessionEnded> {
        let key = self.attachment.key;
        let mut subscriptions = self.core.sessions.subscriptions(key.slot);
        self.lock_inbox()?.cancel_replays(filter);
        if !subscriptions.remove(filter) {
            return Ok(Unsubscribed::Absent);
        }
        self.core.remove_route(key, filter);
        Ok(Unsubscribed::Removed)
    }
}

impl<P> Core<P> {
    /// Adds or replaces a subscription wherever it is recorded.
    pub(crate) fn add_route(
        &self,
        session: &Attachment,
        subscriptions: &mut Subscriptions,
        filter: &SubscriptionFilter,
        options: SubscriptionOptions,
        most_groups: usize,
    ) -> Result<Subscribed, SubscribeError> {
        let route = Route::new(session.key, options);
        if filter.share_name().is_some() {
            let member = Member { route, client_id: session.client_id.clone() };
            self.groups.join(filter, member, most_groups, &self.trie)?;
        } else {
            self.trie.insert(filter.filter(), route);
        }
        if let Some(known) = subscriptions.get_mut(filter) {
            *known = options;
            return Ok(Subscribed::Replaced);
        }
        subscriptions.add(filter, options);
        self.feeds.added(session.key.slot, filter);
        self.counters.local().subscribes.add(1);
        Ok(Subscribed::New)
    }

    /// Removes a subscription that has left the session's own list, whose lock is still held.
    pub(super) fn remove_route(&self, session: SessionKey, filter: &SubscriptionFilter) {
        if filter.share_name().is_some() {
            self.groups.leave(filter, session, &self.trie);
        } else {
            self.trie.remove(filter.filter(), &Route::new(session, SubscriptionOptions::new()));
        }
        self.feeds.removed(session.slot, filter);
        self.counters.local().unsubscribes.add(1);
    }
}
