//! The way of a message: admit, store, match, select, and push to inboxes or name the recipients.

mod fan_out;
mod publisher;
mod recipients;
mod select;

use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use topicroute_topic::TopicName;

use self::fan_out::Outgoing;
pub use self::publisher::Publisher;
pub use self::recipients::Recipient;
use self::select::Selection;
use crate::counters::Tally;
use crate::effects::Effects;
use crate::envelope::{Envelope, size_of_message};
use crate::route::Route;
use crate::router::Core;
use crate::{Backpressure, Message, Payload, PublishError, metrics};

/// The matches of one message, or of each in a group, one after another.
pub(crate) type Routes = SmallVec<[Route; 32]>;

/// The most messages of a batch that are matched together, or pushed together.
const GROUP: usize = 16;

/// What became of one message.
#[derive(Debug)]
#[non_exhaustive]
pub struct Published {
    /// Plain subscriptions and groups that matched, less those that No Local or the
    /// [audience](Message::audience) left out. With none, a PUBACK may say 0x10.
    pub matches: usize,
    /// Copies that an inbox took, or recipients that were named.
    pub reached: usize,
    /// Copies of this message that were dropped. [`RouterStats`](crate::RouterStats) has the
    /// reasons, and counts the older copies that made way.
    pub dropped: usize,
    /// How many of those were for a group whose last member left during the publish. A cluster can
    /// try another node.
    #[doc(hidden)]
    pub ended_groups: usize,
    /// What to wait for before publishing again, if a subscriber has asked for that.
    pub backpressure: Option<Backpressure>,
}

impl Published {
    fn new(matches: usize) -> Self {
        Self { matches, reached: 0, dropped: 0, ended_groups: 0, backpressure: None }
    }

    fn copies(&self) -> usize {
        self.reached + self.dropped
    }

    #[inline]
    fn count(&mut self, is_reached: bool) {
        *if is_reached { &mut self.reached } else { &mut self.dropped } += 1;
    }
}

/// The timing of a publish that goes into the histograms.
#[derive(Clone, Copy)]
struct Sample {
    started: Instant,
    match_duration: Duration,
}

impl<P: Payload> Core<P> {
    /// Publishes one message, whose routes `find` appends.
    #[inline]
    pub(crate) fn publish(
        &self,
        message: Message<'_, P>,
        routes: &mut Routes,
        mut find: impl FnMut(&TopicName, &mut Routes),
    ) -> Result<Published, PublishError> {
        let tally = self.counters.local();
        self.admit(&message, tally)?;
        if message.header.is_stored() {
            return self.publish_retained(message, routes, &mut find);
        }
        let sample = self.time_match(tally, 1, || find(message.header.topic, routes));
        let selection = self.select(&message.header, routes);
        Ok(self.publish_selected(message, selection, sample, tally))
    }

    #[inline]
    fn admit(&self, message: &Message<'_, P>, tally: &Tally) -> Result<(), PublishError> {
        self.policy.admit_message(message).map_err(|error| tally.refuse(error))
    }

    /// Runs the match of this thread's next few publishes, and times it only if one is sampled.
    #[inline]
    fn time_match(&self, tally: &Tally, publishes: usize, find: impl FnOnce()) -> Option<Sample> {
        let is_sampled = (tally.publishes.get()..).take(publishes).any(|n| self.sampling.takes(n));
        let started = is_sampled.then(|| self.time.now());
        find();
        started.map(|started| {
            let elapsed = self.time.now().saturating_duration_since(started);
            Sample { started, match_duration: elapsed / publishes as u32 }
        })
    }

    /// Counts a publish, and readies its message for inboxes if it is going to any.
    #[inline]
    fn send_off(
        &self,
        Message { header, payload }: Message<'_, P>,
        selection: Selection<'_>,
        sample: Option<Sample>,
        tally: &Tally,
    ) -> Option<Outgoing<P>> {
        let size = size_of_message(&header, &payload);
        selection.count(header.topic, size, tally);
        if let Some(route) = selection.plain.first() {
            self.sessions.slot(route.session().slot).prefetch();
        }
        (selection.len() > 0).then(|| {
            let mut envelope = Envelope::new(&header, payload, size, &self.time);
            envelope.sampled_at = sample.map(|sample| sample.started);
            Outgoing::new(Arc::new(envelope), selection)
        })
    }

    fn publish_selected(
        &self,
        message: Message<'_, P>,
        selection: Selection<'_>,
        sample: Option<Sample>,
        tally: &Tally,
    ) -> Published {
        let (sender, mut published) = (message.header.sender, Published::new(0));
        if let Some(mut message) = self.send_off(message, selection, sample, tally) {
            self.fan_out(slice::from_mut(&mut message), sender, selection, &mut Effects::new(self));
            published = message.published;
        }
        record(sample, &published);
        published
    }

    /// Publishes messages that have one selection, and gives each one's result.
    fn publish_run<'a>(
        &self,
        messages: impl Iterator<Item = Message<'a, P>>,
        selection: Selection<'_>,
        sample: Option<Sample>,
        mut outcome: impl FnMut(Result<Published, PublishError>),
    ) {
        let (mut effects, mut sender) = (Effects::new(self), None);
        let (tally, mut run) = (effects.tally, SmallVec::<[_; GROUP]>::new());
        let admissions = SmallVec::<[_; GROUP]>::from_iter(messages.map(|message| {
            self.admit(&message, tally)?;
            sender = message.header.sender;
            let sample = self.if_sampled(sample, tally);
            run.extend(self.send_off(message, selection, sample, tally));
            Ok(sample)
        }));
        if !run.is_empty() {
            self.fan_out(&mut run, sender, selection, &mut effects);
        }
        drop(effects);
        let mut results = run.into_iter().map(|message| message.published);
        for admission in admissions {
            outcome(admission.map(|sample| {
                let published = results.next().unwrap_or(Published::new(0));
                record(sample, &published);
                published
            }));
        }
    }

    /// The timing of a batch's match, if this thread's next publish is one of those sampled.
    #[inline]
    fn if_sampled(&self, sample: Option<Sample>, tally: &Tally) -> Option<Sample> {
        sample.filter(|_| self.sampling.takes(tally.publishes.get()))
    }

    /// Matches only once the message is stored, so that a new subscription gets one or the other.
    #[inline(never)]
    fn publish_retained(
        &self,
        Message { header, payload }: Message<'_, P>,
        routes: &mut Routes,
        find: &mut dyn FnMut(&TopicName, &mut Routes),
    ) -> Result<Published, PublishError> {
        let (size, mut effects) = (size_of_message(&header, &payload), Effects::new(self));
        let (tally, mut published, mut sample) = (effects.tally, Published::new(0), None);
        let mut envelope = Envelope::new(&header, payload, size, &self.time);
        envelope.sampled_at = self.sampling.takes(tally.publishes.get()).then(|| self.time.now());
        let mut route = |envelope: &Arc<Envelope<P>>| {
            sample = self.time_match(tally, 1, || find(header.topic, routes));
            let selection = self.select(&header, routes);
            selection.count(header.topic, size, tally);
            let mut message = Outgoing::new(Arc::clone(envelope), selection);
            self.fan_out(slice::from_mut(&mut message), header.sender, selection, &mut effects);
            published = message.published;
        };
        self.retain(envelope, header.sender, Some(&mut route))
            .map_err(|error| tally.refuse(error))?;
        record(sample, &published);
        Ok(published)
    }
}

/// Puts a sampled publish into the histograms.
#[inline]
fn record(sample: Option<Sample>, published: &Published) {
    if let Some(sample) = sample {
        metrics::record_publish(sample.match_duration, published.copies());
    }
}
