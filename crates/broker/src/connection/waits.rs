//! What a publisher waits for, and the replies that are held back meanwhile, in order.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::pin::Pin;
use std::task::{Context, Poll};

use topicroute::{Backpressure, Confirmation, QoS};
use topicroute_cluster::LinkBackpressure;
use topicroute_wire::Fault;
use topicroute_wire::v5::PublishAckReason as Verdict;

/// The most held replies. Beyond it, replies that wait for subscribers go out, and a client
/// whose replies wait for NATS is parked.
const MOST_HELD: usize = (1 << 20) / REPLY_BYTES;
const REPLY_BYTES: usize = size_of::<(Confirmation, Reply)>();

#[derive(Default)]
pub(super) struct Waits {
    /// Subscribers that are behind. Their message has been routed, and its reply is held.
    subscribers: Option<Backpressure>,
    /// Room in the memory budget, for a message that was refused and is parked.
    budget: Option<Backpressure>,
    link: Option<LinkBackpressure>,
    held: VecDeque<(Option<Confirmation>, Reply)>,
    /// How many of the held replies are older than the wait for subscribers.
    unpressed: usize,
    /// It is to close once the held replies have gone, so no further publish is handled.
    is_closing: bool,
}

pub(super) enum Reply {
    Published(QoS, NonZeroU16, Verdict),
    /// MQTT 3.1.1 has no other way to refuse a message.
    Close(Box<Fault>),
}

impl Waits {
    /// Whether subscribers have asked it to wait.
    pub(super) fn is_pressed(&self) -> bool {
        self.subscribers.is_some()
    }

    /// Whether it cannot publish, even if it has reason to pass over its subscribers' request.
    pub(super) fn is_blocked(&self) -> bool {
        self.budget.is_some()
            || self.link.is_some()
            || self.is_closing
            || self.held.len() >= MOST_HELD
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty() && !self.is_pressed() && !self.is_blocked()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.held.len() * REPLY_BYTES
    }

    pub(super) fn wait_for_subscribers(&mut self, backpressure: Backpressure) {
        if self.subscribers.replace(backpressure).is_none() {
            self.unpressed = self.held.len();
        }
    }

    pub(super) fn stop_waiting_for_subscribers(&mut self) {
        self.subscribers = None;
    }

    pub(super) fn wait_for_budget(&mut self, backpressure: Backpressure) {
        self.budget = Some(backpressure);
    }

    pub(super) fn wait_for_link(&mut self, backpressure: LinkBackpressure) {
        self.link = Some(backpressure);
    }

    /// Has `reply` wait for `confirmation`, and for the replies that are held already.
    pub(super) fn hold(&mut self, confirmation: Option<Confirmation>, reply: Reply) {
        self.held.push_back((confirmation, reply));
    }

    /// Closing at once would have the client send again what has been routed.
    pub(super) fn close_after_replies(&mut self, fault: Fault) {
        self.hold(None, Reply::Close(fault.into()));
        self.is_closing = true;
    }

    /// Ends the waits that are over. `context` is woken for the others.
    pub(super) fn poll(&mut self, context: &mut Context<'_>) {
        self.subscribers.take_if(|wait| Pin::new(wait).poll(context).is_ready());
        self.budget.take_if(|wait| Pin::new(wait).poll(context).is_ready());
        self.link.take_if(|wait| Pin::new(wait).poll(context).is_ready());
    }

    /// The next reply that may go, and whether NATS has confirmed it if it had to.
    pub(super) fn next_reply(&mut self, context: &mut Context<'_>) -> Option<(Reply, bool)> {
        if self.is_pressed() && self.unpressed == 0 && self.held.len() < MOST_HELD {
            return None;
        }
        let confirmation = self.held.front_mut()?.0.as_mut();
        let is_confirmed = match confirmation.map(|it| Pin::new(it).poll(context)) {
            Some(Poll::Pending) => return None,
            Some(Poll::Ready(outcome)) => outcome.is_ok(),
            None => true,
        };
        let (_, reply) = self.held.pop_front()?;
        self.unpressed = self.unpressed.saturating_sub(1);
        Some((reply, is_confirmed))
    }
}
