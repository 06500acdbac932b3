//! rmqtt's subscriptions as a router's sessions.
//!
//! rmqtt names a subscription by its client and its filter without `$share`, and tells a router nothing of
//! sessions. So one begins with its client's first subscription, and ends with the last.

use ahash::{AHashMap, AHashSet, RandomState};
use dashmap::DashMap;
use dashmap::mapref::entry::Entry;
use rmqtt::types::{ClientId, Id, SubscriptionOptions};
use topicroute::{
    DollarPolicy, Limits, Router, Session, SessionKey, SessionOptions, Subscribed,
    SubscriptionFilter, SubscriptionFilterBuf, SubscriptionQuery, Unsubscribed,
};

use crate::options;

pub(crate) struct Subscribers {
    /// Its payloads are empty, so it stores no retained message.
    pub(crate) router: Router<&'static str>,
    /// An entry is locked while its client's subscriptions change.
    clients: DashMap<ClientId, Client, RandomState>,
    pub(crate) connections: DashMap<SessionKey, Id, RandomState>,
}

struct Client {
    /// Its latest connection.
    id: Id,
    key: SessionKey,
    /// `None` once that has closed.
    session: Option<Session<&'static str>>,
    subscriptions: usize,
    /// The whole of each shared one, by its filter.
    shared: AHashMap<String, SubscriptionFilterBuf>,
    /// The filters that only an earlier connection has asked for, and so may remove.
    inherited: AHashSet<String>,
}

impl Subscribers {
    /// rmqtt has its own limits and access rules, so the router is given none.
    pub(crate) fn new() -> Self {
        let router = Router::builder()
            .dollar_policy(DollarPolicy::Allow)
            .memory_budget(usize::MAX / 4)
            .build();
        Self { router, clients: DashMap::default(), connections: DashMap::default() }
    }

    pub(crate) fn add(
        &self,
        filter: &str,
        id: Id,
        options: &SubscriptionOptions,
    ) -> rmqtt::Result<()> {
        let text = options
            .shared_group()
            .map_or(filter.to_owned(), |group| format!("$share/{group}/{filter}"));
        let whole = SubscriptionFilter::new_within(&text, Limits::PROTOCOL)?;
        let mut client =
            self.clients.entry(id.client_id.clone()).or_try_insert_with(|| self.open(&id))?;
        if client.id != id {
            let all =
                self.router.subscriptions(SubscriptionQuery::Of(&id.client_id), None, usize::MAX);
            let inherited = all.items.iter().map(|it| it.filter.filter().to_string()).collect();
            let shared = std::mem::take(&mut client.shared);
            *client = Client {
                inherited,
                shared,
                subscriptions: client.subscriptions,
                ..self.open(&id)?
            };
        }
        let options = options::ours(options);
        let subscribed = match &client.session {
            Some(session) => session.subscribe(whole, options)?,
            None => self.open(&id)?.session.expect("it is new").subscribe(whole, options)?,
        };
        client.inherited.remove(filter);
        if subscribed == Subscribed::New {
            // It takes the place of one with the same filter in another group, or in none.
            let older = client.shared.remove(filter);
            let older = older.as_deref().or(whole.share_name().and_then(|_| plain(filter)));
            let is_replacement = older.is_some_and(|it| {
                self.router.unsubscribe(&id.client_id, it) == Unsubscribed::Removed
            });
            client.subscriptions += usize::from(!is_replacement);
            client.shared.extend(whole.share_name().map(|_| (filter.to_owned(), whole.to_owned())));
        }
        Ok(())
    }

    pub(crate) fn remove(&self, filter: &str, id: &Id) -> bool {
        let Entry::Occupied(mut entry) = self.clients.entry(id.client_id.clone()) else {
            return false;
        };
        let client = entry.get_mut();
        if !client.inherited.remove(filter) && client.id != *id {
            return false;
        }
        let shared = client.shared.remove(filter);
        let whole = shared.as_deref().or(plain(filter));
        let is_removed = whole
            .is_some_and(|it| self.router.unsubscribe(&id.client_id, it) == Unsubscribed::Removed);
        client.subscriptions -= usize::from(is_removed);
        if client.subscriptions == 0 {
            self.router.end(&id.client_id);
            self.connections.remove(&entry.remove().key);
        }
        is_removed
    }

    pub(crate) fn detach(&self, id: &Id) {
        if let Some(mut client) =
            self.clients.get_mut(&id.client_id).filter(|client| client.id == *id)
        {
            client.session = None;
        }
    }

    fn open(&self, id: &Id) -> rmqtt::Result<Client> {
        let options =
            SessionOptions::new().max_subscriptions(usize::MAX).max_filter_bytes(usize::MAX);
        let session = self.router.resume(&id.client_id, options)?;
        self.connections.insert(session.key(), id.clone());
        let (key, (subscriptions, shared, inherited)) = (session.key(), Default::default());
        Ok(Client { id: id.clone(), key, session: Some(session), subscriptions, shared, inherited })
    }
}

pub(crate) fn plain(filter: &str) -> Option<&SubscriptionFilter> {
    SubscriptionFilter::new_within(filter, Limits::PROTOCOL).ok()
}
