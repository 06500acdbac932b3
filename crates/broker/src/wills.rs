//! The wills of closed connections, from the close until they are published.
//!
//! They go out one at a time, in the order in which they fall due. A closing connection publishes
//! one itself while that is cheap. The rest are left to the timers' thread, so that a mass
//! disconnect does not take over the threads that serve the other clients.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex};
use topicroute::{Backpressure, Message, Payload, QoS, Reservation, TopicName, TopicNameBuf};
use topicroute_cli::acl::Client;

use crate::access::Access;
use crate::content::Content;
use crate::policy;
use crate::records::{Item, Owner, Record, StoredWill};

/// The copies of wills that connections may make in one tick.
const INLINE_COPIES: usize = 10_000;

pub(crate) struct Will {
    pub(crate) client_id: Arc<str>,
    pub(crate) principal: Option<Arc<str>>,
    pub(crate) topic: TopicNameBuf,
    pub(crate) content: Content,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    pub(crate) lifetime: Option<Duration>,
    pub(crate) delay: Duration,
    /// With a store, once its connection has been accepted.
    pub(crate) owner: Option<Owner>,
    pub(crate) _memory: Reservation,
}

impl Will {
    pub(crate) fn cost(
        client_id: &str,
        principal: Option<&str>,
        topic: &TopicName,
        content: &Content,
    ) -> usize {
        let names = client_id.len() + principal.map_or(0, str::len) + topic.as_str().len();
        size_of::<Self>() + 256 + names + content.size()
    }

    /// Brings its record up to date. It is not `due` while its client is connected, and is delayed
    /// for no longer than its session lasts.
    pub(crate) fn save(&self, session_expiry: Duration, due: Option<SystemTime>) {
        let Some(owner) = &self.owner else { return };
        let Self { delay, lifetime, qos, retain, .. } = *self;
        owner.put(&Record::Will(StoredWill {
            due,
            delay: delay.min(session_expiry),
            lifetime,
            qos,
            retain,
            client_id: &self.client_id,
            principal: self.principal.as_deref(),
            topic: &self.topic,
            content: self.content.clone(),
        }));
    }

    /// For one that has been published or cancelled.
    pub(crate) fn erase(&self) {
        self.owner.iter().for_each(|owner| owner.delete(Item::Will));
    }

    pub(crate) fn message(&self, access: &Access) -> Message<'_, Content> {
        let client = Client { id: &self.client_id, user: self.principal.as_deref() };
        let message =
            policy::signed(Message::new(&self.topic, self.content.clone()), client, access);
        message.qos(self.qos).retain(self.retain).expires_in(self.lifetime)
    }
}

/// What became of an attempt to publish a will.
pub(crate) enum Attempt {
    /// It is done with, and made this many copies.
    Done(usize),
    /// It is to be tried again, after this if there is anything to wait on.
    Retry(Option<Backpressure>),
}

/// What [`Wills::publish_next`] did.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Published,
    NoneDue,
    Blocked,
}

/// When a will is due, and a number to order those that are due together.
type Timer = (Instant, u64);

/// Each will's reservation bounds this by the memory budget.
#[derive(Default)]
pub(crate) struct Wills {
    queue: Mutex<Queue>,
    has_work: Condvar,
    /// Held while a will is published, and never waited for. It keeps what the last one waits on.
    publisher: Mutex<Option<Backpressure>>,
    copies_this_tick: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    by_time: BTreeMap<Timer, Box<Will>>,
    /// How many wills each client has here, and the timer of its latest.
    by_client: BTreeMap<Arc<str>, (usize, Timer)>,
    timers_set: u64,
}

impl Wills {
    pub(crate) fn schedule(&self, will: Box<Will>, due: Instant) {
        self.queue.lock().insert(will, due);
    }

    /// For a client that has connected again. Its delayed will is cancelled if it has resumed its
    /// session, and otherwise falls due now [MQTT-3.1.3-9].
    pub(crate) fn client_returned(&self, client_id: &str, has_resumed: bool, now: Instant) {
        let mut queue = self.queue.lock();
        let latest = queue.by_client.get(client_id).map(|&(_, timer)| timer);
        let delayed = latest.filter(|timer| timer.0 > now);
        let Some(will) = delayed.and_then(|timer| queue.by_time.remove(&timer)) else { return };
        queue.count_out(client_id);
        if has_resumed {
            drop(queue);
            return will.erase();
        }
        will.save(Duration::ZERO, Some(SystemTime::now()));
        queue.insert(will, now);
    }

    /// Whether a will of this client has yet to go out. Its next publish must not pass that.
    pub(crate) fn is_pending(&self, client_id: &str) -> bool {
        self.queue.lock().by_client.contains_key(client_id)
    }

    /// Publishes one will that is due if this tick's allowance lasts, and leaves any others to the
    /// thread in [`Self::wait`].
    pub(crate) fn publish_inline(&self, now: Instant, publish: impl FnOnce(&Will) -> Attempt) {
        if self.copies_this_tick.load(Relaxed) < INLINE_COPIES {
            self.publish_next(now, publish);
        }
        if self.queue.lock().has_due(now) {
            self.has_work.notify_one();
        }
    }

    pub(crate) fn publish_next(
        &self,
        now: Instant,
        publish: impl FnOnce(&Will) -> Attempt,
    ) -> Step {
        let Some(mut wait) = self.publisher.try_lock() else { return Step::Blocked };
        if wait.as_mut().is_some_and(|wait| !wait.blocking_wait(Duration::ZERO)) {
            return Step::Blocked;
        }
        *wait = None;
        let Some((timer, will)) = self.queue.lock().take_due(now) else { return Step::NoneDue };
        match publish(&will) {
            Attempt::Done(copies) => {
                self.copies_this_tick.fetch_add(copies, Relaxed);
                self.queue.lock().count_out(&will.client_id);
                Step::Published
            }
            Attempt::Retry(backpressure) => {
                *wait = backpressure;
                self.queue.lock().by_time.insert(timer, will);
                Step::Blocked
            }
        }
    }

    /// Renews the allowance.
    pub(crate) fn tick(&self) {
        self.copies_this_tick.store(0, Relaxed);
    }

    /// Blocks until a connection has left a will that is due, or until `deadline`.
    pub(crate) fn wait(&self, deadline: Instant) {
        let mut queue = self.queue.lock();
        if !queue.has_due(Instant::now()) {
            self.has_work.wait_until(&mut queue, deadline);
        }
    }
}

impl Queue {
    fn insert(&mut self, will: Box<Will>, due: Instant) {
        self.timers_set += 1;
        let timer = (due, self.timers_set);
        let entry = self.by_client.entry(Arc::clone(&will.client_id)).or_insert((0, timer));
        *entry = (entry.0 + 1, timer);
        self.by_time.insert(timer, will);
    }

    fn has_due(&self, now: Instant) -> bool {
        self.by_time.first_key_value().is_some_and(|(timer, _)| timer.0 <= now)
    }

    /// The will still counts for its client, until [`Self::count_out`].
    fn take_due(&mut self, now: Instant) -> Option<(Timer, Box<Will>)> {
        self.has_due(now).then(|| self.by_time.pop_first())?
    }

    fn count_out(&mut self, client_id: &str) {
        match self.by_client.get_mut(client_id) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => _ = self.by_client.remove(client_id),
        }
    }
}
