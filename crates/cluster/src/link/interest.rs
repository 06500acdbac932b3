//! Keeps the node's NATS subscriptions in step with its router's filters.
//!
//! A subscription that is no longer needed lingers past a round trip. Messages that the server
//! matched before it had the replacement may still be on their way through it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use async_nats::Client;
use tokio::task::yield_now;
use topicroute::{FeedEnded, InterestFeed, Payload, SubscriptionFilterBuf, TopicFilterBuf};

use super::channels::{Channels, Source};
use crate::cluster::Node;
use crate::plan::{Changes, Plan};
use crate::{groups, subject};

/// The most changes of filters that wait. Beyond it, the router's filters are all read again.
const FEED_CAPACITY: usize = 1 << 20;

/// The changes after which the connection gets a turn.
const TURN: usize = 4096;

const LINGER: Duration = Duration::from_millis(500);

/// The most subscriptions that linger for that long. Others go as soon as their round trip ends.
const MOST_LINGERING: usize = 10_000;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Wanted {
    Plain(TopicFilterBuf),
    Group(SubscriptionFilterBuf),
}

pub(super) struct Interest<P> {
    node: Arc<Node<P>>,
    channels: Rc<Channels>,
    feed: InterestFeed,
    plan: Plan,
    group_changes: Changes<SubscriptionFilterBuf>,
    /// Changes that are being made. The link may fail meanwhile.
    pending: VecDeque<(Wanted, bool)>,
    /// The channel of each subscription in use.
    keys: AHashMap<Wanted, u64>,
    /// Channels that are no longer needed, and have yet to be given a round trip.
    pub(super) retired: Vec<u64>,
    lingering: VecDeque<(Instant, u64)>,
    scratch: String,
}

impl<P: Payload> Interest<P> {
    pub(super) fn new(node: Arc<Node<P>>, channels: Rc<Channels>, budget: usize) -> Self {
        let (filters, feed) = node.router.watch_interest(FEED_CAPACITY);
        let mut interest = Self {
            node,
            channels,
            feed,
            plan: Plan::new(budget),
            group_changes: Changes::new(),
            pending: VecDeque::new(),
            keys: AHashMap::new(),
            retired: Vec::new(),
            lingering: VecDeque::new(),
            scratch: String::new(),
        };
        filters.into_iter().for_each(|filter| interest.note(filter, true));
        interest
    }

    /// Waits for a change of filters, and takes it in.
    pub(super) async fn changed(&mut self) {
        let event = self.feed.recv().await;
        self.apply(event);
    }

    /// Takes in at least every change that was made before this call.
    pub(super) async fn catch_up(&mut self) {
        for count in 1..=FEED_CAPACITY + 1 {
            let Some(event) = self.feed.try_recv().transpose() else { break };
            self.apply(event);
            if count % TURN == 0 {
                yield_now().await;
            }
        }
        let (groups, mut stats) = (self.node.groups.len(), self.node.stats.lock());
        (stats.filters, stats.groups) = (self.plan.filters(), groups);
        stats.subscriptions = self.plan.subscriptions();
        stats.widened_subscriptions = self.plan.widened();
    }

    /// Gives the client every such change. It can be cancelled, and goes on from there next time.
    pub(super) async fn send(&mut self, client: &Client) -> Option<()> {
        self.catch_up().await;
        let plain = self.plan.changes.take().map(|(it, is_wanted)| (Wanted::Plain(it), is_wanted));
        let groups =
            self.group_changes.take().map(|(it, is_wanted)| (Wanted::Group(it), is_wanted));
        self.pending.extend(plain.chain(groups));
        while let Some((wanted, is_wanted)) = self.pending.front().cloned() {
            if is_wanted {
                let key = self.subscribe(client, &wanted).await?;
                self.keys.insert(wanted, key);
            } else if let Some(&key) = self.keys.get(&wanted) {
                // A queue subscription must stop at once, since it takes copies from other nodes.
                while matches!(wanted, Wanted::Group(_)) && !self.channels.stop(key) {
                    client.flush().await.ok()?;
                }
                self.retired.extend(self.keys.remove(&wanted));
            }
            self.pending.pop_front();
        }
        Some(())
    }

    /// Takes channels whose round trip has ended, and closes those that have lingered enough.
    pub(super) fn linger(&mut self, keys: Vec<u64>) {
        let now = Instant::now();
        self.lingering.extend(keys.into_iter().map(|key| (now + LINGER, key)));
        while let Some(&(until, key)) = self.lingering.front()
            && (until <= now || self.lingering.len() > MOST_LINGERING)
        {
            self.channels.remove(key);
            self.lingering.pop_front();
        }
    }

    pub(super) fn upkeep(&mut self) {
        self.linger(Vec::new());
        self.plan.narrow();
    }

    async fn subscribe(&mut self, client: &Client, wanted: &Wanted) -> Option<u64> {
        let subjects = &self.node.subjects;
        let (subscriber, source) = match wanted {
            Wanted::Plain(pattern) => {
                (client.subscribe(subjects.plain(pattern)).await, Source::Plain)
            }
            Wanted::Group(name) => {
                let subject =
                    subjects.shared(subject::with_class(name.filter(), &mut self.scratch)?);
                let id = groups::id_of(name);
                let subscriber = client.queue_subscribe(subject, groups::queue_name(id)).await;
                (subscriber, Source::Group(Rc::new((id, name.clone()))))
            }
        };
        Some(self.channels.add(subscriber.ok()?, source))
    }

    fn apply(&mut self, event: Result<topicroute::Interest, FeedEnded>) {
        match event {
            Ok(topicroute::Interest::First(filter)) => self.note(filter, true),
            Ok(topicroute::Interest::Last(filter)) => self.note(filter, false),
            Ok(_) => {}
            Err(_) => {
                let (filters, feed) = self.node.router.watch_interest(FEED_CAPACITY);
                self.feed = feed;
                self.plan.clear();
                self.node.groups.all().into_iter().for_each(|group| self.note(group, false));
                filters.into_iter().for_each(|filter| self.note(filter, true));
            }
        }
    }

    fn note(&mut self, filter: SubscriptionFilterBuf, is_wanted: bool) {
        let Some(pattern) = subject::with_class(filter.filter(), &mut self.scratch) else { return };
        match (filter.share_name(), is_wanted) {
            (None, true) => return self.plan.add(pattern.to_owned()),
            (None, false) => return self.plan.remove(pattern),
            (Some(_), true) => self.node.groups.insert(&filter),
            (Some(_), false) => self.node.groups.remove(&filter),
        }
        self.group_changes.note(filter, is_wanted);
    }
}
