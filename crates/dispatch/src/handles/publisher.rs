//! A worker's handle for publishing, one message at a time or in batches.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;
use topicroute_topic::TopicName;
use topicroute_trie::CacheStats;

use super::send::{Attempt, Sending};
use crate::effects::buffer::Effects;
use crate::ops::admission::{Refusal, Refused};
use crate::ops::batch::{BATCH, publish_matched, publish_run};
use crate::ops::core::Core;
use crate::ops::operation::Operation;
use crate::ops::publish::publish;
use crate::ops::recipients::name_recipients;
use crate::ops::sample::{Sample, time_match};
use crate::ops::select::select;
use crate::subscriptions::RouteMatcher;
use crate::types::backpressure::Backpressure;
use crate::types::error::PublishError;
use crate::types::message::{Message, Payload};
use crate::types::published::{Published, Recipient};
use crate::types::route::{Routes, arrange};

/// A publisher frees room for more matches than this once it has used it.
const KEPT_ROUTES: usize = 1 << 16;

/// A publisher adds its cache's counts to the router's after this many topics.
const COUNT_CACHE_EVERY: usize = 64;

type Topics<'a> = SmallVec<[&'a TopicName; BATCH]>;

/// One worker's way to publish, faster than [`Router::publish`](crate::Router::publish) because it
/// keeps scratch space and a 1 MiB cache of recent topics. Keep one for each thread, not for each
/// connection.
pub struct Publisher<P = Bytes> {
    core: Arc<Core<P>>,
    scratch: Scratch,
}

struct Scratch {
    matcher: RouteMatcher,
    routes: Routes,
    counted: CacheStats,
    uncounted: usize,
}

impl<P: Payload> Publisher<P> {
    pub(super) fn new(core: Arc<Core<P>>) -> Self {
        let (matcher, counted) = (core.subscriptions.trie.matcher(), CacheStats::default());
        Self { core, scratch: Scratch { matcher, routes: Routes::new(), counted, uncounted: 0 } }
    }

    /// As [`Router::send`](crate::Router::send).
    pub async fn send(&mut self, message: Message<'_, P>) -> Result<Published, PublishError> {
        Sending::new(&self.core, message, self.scratch.attempt(&self.core)).run().await
    }

    /// As [`Router::blocking_send`](crate::Router::blocking_send).
    pub fn blocking_send(
        &mut self,
        message: Message<'_, P>,
        timeout: Duration,
    ) -> Result<Published, PublishError> {
        Sending::new(&self.core, message, self.scratch.attempt(&self.core)).block(timeout)
    }

    /// As [`Router::publish`](crate::Router::publish).
    pub fn publish(&mut self, message: Message<'_, P>) -> Result<Published, PublishError> {
        let mut operation = Operation::new(&self.core);
        self.scratch.attempt(&self.core)(message, &mut operation)
            .map_err(|refusal| refusal.count(&operation))
    }

    /// As [`Router::route`](crate::Router::route).
    pub fn route(
        &mut self,
        message: Message<'_, P>,
        visit: impl FnMut(Recipient<'_>, &P),
    ) -> Result<Published, PublishError> {
        let mut operation = Operation::new(&self.core);
        self.scratch.prepare(1, &operation);
        let Scratch { matcher, routes, .. } = &mut self.scratch;
        name_recipients(&self.core, message, routes, finder(matcher), visit, &mut operation)
            .map_err(|refusal| refusal.count(&operation))
    }

    /// Publishes all of `messages` in order, and gives `outcome` the index and the result of each.
    ///
    /// This is faster than one at a time: the matches of different topics overlap, and one sender's
    /// run of messages on one topic enters each inbox together. The run's plain copies then go
    /// ahead of its groups', and any backpressure comes with the result of its last message.
    ///
    /// Messages are read and routed up to 16 ahead, so the iterator should not block, and each
    /// publish counts as starting with this call: it may not see a change that `outcome` makes.
    /// A message that is refused does not stop later ones. To keep their order when the budget
    /// runs out, use [`publish_until_backpressure`](Self::publish_until_backpressure).
    pub fn publish_batch<'a>(
        &mut self,
        messages: impl IntoIterator<Item = Message<'a, P>>,
        mut outcome: impl FnMut(usize, Result<Published, PublishError>),
    ) {
        let (core, scratch) = (&*self.core, &mut self.scratch);
        let (mut messages, mut indexes) = (messages.into_iter().fuse(), 0..);
        let mut outcome = |result| outcome(indexes.next().unwrap_or(usize::MAX), result);
        loop {
            let batch: SmallVec<[_; BATCH]> = messages.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                return;
            }
            let runs = batch.chunk_by(|one, next| one.header.is_routed_like(&next.header));
            let runs =
                SmallVec::<[_; BATCH]>::from_iter(runs.map(|run| (run[0].header, run.len())));
            let topics = Topics::from_iter(runs.iter().map(|(header, _)| header.topic));
            let (matches, sample) = scratch.match_together(core, &topics, batch.len());
            let mut batch = batch.into_iter();
            for ((header, length), routes) in runs.into_iter().zip(matches) {
                let run = batch.by_ref().take(length);
                if length > 1 {
                    let routes = &mut scratch.routes[routes];
                    let overlaps = arrange(routes);
                    let selection = select(core, &header, routes, overlaps);
                    let results =
                        publish_run(core, run, selection, sample, &mut Operation::new(core));
                    results.into_iter().for_each(&mut outcome);
                } else {
                    for message in run {
                        let result = scratch.publish_matched(core, message, routes.clone(), sample);
                        outcome(result.map_err(|refusal| refusal.count(&Operation::new(core))));
                    }
                }
            }
        }
    }

    /// Publishes from the front of `messages`, overlapping their matches, and stops after one that
    /// meets backpressure, or before one that the budget has no room for. What to wait for is
    /// returned, and the rest stay where they are.
    #[must_use = "messages are left until this has been waited for"]
    pub fn publish_until_backpressure(
        &mut self,
        messages: &mut VecDeque<Message<'_, P>>,
        mut outcome: impl FnMut(usize, Result<Published, PublishError>),
    ) -> Option<Backpressure> {
        let (core, count) = (&*self.core, messages.len());
        while !messages.is_empty() {
            let topics =
                Topics::from_iter(messages.iter().take(BATCH).map(|next| next.header.topic));
            let (matches, sample) = self.scratch.match_together(core, &topics, topics.len());
            for routes in matches {
                let (index, message) = (count - messages.len(), messages.pop_front()?);
                let header = message.header;
                match self.scratch.publish_matched(core, message, routes, sample).map_err(|it| *it)
                {
                    Ok(mut published) => {
                        let backpressure = published.backpressure.take();
                        outcome(index, Ok(published));
                        if backpressure.is_some() {
                            return backpressure;
                        }
                    }
                    Err(Refusal { error, payload: Some(payload) }) => {
                        messages.push_front(Message { header, payload });
                        Operation::new(core).tally.backpressured.add(1);
                        return error.backpressure();
                    }
                    Err(refusal) => outcome(index, Err(refusal.count(&Operation::new(core)))),
                }
            }
        }
        None
    }
}

impl Scratch {
    #[inline]
    fn attempt<P: Payload>(&mut self, core: &Core<P>) -> impl Attempt<P> {
        |message: Message<'_, P>, effects: &mut Effects<'_, P>| {
            self.prepare(1, effects);
            publish(core, message, &mut self.routes, finder(&mut self.matcher), effects)
        }
    }

    /// Matches the topics of this many publishes, and says where each one's routes are.
    fn match_together<P>(
        &mut self,
        core: &Core<P>,
        topics: &[&TopicName],
        publishes: usize,
    ) -> (impl Iterator<Item = Range<usize>> + use<P>, Option<Sample>) {
        let (mut operation, mut counts, mut end) = (Operation::new(core), [0; BATCH], 0);
        self.prepare(topics.len(), &operation);
        let ((), sample) = time_match(core, publishes, &mut operation, || {
            self.matcher.find_all(topics, &mut self.routes, &mut counts);
        });
        let sessions = self.routes.iter().take(2 * BATCH).filter(|route| !route.is_group());
        sessions.for_each(|route| core.sessions.slot(route.session().slot).prefetch());
        let matches = counts.into_iter().take(topics.len()).map(move |count| {
            end += count;
            end - count..end
        });
        (matches, sample)
    }

    fn publish_matched<P: Payload>(
        &mut self,
        core: &Core<P>,
        message: Message<'_, P>,
        routes: Range<usize>,
        sample: Option<Sample>,
    ) -> Result<Published, Refused<P>> {
        let mut operation = Operation::new(core);
        if message.header.is_stored() {
            // Its match came too early: a retained message is stored first.
            return publish(
                core,
                message,
                &mut Routes::new(),
                finder(&mut self.matcher),
                &mut operation,
            );
        }
        publish_matched(core, message, &mut self.routes[routes], sample, &mut operation)
    }

    /// Gets ready to match this many topics.
    #[inline]
    fn prepare<P>(&mut self, topics: usize, effects: &Effects<'_, P>) {
        let was_needed = self.routes.len() > KEPT_ROUTES;
        self.routes.clear();
        if self.routes.capacity() > KEPT_ROUTES && !was_needed {
            self.routes.shrink_to_fit();
        }
        if self.uncounted >= COUNT_CACHE_EVERY {
            self.count_cache(effects);
        }
        self.uncounted += topics;
    }

    #[cold]
    fn count_cache<P>(&mut self, effects: &Effects<'_, P>) {
        let (tally, now) = (effects.tally, self.matcher.cache_stats());
        tally.cache_hits.add((now.hits - self.counted.hits) as usize);
        tally.cache_misses.add((now.misses - self.counted.misses) as usize);
        tally.cache_bypassed.add((now.bypassed - self.counted.bypassed) as usize);
        (self.counted, self.uncounted) = (now, 0);
    }
}

#[inline]
fn finder(matcher: &mut RouteMatcher) -> impl FnMut(&TopicName, &mut Routes) -> bool {
    |topic, routes| matcher.find(topic, routes)
}

impl<P> Drop for Publisher<P> {
    fn drop(&mut self) {
        self.scratch.count_cache(&Operation::new(&self.core));
    }
}

impl<P> fmt::Debug for Publisher<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Publisher")
            .field("matcher", &self.scratch.matcher)
            .finish_non_exhaustive()
    }
}
