//! Follows the router's filters and groups, and says what has changed for the other nodes.

use std::mem;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use tokio::task::yield_now;
use topicroute::{FeedEnded, InterestFeed, Payload, SubscriptionFilter, SubscriptionFilterBuf};

use crate::node::state::Node;
use crate::node::view::HERE;
use crate::plan::Plan;
use crate::wire::directory::{Attendance, Change};
use crate::wire::keys;

/// The most changes of filters that wait. Beyond it, the router's filters are all read again.
const FEED_CAPACITY: usize = 1 << 20;

/// The changes after which the other tasks get a turn.
const TURN: usize = 4096;

/// The changes after which a record is written, however many more wait.
const MOST_AT_ONCE: usize = 1 << 17;

pub(crate) struct Interest<P> {
    node: Arc<Node<P>>,
    feed: InterestFeed,
    /// Those of a snapshot that have yet to be taken in.
    unread: Vec<SubscriptionFilterBuf>,
    /// Whether the plan lacks some of them, and so must not be announced.
    is_rebuilding: bool,
    plan: Plan,
    /// The filters of sessions that are on their way here.
    pins: AHashMap<SubscriptionFilterBuf, Pin>,
    changed_groups: AHashSet<SubscriptionFilterBuf>,
    groups: usize,
    scratch: String,
}

struct Pin {
    sessions: usize,
    is_in_router: bool,
}

impl<P: Payload> Interest<P> {
    pub(crate) fn new(node: Arc<Node<P>>) -> Self {
        let (unread, feed) = node.router.watch_interest(FEED_CAPACITY);
        let plan = Plan::new(node.settings.subscription_budget);
        let (pins, changed_groups, scratch) = Default::default();
        Self {
            node,
            feed,
            unread,
            is_rebuilding: true,
            plan,
            pins,
            changed_groups,
            groups: 0,
            scratch,
        }
    }

    /// Goes on for ever, so that publishers can serve this node's groups while a record is held up.
    pub(crate) async fn follow(&mut self) {
        loop {
            self.changed().await;
            self.catch_up().await;
        }
    }

    /// Waits for a change of filters, or for other news.
    pub(crate) async fn changed(&mut self) {
        let event = tokio::select! {
            event = self.feed.recv(), if self.unread.is_empty() => event,
            () = self.node.has_news.notified() => return,
            () = std::future::ready(()), if !self.unread.is_empty() => return,
        };
        self.apply(event);
    }

    /// Says whether it has taken in every change that was made before this call. It can be cancelled.
    pub(crate) async fn catch_up(&mut self) -> bool {
        let mut is_whole = false;
        for count in 1..=MOST_AT_ONCE {
            if let Some(filter) = self.unread.pop() {
                self.note(&filter, true);
            } else if let Some(event) = self.feed.try_recv().transpose() {
                self.apply(event);
            } else {
                is_whole = true;
                break;
            }
            if count % TURN == 0 {
                yield_now().await;
            }
        }
        self.is_rebuilding &= !self.unread.is_empty();
        let groups = self.node.news.lock().as_mut().map(|news| mem::take(&mut news.groups));
        groups.into_iter().flatten().for_each(|name| self.review_group(&name));
        let mut stats = self.node.stats.lock();
        (stats.filters, stats.groups) = (self.plan.filters(), self.groups);
        (stats.subscriptions, stats.widened_subscriptions) =
            (self.plan.subscriptions(), self.plan.widened());
        is_whole
    }

    /// To be called when it has caught up, so that a session that has come keeps its filters wanted.
    pub(crate) fn pin(&mut self, filter: &SubscriptionFilter, is_pinned: bool) {
        if let Some(pin) = self.pins.get_mut(filter) {
            pin.sessions = if is_pinned { pin.sessions + 1 } else { pin.sessions - 1 };
            if let Pin { sessions: 0, is_in_router } = *pin {
                self.pins.remove(filter);
                self.note(filter, is_in_router);
            }
        } else if is_pinned {
            let pattern = keys::with_class(filter.filter(), &mut self.scratch);
            let is_in_router = pattern.is_some_and(|pattern| self.plan.contains(pattern));
            self.note(filter, true);
            self.pins.insert(filter.to_owned(), Pin { sessions: 1, is_in_router });
            filter.share_name().inspect(|_| self.review_group(filter));
        }
    }

    pub(crate) fn narrow(&mut self) {
        self.plan.narrow();
    }

    /// Those since the last call, or with `is_snapshot`, all that there is. `None` while it knows only
    /// some of the router's filters.
    pub(crate) fn take_changes(&mut self, is_snapshot: bool) -> Option<Vec<Change>> {
        if self.is_rebuilding {
            return None;
        }
        let (patterns, groups) = (self.plan.changes.take(), mem::take(&mut self.changed_groups));
        let view = self.node.view.read();
        Some(if is_snapshot {
            let patterns = self.plan.patterns().map(|it| Change::Pattern(it.to_string(), true));
            let groups =
                view.groups_of(HERE).map(|(name, it)| Change::Group(name.to_string(), Some(it)));
            patterns.chain(groups).collect()
        } else {
            let patterns = patterns.map(|(it, is_wanted)| Change::Pattern(it.into(), is_wanted));
            let groups = groups.into_iter().map(|name| {
                let attendance = view.attendance(HERE, &keys::id_of(name.as_str()));
                Change::Group(name.into(), attendance)
            });
            patterns.chain(groups).collect()
        })
    }

    fn apply(&mut self, event: Result<topicroute::Interest, FeedEnded>) {
        match event {
            Ok(topicroute::Interest::First(filter)) => self.note(&filter, true),
            Ok(topicroute::Interest::Last(filter)) => self.note(&filter, false),
            Ok(_) => {}
            Err(_) => {
                (self.unread, self.feed) = self.node.router.watch_interest(FEED_CAPACITY);
                self.is_rebuilding = true;
                self.plan.clear();
                let pins = mem::take(&mut self.pins);
                pins.keys()
                    .filter(|it| it.share_name().is_none())
                    .for_each(|it| self.note(it, true));
                self.pins = pins;
                self.pins.values_mut().for_each(|pin| pin.is_in_router = false);
                let groups = Vec::from_iter(
                    self.node.view.read().groups_of(HERE).map(|it| Arc::clone(it.0)),
                );
                groups.iter().for_each(|name| self.review_group(name));
            }
        }
    }

    fn note(&mut self, filter: &SubscriptionFilter, is_wanted: bool) {
        if filter.share_name().is_some() {
            return self.review_group(filter);
        } else if let Some(pin) = self.pins.get_mut(filter) {
            return pin.is_in_router = is_wanted;
        }
        let Some(pattern) = keys::with_class(filter.filter(), &mut self.scratch) else { return };
        match (is_wanted, self.plan.contains(pattern)) {
            (true, false) => self.plan.add(pattern.to_owned()),
            (false, true) => self.plan.remove(pattern),
            _ => {}
        }
    }

    fn review_group(&mut self, name: &SubscriptionFilter) {
        let attendance = match self.node.router.group(name) {
            Some(group) if group.attached_members > 0 => Some(Attendance::Attached),
            None if !self.pins.contains_key(name) => None,
            _ => Some(Attendance::Absent),
        };
        let (id, mut view) = (keys::id_of(name.as_str()), self.node.view.write());
        let (before, now) = (view.set_group(HERE, name, attendance), view.attendance(HERE, &id));
        let is_served = view.is_attended_elsewhere(&id);
        drop(view);
        if before != now {
            self.groups = self.groups + usize::from(now.is_some()) - usize::from(before.is_some());
            self.changed_groups.insert(name.to_owned());
        }
        if is_served {
            self.node.router.retire_group(name);
        }
    }
}
