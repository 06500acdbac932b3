//! What all connections share.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use topicroute::{Clock, Message, Overflow, Publisher, Router, SessionOptions, TopicFilterBuf};
use topicroute_cluster::{Cluster, ClusterPublisher};

use crate::args::Args;
use crate::clients::Clients;
use crate::content::Content;

/// Each group is a NATS subscription, which cannot be widened.
const GROUPS_IN_A_CLUSTER: usize = 100_000;

pub(crate) struct Broker {
    pub(crate) args: Args,
    pub(crate) router: Router<Content>,
    /// With `--nats`.
    pub(crate) cluster: Option<Cluster<Content>>,
    pub(crate) clients: Mutex<Clients>,
    /// Connections whose CONNECT has been accepted.
    pub(crate) connected: AtomicUsize,
    pub(crate) started: Instant,
    publishers: ThreadLocal<RefCell<Publisher<Content>>>,
    forwarders: ThreadLocal<RefCell<ClusterPublisher<Content>>>,
}

impl Broker {
    pub(crate) fn new(args: Args, clock: impl Clock) -> Self {
        let started = clock.now();
        let mut router = Router::builder().max_sessions(args.max_sessions).clock(clock);
        if args.nats.nats.is_some() {
            router = router.max_groups(GROUPS_IN_A_CLUSTER);
        }
        if !args.deny_subscribe.is_empty() {
            let denied: Arc<[TopicFilterBuf]> = args.deny_subscribe.clone().into();
            let hidden = Arc::clone(&denied);
            router = router
                .authorize_subscribe(move |asked| {
                    !denied.iter().any(|rule| rule.covers(asked.filter.filter()))
                })
                .authorize_delivery(move |copy| {
                    !hidden.iter().any(|rule| rule.matches(copy.topic))
                });
        }
        Self {
            args,
            router: router.build(),
            cluster: None,
            clients: Mutex::default(),
            connected: AtomicUsize::new(0),
            started,
            publishers: ThreadLocal::new(),
            forwarders: ThreadLocal::new(),
        }
    }

    /// A full inbox gives up QoS 0 first. Backpressure would let one client that never reads stall
    /// everyone who publishes to it.
    pub(crate) fn session_options(&self) -> SessionOptions {
        SessionOptions::new()
            .max_inbox_messages(self.args.max_queued)
            .overflow(Overflow::DropOldest)
            .hold_until_settled(true)
            .max_subscriptions(1 << 16)
            .max_filter_bytes(8 << 20)
    }

    /// This thread's.
    pub(crate) fn publisher(&self) -> RefMut<'_, Publisher<Content>> {
        self.publishers.get_or(|| self.router.publisher().into()).borrow_mut()
    }

    /// This thread's, in a cluster.
    pub(crate) fn forwarder(&self) -> Option<RefMut<'_, ClusterPublisher<Content>>> {
        let cluster = self.cluster.as_ref()?;
        Some(self.forwarders.get_or(|| cluster.publisher().into()).borrow_mut())
    }

    /// A refusal is counted, and there is nobody left to tell.
    pub(crate) fn publish_will(&self, will: Message<'_, Content>) {
        match &self.cluster {
            Some(cluster) => _ = cluster.publish(will),
            None => _ = self.router.publish(will),
        }
    }

    /// Runs the sessions' timers.
    pub(crate) fn tick(&self, now: Instant) {
        self.clients.lock().tick(self, now);
    }
}
