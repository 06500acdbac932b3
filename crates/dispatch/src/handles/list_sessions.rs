//! Listing sessions, for an operator.

use super::router::Router;
use crate::inbox::{AttachState, SessionSummary};
use crate::types::message::Payload;
use crate::types::page::{Page, PageBuilder, PageToken};

/// Which sessions [`Router::sessions`] lists, and in what order. By default, all in any order.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct SessionQuery {
    order: SessionOrder,
    is_attached: Option<bool>,
}

/// What a list of sessions is sorted by, the greatest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SessionOrder {
    /// Nothing, so a session keeps its place, and a page costs only its own length.
    #[default]
    Any,
    /// [`SessionSummary::queued`].
    Queued,
    /// [`SessionSummary::queued_bytes`].
    Bytes,
    /// [`SessionSummary::age`].
    Age,
    /// [`SessionSummary::dropped`].
    Dropped,
}

impl SessionQuery {
    /// All sessions, in this order.
    pub fn by(order: SessionOrder) -> Self {
        Self { order, is_attached: None }
    }

    /// Only those that have a connection, or only those that have none.
    pub fn attached(self, is_attached: impl Into<Option<bool>>) -> Self {
        Self { is_attached: is_attached.into(), ..self }
    }
}

impl<P: Payload> Router<P> {
    /// Up to `limit` sessions, starting at the [`next`](Page::next) of the page before.
    ///
    /// A sorted page takes one look at every session. Each is locked alone, for no longer than a
    /// publish would lock it, so routing goes on.
    pub fn sessions(
        &self,
        query: SessionQuery,
        from: Option<PageToken>,
        limit: usize,
    ) -> Page<SessionSummary> {
        let (sessions, now) = (&self.core.sessions, self.core.time.recent());
        let (mut page, is_sorted) =
            (PageBuilder::new(from, limit), query.order != SessionOrder::Any);
        for slot in sessions.slots_from(if is_sorted { 0 } else { page.first_slot() }) {
            let inbox = sessions.inbox(slot).lock();
            let is_attached = inbox.state() == AttachState::Attached;
            if !inbox.state().has_session() || query.is_attached == Some(!is_attached) {
                continue;
            }
            let descending = |value: u64| PageToken::new(!value, slot.into());
            let token = match query.order {
                SessionOrder::Any if page.is_full() => break,
                SessionOrder::Any => PageToken::new(slot.into(), 0),
                SessionOrder::Queued => descending(inbox.len() as u64),
                SessionOrder::Bytes => descending(inbox.bytes() as u64),
                SessionOrder::Age => descending(inbox.age(now).as_secs()),
                SessionOrder::Dropped => descending(inbox.dropped()),
            };
            page.offer(token, || (slot, inbox.summary(now)));
        }
        let Page { items, next } = page.finish();
        let complete = |(slot, summary)| SessionSummary {
            subscriptions: sessions.record(slot).filters.len(),
            ..summary
        };
        Page { items: items.into_iter().map(complete).collect(), next }
    }

    /// The session that `client_id` has, attached or not.
    pub fn session(&self, client_id: &str) -> Option<SessionSummary> {
        let (slot, record) = self.core.sessions.find(client_id)?;
        let summary = self.core.sessions.inbox(slot).lock().summary(self.core.time.recent());
        Some(SessionSummary { subscriptions: record.filters.len(), ..summary })
    }
}
