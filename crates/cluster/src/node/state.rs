//! One node.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use ahash::AHashSet;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use topicroute::{
    Confirmation, Payload, Promise, Router, SessionQuery, SessionSummary, SubscriptionFilterBuf,
};

use super::lane::promise;
use super::lease::Lease;
use super::outbox::Outbox;
use super::pause::Pause;
use super::retained_lock::Retained;
use super::stash::Stash;
use super::view::View;
use crate::types::event::Event;
use crate::types::settings::Settings;
use crate::types::stats::{ClusterStats, Loss};
use crate::wire::frame;
use crate::wire::records::Key;

pub(crate) struct Node<P> {
    pub(crate) name: String,
    /// Random. It settles a tie between two retained messages.
    pub(crate) id: u64,
    pub(crate) settings: Settings,
    pub(crate) router: Router<P>,
    pub(crate) has_journal: bool,
    pub(crate) lease: Arc<Lease>,
    pub(crate) pause: Pause,
    pub(crate) view: RwLock<View>,
    pub(crate) outbox: Mutex<Outbox>,
    /// Whether the outbox has undecided messages, which later ones must not pass.
    pub(crate) has_undecided: AtomicBool,
    /// Whether any of its buffers for the streams may be full.
    pub(crate) may_be_full: AtomicBool,
    pub(crate) stash: Stash,
    pub(crate) retained: Retained,
    /// For the directory's writer. `None` once the node's thread has ended.
    pub(crate) news: Mutex<Option<News>>,
    pub(crate) has_news: Notify,
    pub(crate) is_link_up: AtomicBool,
    /// That of the server last connected to.
    pub(crate) max_payload: AtomicUsize,
    pub(crate) stats: Mutex<ClusterStats>,
}

#[derive(Default)]
pub(crate) struct News {
    /// Kept once every node routes by the subscriptions so far.
    pub(crate) subscribed: Option<Promise>,
    /// The groups that have gained their first attached member here, or lost their last.
    pub(crate) groups: AHashSet<SubscriptionFilterBuf>,
}

impl<P: Payload> Node<P> {
    pub(crate) fn new(
        name: String,
        settings: Settings,
        router: Router<P>,
        has_journal: bool,
    ) -> Self {
        let (subscription_budget, buffer_limit) =
            (settings.subscription_budget, settings.max_buffered_bytes);
        Self {
            name,
            id: fastrand::u64(..) ^ frame::now(),
            router,
            has_journal,
            lease: Lease::new(settings.failure_timeout).into(),
            pause: Pause::default(),
            view: RwLock::new(View::new()),
            outbox: Mutex::new(Outbox::new(buffer_limit)),
            has_undecided: false.into(),
            may_be_full: false.into(),
            stash: Stash::new(),
            retained: Retained::new(settings.keep_deletions),
            news: Mutex::new(Some(News::default())),
            has_news: Notify::new(),
            is_link_up: false.into(),
            max_payload: 0.into(),
            stats: Mutex::new(ClusterStats {
                subscription_budget,
                buffer_limit,
                ..Default::default()
            }),
            settings,
        }
    }

    /// Keeps a record in the journal, if there is one.
    pub(crate) fn save(&self, key: impl FnOnce() -> Key, value: &[u8]) {
        if self.has_journal {
            self.router.put_record(&key().encode(), value);
        }
    }

    pub(crate) fn erase(&self, key: impl FnOnce() -> Key) {
        if self.has_journal {
            self.router.delete_record(&key().encode());
        }
    }

    /// Each page is read only when it is asked for.
    pub(crate) fn pages_of_sessions(
        &self,
        size: usize,
    ) -> impl Iterator<Item = Vec<SessionSummary>> {
        let mut next = Some(None);
        std::iter::from_fn(move || {
            let page = self.router.sessions(SessionQuery::default(), next?, size);
            next = page.next.map(Some);
            Some(page.items)
        })
    }
}

impl<P> Node<P> {
    pub(crate) fn count_loss(&self, reason: Loss, messages: u64) {
        self.stats.lock().losses[reason as usize] += messages;
    }

    pub(crate) fn tell(&self, event: Event) {
        (self.settings.on_event)(&event);
    }

    /// `None` once the node's thread has ended.
    pub(crate) fn with_news<T>(&self, add: impl FnOnce(&mut News) -> T) -> Option<T> {
        let result = self.news.lock().as_mut().map(add);
        self.has_news.notify_one();
        result
    }

    pub(crate) fn when_subscribed(&self) -> Confirmation {
        let wait = |news: &mut News| news.subscribed.get_or_insert_with(promise).confirmation();
        self.with_news(wait).unwrap_or_else(Outbox::refusal)
    }

    /// A retained message has to fit in one of the bucket's records, and the rest keep to that too.
    pub(crate) fn largest_frame(&self) -> usize {
        self.max_payload.load(Relaxed).max(1 << 10)
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.lease.is_serving(Instant::now())
    }

    pub(crate) fn stats(&self) -> ClusterStats {
        let (is_bucket_up, unstored_retained) = self.retained.state();
        let (is_link_up, buffered_bytes) =
            (self.is_link_up.load(Relaxed), self.outbox.lock().buffered_bytes());
        let counted = self.stats.lock().clone();
        ClusterStats { is_link_up, buffered_bytes, is_bucket_up, unstored_retained, ..counted }
    }
}
