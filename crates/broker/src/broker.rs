//! What all connections share.

use std::cell::{RefCell, RefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use topicroute::{Clock, Message, PublishError, Publisher, Router, SessionOptions};
use topicroute_cli::text::counted;
use topicroute_cluster::{Cluster, ClusterPublisher, ForwardError};
use topicroute_store::Store;

use crate::access::Access;
use crate::args::{Args, SlowSubscribers};
use crate::buffers::Buffers;
use crate::clients::Clients;
use crate::content::Content;
use crate::log::{About, Event, Log};
use crate::metrics::{self, Dropped};
use crate::policy;
use crate::records::Owner;
use crate::topics::TopicRules;
use crate::wills::{Attempt, Step, Will, Wills};
use crate::workers::Workers;

/// Every node knows each group, and they cannot be widened.
const GROUPS_IN_A_CLUSTER: usize = 100_000;

/// Timers that have not run for this long have stopped.
const LONGEST_TICK: Duration = Duration::from_secs(30);

pub(crate) struct Broker {
    pub(crate) args: Args,
    pub(crate) access: Access,
    pub(crate) router: Router<Content>,
    /// With `--nats`.
    pub(crate) cluster: Arc<OnceLock<Cluster<Content>>>,
    /// With `--data-dir`.
    pub(crate) store: Option<Store>,
    has_store_failed: AtomicBool,
    /// The number of the latest owner of records there.
    pub(crate) owners: AtomicU64,
    pub(crate) workers: Workers,
    pub(crate) clients: Arc<Clients>,
    pub(crate) wills: Wills,
    pub(crate) buffers: Buffers,
    pub(crate) topics: TopicRules,
    pub(crate) log: Arc<Log>,
    /// Connections so far, which gives each its number.
    pub(crate) accepted: AtomicUsize,
    /// Open connections whose CONNECT has been accepted.
    pub(crate) connected: AtomicUsize,
    pub(crate) started: Instant,
    last_tick: Mutex<Instant>,
    pub(crate) is_stopping: AtomicBool,
    publishers: ThreadLocal<RefCell<Publisher<Content>>>,
    forwarders: ThreadLocal<RefCell<ClusterPublisher<Content>>>,
}

impl Broker {
    pub(crate) fn new(args: Args, access: Access, clock: impl Clock, log: Arc<Log>) -> Self {
        let (started, clients) = (clock.now(), Arc::new(Clients::new()));
        let (expiring, warnings) = (Arc::downgrade(&clients), Arc::clone(&log));
        let (addresses, cluster) =
            (Arc::downgrade(&clients), Arc::<OnceLock<Cluster<_>>>::default());
        let joined = Arc::downgrade(&cluster);
        let mut router = Router::builder()
            .max_sessions(args.max_sessions)
            .clock(clock)
            .on_missed(move |who, copies| {
                let client_id = who.client_id();
                let address = addresses.upgrade().and_then(|clients| clients.address(client_id));
                let about = About { client_id: Some(client_id), address, ..About::default() };
                warnings.event(Event::Missed, about, copies);
            })
            .on_session_expired(move |who, key| {
                expiring.upgrade().inspect(|clients| clients.forget(who.client_id(), key));
                joined
                    .upgrade()
                    .inspect(|it| _ = it.get().inspect(|it| it.forget(who.client_id())));
            });
        if let Some(bytes) = args.memory_budget {
            router = router.memory_budget(bytes);
        }
        if args.nats.nats.is_some() {
            router = router.max_groups(GROUPS_IN_A_CLUSTER);
        }
        let router = policy::with_hooks(router, &args, &access).build();
        Self {
            buffers: Buffers::new(&router),
            workers: Workers::new(&router),
            topics: TopicRules { allows_control_characters: args.allow_control_characters },
            args,
            access,
            router,
            cluster,
            store: None,
            has_store_failed: false.into(),
            owners: AtomicU64::new(0),
            clients,
            wills: Wills::default(),
            log,
            accepted: AtomicUsize::new(0),
            connected: AtomicUsize::new(0),
            started,
            last_tick: Mutex::new(started),
            is_stopping: false.into(),
            publishers: ThreadLocal::new(),
            forwarders: ThreadLocal::new(),
        }
    }

    pub(crate) fn session_options(&self) -> SessionOptions {
        SessionOptions::new()
            .max_inbox_messages(self.args.max_queued)
            .slow_publishers(self.args.slow_subscribers == SlowSubscribers::Wait)
            .hold_until_settled(true)
            .finish_replays(true)
            .max_subscriptions(1 << 16)
            .max_filter_bytes(8 << 20)
    }

    /// A new one, if the router has a journal.
    pub(crate) fn owner(&self) -> Option<Owner> {
        self.args.data_dir.as_ref().map(|_| Owner {
            router: self.router.clone(),
            number: self.owners.fetch_add(1, Relaxed) + 1,
        })
    }

    /// The largest PUBLISH from this client that is sure to be carried.
    pub(crate) fn largest_publish(&self, client_id: &str) -> usize {
        let carried =
            self.cluster.get().map(|it| it.max_message_size().saturating_sub(client_id.len()));
        self.args.largest_publish().min(carried.unwrap_or(usize::MAX)).max(1)
    }

    /// This thread's.
    pub(crate) fn publisher(&self) -> RefMut<'_, Publisher<Content>> {
        self.publishers.get_or(|| self.router.publisher().into()).borrow_mut()
    }

    /// This thread's, in a cluster.
    pub(crate) fn forwarder(&self) -> Option<RefMut<'_, ClusterPublisher<Content>>> {
        let cluster = self.cluster.get()?;
        Some(self.forwarders.get_or(|| cluster.publisher().into()).borrow_mut())
    }

    /// To be called several times a second.
    pub(crate) fn tick(&self, now: Instant) {
        *self.last_tick.lock() = now;
        self.router.maintain();
        self.wills.tick();
        self.log.tick(now);
        if let Some(failure) = self.store.as_ref().and_then(Store::failure)
            && !self.has_store_failed.swap(true, Relaxed)
        {
            self.log.error(format_args!("{failure}. Nothing is acknowledged until the disk is mended and the broker restarted"));
        }
    }

    /// What only a restart can mend.
    pub(crate) fn why_unhealthy(&self, now: Instant) -> Option<&'static str> {
        let is_stuck = now.saturating_duration_since(*self.last_tick.lock()) > LONGEST_TICK;
        let has_failed = self.store.as_ref().is_some_and(|store| store.failure().is_some());
        has_failed
            .then_some("the store has failed")
            .or(is_stuck.then_some("the timers have stopped"))
    }

    /// Why new clients would do better elsewhere.
    pub(crate) fn why_unready(&self, now: Instant) -> Option<&'static str> {
        let is_cut_off = self.cluster.get().is_some_and(|cluster| !cluster.stats().is_link_up);
        let stopping = self.is_stopping.load(Relaxed).then_some("the broker is stopping");
        stopping.or(self.why_unhealthy(now)).or(is_cut_off.then_some("the link to NATS is down"))
    }

    /// Ends a session with all that is kept for it, and says whether there was one.
    pub(crate) fn end_session(&self, client_id: &str) -> bool {
        self.router.together(|| {
            let key = self.router.session_key(client_id).filter(|_| self.router.end(client_id));
            let Some(key) = key else { return false };
            self.clients.forget(client_id, key);
            self.cluster.get().inspect(|cluster| cluster.forget(client_id));
            true
        })
    }

    /// Reads the passwords, rules and certificates again, and applies them to every session.
    pub(crate) fn reload(&self) {
        let outcomes = self.access.reload(&self.args.access);
        let sessions = self.router.reauthorize_all();
        self.clients.wake_all();
        let copies: usize = sessions.map(|revoked| revoked.copies).sum();
        if copies > 0 {
            self.log.info(format_args!(
                "the new rules took back {}",
                counted(copies, "queued message")
            ));
        }
        for (what, outcome) in outcomes {
            metrics::count_reload(outcome.is_ok());
            match outcome {
                Ok(()) => self.log.info(format_args!("reloaded the {what}")),
                Err(cause) => self.log.warn(format_args!("kept the old {what}: {cause:#}")),
            }
        }
    }

    pub(crate) fn publish_next_will(&self, now: Instant) -> Step {
        self.wills.publish_next(now, |will| self.publish_will(will))
    }

    /// For a connection that has just made a will fall due.
    pub(crate) fn publish_will_soon(&self, now: Instant) {
        self.wills.publish_inline(now, |will| self.publish_will(will));
    }

    fn publish_will(&self, will: &Will) -> Attempt {
        self.router.together(|| {
            let attempt = self.attempt_will(will);
            if let Attempt::Done(_) = attempt {
                will.erase();
            }
            attempt
        })
    }

    /// A will does not wait for a slow subscriber, since all others would wait behind it.
    fn attempt_will(&self, will: &Will) -> Attempt {
        // If the store has no room for it, those who are watching still learn of it.
        let message = || will.message(&self.access);
        let unstored = || will.retain.then(|| self.try_publish(message().retain(false)))?;
        let is_allowed = self.router.admit(&message()).is_ok();
        let outcome = is_allowed.then(|| self.try_publish(message()).or_else(unstored)).flatten();
        outcome.unwrap_or_else(|| {
            metrics::count_dropped(Dropped::WillRefused, 1);
            Attempt::Done(0)
        })
    }

    /// `None` if it is refused for good. In a cluster, only wills from before the node joined come here.
    fn try_publish(&self, message: Message<'_, Content>) -> Option<Attempt> {
        let published = match self.cluster.get() {
            Some(cluster) => cluster.publish(message).map(|forwarded| forwarded.local),
            None => self.router.publish(message).map_err(ForwardError::Refused),
        };
        match published {
            Ok(published) => Some(Attempt::Done(published.matches)),
            Err(
                ForwardError::Refused(PublishError::ShutDown) | ForwardError::BufferFull { .. },
            ) => Some(Attempt::Retry(None)),
            Err(ForwardError::Refused(cause)) => Some(Attempt::Retry(Some(cause.backpressure()?))),
            Err(_) => None,
        }
    }
}
