//! The way in: from the client's channels to this node's router.
//!
//! Subscriptions that overlap each get a copy, on channels with no common order. But the channels
//! are all emptied in one step, so sorting by stamp restores each node's order, and puts the copies
//! of one message side by side. Subscriptions can then overlap and change freely.

use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use tokio::sync::watch;
use topicroute::{Audience, OverBudget, PublishError, Publisher};

use super::channels::{Arrival, Channels, Source};
use crate::cluster::Node;
use crate::frame::{self, Head};
use crate::retained::Refusal;
use crate::{Loss, Portable, Surplus};

/// The most nodes whose last stamp is remembered. Then all are forgotten.
const MOST_NODES: usize = 1 << 16;

/// The most nodes that pass on one copy for a group.
const MOST_HOPS: u8 = 8;

/// A message that seems to have been on its way for up to this long keeps all of its lifetime, since
/// clocks differ. One that the client kept through an outage does not.
const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// Room for more messages than this is freed once it has been used.
const KEPT_MESSAGES: usize = 1 << 16;

/// The longest that one batch of arrivals waits for room in the memory budget. Any longer, and the
/// server could take this node for dead.
const BUDGET_PATIENCE: Duration = Duration::from_secs(2);

/// Why a copy was not routed.
enum Unused {
    Surplus(Surplus),
    Lost(Loss),
}

/// How much longer a batch may wait for the memory budget.
struct Patience(Duration);

impl Patience {
    /// Says whether to try again. It blocks the thread, so that the client stops reading and the
    /// server holds the senders back: awaiting would only move the backlog into the channels.
    fn wait(&mut self, cause: &OverBudget) -> bool {
        let began = Instant::now();
        let has_room = !self.0.is_zero() && cause.backpressure().blocking_wait(self.0);
        self.0 = self.0.saturating_sub(began.elapsed());
        has_room
    }
}

struct Receiver<P> {
    node: Arc<Node<P>>,
    publisher: Publisher<P>,
    last_stamps: AHashMap<u64, u64>,
    scratch: Vec<u8>,
}

/// Tells `pongs` of each round trip once all that came before its end has been routed.
pub(super) async fn run<P: Portable>(
    node: Arc<Node<P>>,
    channels: Rc<Channels>,
    pongs: watch::Sender<u64>,
) {
    let (publisher, mut arrivals) = (node.router.publisher(), Vec::new());
    let mut receiver =
        Receiver { node, publisher, last_stamps: AHashMap::new(), scratch: Vec::new() };
    loop {
        let (sources, pong) = channels.take_all(&mut arrivals).await;
        if sources > 1 {
            arrivals.sort_by_cached_key(|arrival| frame::stamp(&arrival.body));
        }
        let (received, mut surpluses) = (arrivals.len() as u64, [0; Surplus::LABELS.len()]);
        let mut patience = Patience(BUDGET_PATIENCE);
        for arrival in arrivals.drain(..) {
            match receiver.route(&arrival, &mut patience) {
                Ok(()) => {}
                Err(Unused::Surplus(reason)) => surpluses[reason as usize] += 1,
                Err(Unused::Lost(reason)) => receiver.node.count_loss(reason, 1),
            }
        }
        arrivals.shrink_to(KEPT_MESSAGES);
        let mut stats = receiver.node.stats.lock();
        stats.received += received;
        stats.surpluses.iter_mut().zip(surpluses).for_each(|(total, more)| *total += more);
        pong.map(|number| pongs.send(number));
    }
}

impl<P: Portable> Receiver<P> {
    fn route(
        &mut self,
        Arrival { subject, body, source }: &Arrival,
        patience: &mut Patience,
    ) -> Result<(), Unused> {
        const MALFORMED: Unused = Unused::Lost(Loss::Malformed);
        const UNMATCHED: Unused = Unused::Surplus(Surplus::Unmatched);
        let (head, bytes) = Head::parse(body).ok_or(MALFORMED)?;
        let head = head.aged(frame::now, CLOCK_SLACK);
        match source {
            Source::Group(group) if !head.is_for(&group.0) => return Err(UNMATCHED),
            Source::Group(_) => {}
            _ => self.admit_once(&head)?,
        }
        let Self { node, publisher, scratch, .. } = self;
        let topic = node.subjects.name(subject, scratch).ok_or(MALFORMED)?;
        let payload = || P::decode(bytes).ok_or(MALFORMED);
        let message = || Ok(head.message(topic, payload()?));
        let mut is_matched = |audience| loop {
            match publisher.publish(
                message()?.audience(audience).retain(head.retain && audience != Audience::Plain),
            ) {
                Err(PublishError::OverBudget(cause)) if patience.wait(&cause) => {}
                Err(PublishError::OverBudget(_)) => return Err(Unused::Lost(Loss::OverBudget)),
                outcome => return Ok(outcome.is_ok_and(|done| done.matches > 0)),
            }
        };
        if let Source::Group(group) = source {
            if !is_matched(Audience::Group(&group.1))? {
                if head.hops >= MOST_HOPS {
                    return Err(Unused::Lost(Loss::NoMember));
                }
                node.pass_on(group.0, topic, Head { hops: head.hops + 1, ..head }, &payload()?);
            }
            Ok(())
        } else if head.version.is_some() {
            loop {
                match node.retain_live(&head, message()?) {
                    Ok(()) => return Ok(()),
                    Err(Refusal::OverBudget(cause)) if patience.wait(&cause) => {}
                    Err(Refusal::OverBudget(_)) => {
                        node.retain_unrouted(&head, &message()?.parts());
                        return Err(Unused::Lost(Loss::OverBudget));
                    }
                    Err(Refusal::Lost(reason)) => return Err(Unused::Lost(reason)),
                }
            }
        } else {
            is_matched(Audience::Plain)?.then_some(()).ok_or(UNMATCHED)
        }
    }

    /// Lets the first copy of another node's message through to plain subscribers.
    fn admit_once(&mut self, head: &Head<'_>) -> Result<(), Unused> {
        if head.node == self.node.id {
            return Err(Unused::Surplus(Surplus::Echo));
        }
        if self.last_stamps.len() >= MOST_NODES {
            self.last_stamps.clear();
        }
        let last = self.last_stamps.entry(head.node).or_default();
        match head.stamp.cmp(last) {
            Ordering::Less => Err(Unused::Lost(Loss::OutOfOrder)),
            Ordering::Equal => Err(Unused::Surplus(Surplus::Duplicate)),
            Ordering::Greater => {
                *last = head.stamp;
                Ok(())
            }
        }
    }
}
