//! The way of a message: match, merge for each session, and push to inboxes.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use smallvec::SmallVec;
use topicroute_topic::TopicName;
use topicroute_trie::Matcher;

use crate::counters::Tally;
use crate::message::Envelope;
use crate::route::Route;
use crate::router::Core;
use crate::{Delivery, Message, Payload, PublishError, QoS, metrics};

/// The matches of one message, or of each in a group, one after another.
pub(crate) type Routes = SmallVec<[Route; 32]>;

/// A publisher frees room for more matches than this once it has used it.
const KEPT_ROUTES: usize = 1 << 16;

/// The messages of a batch that are matched together.
const GROUP: usize = 16;

/// What became of one message.
#[derive(Debug)]
#[non_exhaustive]
pub struct Published {
    /// Subscriptions that matched.
    pub matches: usize,
    /// Copies that an inbox took.
    pub reached: usize,
    /// Copies that were dropped. [`RouterStats`](crate::RouterStats) has the reasons.
    pub dropped: usize,
}

/// One worker's way to publish, faster than [`Router::publish`](crate::Router::publish) because it
/// keeps scratch space and a 1 MiB cache of recent topics. Keep one for each thread, not for each
/// connection.
pub struct Publisher<P = Bytes> {
    core: Arc<Core<P>>,
    matcher: Matcher<Route>,
    routes: Routes,
}

impl<P: Payload> Publisher<P> {
    pub(crate) fn new(core: Arc<Core<P>>) -> Self {
        Self { matcher: core.trie.matcher(), core, routes: Routes::new() }
    }

    /// Puts one copy of `message` in the inbox of each session with a matching subscription.
    pub fn publish(&mut self, message: Message<'_, P>) -> Result<Published, PublishError> {
        let routes = emptied(&mut self.routes);
        self.core.publish(message, routes, |topic, routes| {
            self.matcher.for_each_match(topic, |route| routes.push(route));
        })
    }

    /// Publishes `messages` in order, and gives `outcome` the index and the result of each.
    ///
    /// With many different topics this is faster than one at a time, as their matches overlap.
    /// Messages are read and matched up to 16 ahead, so the iterator should not block, and each
    /// publish counts as starting with this call: it may not see a change that `outcome` makes.
    pub fn publish_batch<'a>(
        &mut self,
        messages: impl IntoIterator<Item = Message<'a, P>>,
        mut outcome: impl FnMut(usize, Result<Published, PublishError>),
    ) {
        let mut messages = messages.into_iter().fuse();
        for first in (0..).step_by(GROUP) {
            let group: SmallVec<[_; GROUP]> = messages.by_ref().take(GROUP).collect();
            if group.is_empty() {
                return;
            }
            self.publish_group(group, |index, result| outcome(first + index, result));
        }
    }

    fn publish_group(
        &mut self,
        group: SmallVec<[Message<'_, P>; GROUP]>,
        mut outcome: impl FnMut(usize, Result<Published, PublishError>),
    ) {
        let (core, tally) = (&*self.core, self.core.counters.local());
        let topics: SmallVec<[_; GROUP]> = group.iter().map(|message| message.topic).collect();
        let accepted = group.iter().filter(|message| message.check().is_ok()).count();
        let first_number = tally.publishes.add(accepted);
        let mut numbers = first_number..first_number + accepted as u64;

        let (routes, mut counts) = (emptied(&mut self.routes), [0; GROUP]);
        let sample = core.time(numbers.clone().any(metrics::is_sampled), topics.len(), || {
            self.matcher.for_each_match_in_batch(&topics, |index, route| {
                routes.push(route);
                counts[index] += 1;
            });
        });

        let mut rest = &mut routes[..];
        for (index, message) in group.into_iter().enumerate() {
            let routes = rest.split_off_mut(..counts[index]).expect("each route was counted once");
            let result = admit(&message, tally).map(|()| {
                let is_sampled = numbers.next().is_some_and(metrics::is_sampled);
                core.fan_out(message, routes, sample.filter(|_| is_sampled), tally)
            });
            outcome(index, result);
        }
    }
}

impl<P> fmt::Debug for Publisher<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Publisher").field("matcher", &self.matcher).finish_non_exhaustive()
    }
}

fn emptied(routes: &mut Routes) -> &mut Routes {
    let was_needed = routes.len() > KEPT_ROUTES;
    routes.clear();
    if routes.capacity() > KEPT_ROUTES && !was_needed {
        routes.shrink_to_fit();
    }
    routes
}

impl<P> Message<'_, P> {
    fn check(&self) -> Result<(), PublishError> {
        let is_reserved = self.topic.starts_with_dollar() && !self.is_brokers;
        if is_reserved { Err(PublishError::ReservedTopic) } else { Ok(()) }
    }
}

fn admit<P>(message: &Message<'_, P>, tally: &Tally) -> Result<(), PublishError> {
    message.check().inspect_err(|_| _ = tally.refused.add(1))
}

/// The timing of a publish that goes into the histograms.
#[derive(Clone, Copy)]
struct Sample {
    started: Instant,
    match_duration: Duration,
}

impl<P: Payload> Core<P> {
    pub(crate) fn publish(
        &self,
        message: Message<'_, P>,
        routes: &mut Routes,
        find: impl FnOnce(&TopicName, &mut Routes),
    ) -> Result<Published, PublishError> {
        let tally = self.counters.local();
        admit(&message, tally)?;
        let is_sampled = metrics::is_sampled(tally.publishes.add(1));
        let sample = self.time(is_sampled, 1, || find(message.topic, routes));
        Ok(self.fan_out(message, routes, sample, tally))
    }

    /// Runs the match of this many topics, and reads the clock only if it is sampled.
    #[inline]
    fn time(&self, is_sampled: bool, topics: usize, find: impl FnOnce()) -> Option<Sample> {
        let started = is_sampled.then(|| self.clock.now());
        find();
        started.map(|started| {
            let elapsed = self.clock.now().saturating_duration_since(started);
            Sample { started, match_duration: elapsed / topics as u32 }
        })
    }

    fn fan_out(
        &self,
        message: Message<'_, P>,
        routes: &mut [Route],
        sample: Option<Sample>,
        tally: &Tally,
    ) -> Published {
        let mut published = Published { matches: routes.len(), reached: 0, dropped: 0 };
        if routes.is_empty() {
            tally.unmatched.add(1);
        } else {
            let Message { topic, payload, qos, .. } = message;
            let envelope = Arc::new(Envelope {
                topic: topic.to_owned(),
                size: payload.size().saturating_add(topic.as_str().len()),
                payload,
                sampled_at: sample.map(|sample| sample.started),
            });
            routes.sort_unstable_by_key(|route| route.address);
            for overlapping in routes.chunk_by(Route::eq) {
                let address = overlapping[0].address;
                let delivery = merge(Arc::clone(&envelope), qos, overlapping);
                match self.registry.inbox(address).push(address.generation, delivery) {
                    Ok(()) => published.reached += 1,
                    Err(reason) => {
                        published.dropped += 1;
                        tally.drops(reason).add(1);
                    }
                }
            }
            tally.matches.add(published.matches);
            tally.copies.add(published.reached + published.dropped);
        }
        if let Some(sample) = sample {
            metrics::record_publish(sample.match_duration, published.reached + published.dropped);
        }
        published
    }
}

/// One copy for all of a session's matching subscriptions [MQTT-3.3.4-2, -3, -4].
fn merge<P>(envelope: Arc<Envelope<P>>, published: QoS, routes: &[Route]) -> Delivery<P> {
    let granted = routes.iter().map(|route| route.qos()).max().unwrap_or_default();
    let subscription_ids = routes.iter().filter_map(|route| route.id()).collect();
    Delivery { envelope, subscription_ids, qos: published.min(granted) }
}
