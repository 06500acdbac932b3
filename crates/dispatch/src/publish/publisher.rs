//! A worker's handle for publishing, one message at a time or in batches.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;
use topicroute_topic::TopicName;
use topicroute_trie::{CacheStats, Matcher};

use super::{GROUP, Published, Recipient, Routes, Sample};
use crate::route::Route;
use crate::router::Core;
use crate::{Backpressure, Message, Payload, PublishError};

/// A publisher frees room for more matches than this once it has used it.
const KEPT_ROUTES: usize = 1 << 16;

/// A publisher adds its cache's counts to the router's after this many topics.
const COUNT_CACHE_EVERY: usize = 64;

type Topics<'a> = SmallVec<[&'a TopicName; GROUP]>;

/// One worker's way to publish, faster than [`Router::publish`](crate::Router::publish) because it
/// keeps scratch space and a 1 MiB cache of recent topics. Keep one for each thread, not for each
/// connection.
pub struct Publisher<P = Bytes> {
    core: Arc<Core<P>>,
    matcher: Matcher<Route>,
    routes: Routes,
    counted: CacheStats,
    uncounted: usize,
}

impl<P: Payload> Publisher<P> {
    pub(crate) fn new(core: Arc<Core<P>>) -> Self {
        let (matcher, counted) = (core.trie.matcher(), CacheStats::default());
        Self { core, matcher, routes: Routes::new(), counted, uncounted: 0 }
    }

    /// As [`Router::publish`](crate::Router::publish).
    pub fn publish(&mut self, message: Message<'_, P>) -> Result<Published, PublishError> {
        self.prepare(1);
        self.core.publish(message, &mut self.routes, |topic, routes| {
            self.matcher.for_each_match(topic, |route| routes.push(route));
        })
    }

    /// As [`Router::route`](crate::Router::route).
    pub fn route(
        &mut self,
        message: Message<'_, P>,
        visit: impl FnMut(Recipient<'_>, &P),
    ) -> Result<Published, PublishError> {
        self.prepare(1);
        let find = |topic: &TopicName, routes: &mut Routes| {
            self.matcher.for_each_match(topic, |route| routes.push(route));
        };
        self.core.name_recipients(message, &mut self.routes, find, visit)
    }

    /// Publishes all of `messages` in order, and gives `outcome` the index and the result of each.
    ///
    /// This is faster than one at a time: the matches of different topics overlap, and one sender's
    /// run of messages on one topic enters each inbox together. The run's plain copies then go
    /// ahead of its groups', and any backpressure comes with the result of its last message.
    ///
    /// Messages are read and routed up to 16 ahead, so the iterator should not block, and each
    /// publish counts as starting with this call: it may not see a change that `outcome` makes.
    pub fn publish_batch<'a>(
        &mut self,
        messages: impl IntoIterator<Item = Message<'a, P>>,
        mut outcome: impl FnMut(usize, Result<Published, PublishError>),
    ) {
        let (mut messages, mut indexes) = (messages.into_iter().fuse(), 0..);
        let mut outcome = |result| outcome(indexes.next().unwrap_or(usize::MAX), result);
        loop {
            let group: SmallVec<[_; GROUP]> = messages.by_ref().take(GROUP).collect();
            if group.is_empty() {
                return;
            }
            let runs = group.chunk_by(|one, next| one.header.is_routed_like(&next.header));
            let runs =
                SmallVec::<[_; GROUP]>::from_iter(runs.map(|run| (run[0].header, run.len())));
            let topics = Topics::from_iter(runs.iter().map(|(header, _)| header.topic));
            let (matches, sample) = self.match_together(&topics, group.len());
            let mut group = group.into_iter();
            for ((header, length), routes) in runs.into_iter().zip(matches) {
                let run = group.by_ref().take(length);
                if length > 1 {
                    let selection = self.core.select(&header, &mut self.routes[routes]);
                    self.core.publish_run(run, selection, sample, &mut outcome);
                } else {
                    run.for_each(|message| {
                        outcome(self.publish_matched(message, routes.clone(), sample))
                    });
                }
            }
        }
    }

    /// Publishes from the front of `messages`, overlapping their matches, and stops after one that
    /// meets backpressure. That is returned, and the rest stay where they are.
    #[must_use = "messages are left until this has been waited for"]
    pub fn publish_until_backpressure(
        &mut self,
        messages: &mut VecDeque<Message<'_, P>>,
        mut outcome: impl FnMut(usize, Result<Published, PublishError>),
    ) -> Option<Backpressure> {
        let count = messages.len();
        while !messages.is_empty() {
            let topics =
                Topics::from_iter(messages.iter().take(GROUP).map(|next| next.header.topic));
            let (matches, sample) = self.match_together(&topics, topics.len());
            for routes in matches {
                let index = count - messages.len();
                let mut result = self.publish_matched(messages.pop_front()?, routes, sample);
                let backpressure = result.as_mut().ok().and_then(|done| done.backpressure.take());
                outcome(index, result);
                if backpressure.is_some() {
                    return backpressure;
                }
            }
        }
        None
    }

    /// Matches the topics of this many publishes, and says where each one's routes are.
    fn match_together(
        &mut self,
        topics: &[&TopicName],
        publishes: usize,
    ) -> (impl Iterator<Item = Range<usize>> + use<P>, Option<Sample>) {
        self.prepare(topics.len());
        let (mut counts, mut end) = ([0; GROUP], 0);
        let sample = self.core.time_match(self.core.counters.local(), publishes, || {
            self.matcher.for_each_match_in_batch(topics, |index, route| {
                self.routes.push(route);
                counts[index] += 1;
            });
        });
        let sessions = self.routes.iter().take(2 * GROUP).filter(|route| !route.is_group());
        sessions.for_each(|route| self.core.sessions.slot(route.session().slot).prefetch());
        let matches = counts.into_iter().take(topics.len()).map(move |count| {
            end += count;
            end - count..end
        });
        (matches, sample)
    }

    fn publish_matched(
        &mut self,
        message: Message<'_, P>,
        routes: Range<usize>,
        sample: Option<Sample>,
    ) -> Result<Published, PublishError> {
        let (core, tally) = (&*self.core, self.core.counters.local());
        if message.header.is_stored() {
            // Its match came too early: a retained message is stored first.
            return core.publish(message, &mut Routes::new(), |topic, routes| {
                self.matcher.for_each_match(topic, |route| routes.push(route));
            });
        }
        core.admit(&message, tally)?;
        let selection = core.select(&message.header, &mut self.routes[routes]);
        Ok(core.publish_selected(message, selection, core.if_sampled(sample, tally), tally))
    }

    /// Gets ready to match this many topics.
    #[inline]
    fn prepare(&mut self, topics: usize) {
        let was_needed = self.routes.len() > KEPT_ROUTES;
        self.routes.clear();
        if self.routes.capacity() > KEPT_ROUTES && !was_needed {
            self.routes.shrink_to_fit();
        }
        if self.uncounted >= COUNT_CACHE_EVERY {
            self.count_cache();
        }
        self.uncounted += topics;
    }
}

impl<P> Publisher<P> {
    #[cold]
    fn count_cache(&mut self) {
        let (tally, now) = (self.core.counters.local(), self.matcher.cache_stats());
        tally.cache_hits.add((now.hits - self.counted.hits) as usize);
        tally.cache_misses.add((now.misses - self.counted.misses) as usize);
        tally.cache_bypassed.add((now.bypassed - self.counted.bypassed) as usize);
        (self.counted, self.uncounted) = (now, 0);
    }
}

impl<P> Drop for Publisher<P> {
    fn drop(&mut self) {
        self.count_cache();
    }
}

impl<P> fmt::Debug for Publisher<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Publisher").field("matcher", &self.matcher).finish_non_exhaustive()
    }
}
