//! What waits for each other node. One that is slow or dead holds up only the publishers of its own
//! messages, and of those only the ones at QoS 1 and 2 that its stream cannot take.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use event_listener::Event;
use tokio::sync::Notify;
use topicroute::{Confirmation, Promise};

use super::lane::{LaneQueue, promise};
use super::view::NodeKey;
use crate::types::backpressure::LinkBackpressure;
use crate::wire::batch::Lane;

/// Publishers are asked to wait beyond this much in each lane, or a quarter of its limit if that is less.
const BEHIND: [usize; 2] = [1 << 20, 4 << 20];

/// The most QoS 0 that waits for one node.
const CORE_LIMIT: usize = 8 << 20;

/// A node that says nothing for this long about what it has been sent slows no publisher.
const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Outbox {
    pub(crate) routes: AHashMap<NodeKey, Route>,
    /// Messages for the streams whose destinations cannot be chosen until the lease is fresh.
    pub(crate) undecided: VecDeque<Undecided>,
    pub(crate) undecided_bytes: usize,
    pub(crate) stamp: u64,
    pub(crate) limits: Limits,
    /// For those who wait for any of it.
    pub(crate) relief: Event,
    pub(crate) is_closed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// For each node.
    pub(crate) buffer: usize,
    /// What a node's stream may hold of this node's messages before their publishers wait.
    pub(crate) unrouted: usize,
}

pub(crate) struct Route {
    pub(crate) name: String,
    pub(crate) lanes: [LaneQueue; 2],
    pub(crate) has_work: [Arc<Notify>; 2],
    relief: [Event; 2],
    /// When its node last spoke of its progress, or had nothing to speak of.
    pub(crate) heard: Instant,
    pub(crate) is_stuck: bool,
    /// Whether it has spoken since it was last stuck, and since this node last connected.
    pub(crate) is_listening: bool,
}

pub(crate) struct Undecided {
    /// Its frame names the groups that have been served here, or with `is_only`, those to serve.
    pub(crate) body: Vec<u8>,
    pub(crate) published: Instant,
    /// The number of its record in the journal, if it has one.
    pub(crate) record: Option<u64>,
    pub(crate) stored: Promise,
}

impl Limits {
    pub(crate) fn of(self, lane: Lane) -> usize {
        if lane == Lane::Core { self.buffer.min(CORE_LIMIT) } else { self.buffer }
    }

    fn behind(self, lane: Lane) -> usize {
        BEHIND[lane as usize].min(self.of(lane) / 4)
    }
}

impl Route {
    pub(crate) fn new(name: &str) -> Self {
        let (lanes, has_work, relief) = Default::default();
        Self {
            name: name.to_owned(),
            lanes,
            has_work,
            relief,
            heard: Instant::now(),
            is_stuck: false,
            is_listening: false,
        }
    }

    #[inline]
    pub(crate) fn is_full(&self, lane: Lane, limits: Limits) -> bool {
        self.lanes[lane as usize].buffered_bytes >= limits.of(lane)
    }

    #[inline]
    fn is_behind(&self, lane: Lane, limits: Limits) -> bool {
        let queue = &self.lanes[lane as usize];
        let is_buffering = queue.buffered_bytes > limits.behind(lane);
        match lane {
            Lane::Core => is_buffering && !self.is_stuck,
            Lane::Stream => {
                is_buffering || queue.unrouted_bytes > limits.unrouted && !self.is_stuck
            }
        }
    }

    #[inline]
    pub(crate) fn backpressure(&self, lane: Lane, limits: Limits) -> Option<LinkBackpressure> {
        self.is_behind(lane, limits).then(|| LinkBackpressure(self.relief[lane as usize].listen()))
    }

    /// Whether its node has something to say.
    pub(crate) fn is_owed(&self) -> bool {
        self.lanes.iter().any(LaneQueue::is_unrouted)
            || self.lanes[Lane::Core as usize].is_waiting()
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.relief.iter().for_each(|relief| _ = relief.notify(usize::MAX));
    }
}

impl Outbox {
    pub(crate) fn new(buffer: usize) -> Self {
        let (routes, undecided, relief) = Default::default();
        let limits = Limits { buffer, unrouted: usize::MAX };
        Self { routes, undecided, undecided_bytes: 0, stamp: 0, limits, relief, is_closed: false }
    }

    #[inline]
    pub(crate) fn next_stamp(&mut self) -> u64 {
        self.stamp += 1;
        self.stamp
    }

    /// Changes one route, and lets its publishers go on if they now may.
    pub(crate) fn change<T>(
        &mut self,
        node: NodeKey,
        change: impl FnOnce(&mut Route) -> T,
    ) -> Option<T> {
        let route = self.routes.get_mut(&node)?;
        let result = change(route);
        for lane in Lane::BOTH.into_iter().filter(|&lane| !route.is_behind(lane, self.limits)) {
            route.relief[lane as usize].notify(usize::MAX);
        }
        self.relief.notify(usize::MAX);
        Some(result)
    }

    /// Gives the nodes that have been sent something, and say nothing of it.
    pub(crate) fn find_stuck(&mut self, is_connected: bool) -> Vec<NodeKey> {
        let mut stuck = Vec::from_iter(self.routes.keys().copied());
        stuck.retain(|&node| {
            self.change(node, |route| {
                if !route.is_owed() {
                    route.heard = Instant::now();
                }
                route.is_stuck = !is_connected || route.heard.elapsed() > PATIENCE;
                route.is_stuck && route.is_owed()
            }) == Some(true)
        });
        stuck
    }

    pub(crate) fn undecided_backpressure(&self) -> Option<LinkBackpressure> {
        let is_behind = self.undecided_bytes > self.limits.behind(Lane::Stream);
        is_behind.then(|| LinkBackpressure(self.relief.listen()))
    }

    /// For a publisher at QoS 1 or 2 that does not know where its message would go.
    pub(crate) fn backpressure(&self) -> Option<LinkBackpressure> {
        let is_behind =
            self.routes.values().any(|route| route.is_behind(Lane::Stream, self.limits));
        is_behind.then(|| LinkBackpressure(self.relief.listen())).or(self.undecided_backpressure())
    }

    /// Ends once all so far in this lane has been stored, or for the core lane, routed.
    pub(crate) fn when_sent(&mut self, lane: Lane) -> Confirmation {
        let queues = self.routes.values_mut().map(|route| &mut route.lanes[lane as usize]);
        let sent = queues.map(if lane == Lane::Core {
            LaneQueue::when_routed
        } else {
            LaneQueue::when_stored
        });
        let sent = sent.fold(Confirmation::READY, Confirmation::after);
        match self.undecided.back().filter(|_| lane == Lane::Stream) {
            Some(last) => sent.after(last.stored.confirmation()),
            None => sent,
        }
    }

    pub(crate) fn when_routed(&mut self) -> Confirmation {
        let responsive = self.routes.values_mut().filter(|route| !route.is_stuck);
        let queues = responsive.flat_map(|route| &mut route.lanes);
        queues.map(LaneQueue::when_routed).fold(Confirmation::READY, Confirmation::after)
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        let queues = self.routes.values().flat_map(|route| &route.lanes);
        self.undecided_bytes + queues.map(|queue| queue.buffered_bytes).sum::<usize>()
    }

    /// One that fails at once.
    pub(crate) fn refusal() -> Confirmation {
        promise().confirmation()
    }
}
