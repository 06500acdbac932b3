//! The node's thread, which has its one connection to NATS.
//!
//! The client's own task runs on this thread too, and much rests on that. It does not read the
//! socket while messages are routed, so its channels need no limit and drop nothing. And all that
//! they hold at one moment is an unbroken stretch of what the server sent: see [`receive`].

mod channels;
mod interest;
mod receive;
mod send;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectOptions, ServerAddr};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio::task::{LocalSet, spawn_local, yield_now};
use tokio::time::{sleep, timeout};
use topicroute::Router;

use self::channels::{Channels, Source};
use self::interest::Interest;
use self::send::Sender;
use crate::cluster::Node;
use crate::groups::Groups;
use crate::metrics::Reporter;
use crate::outbox::Outbox;
use crate::retained::{Bucket, Retained};
use crate::subject::Subjects;
use crate::{Cluster, ClusterBuilder, ClusterStats, Event, JoinError, Portable};

/// A server that leaves three pings unanswered is given up.
const PING_INTERVAL: Duration = Duration::from_secs(2);

/// The longest pause between attempts to reconnect, in milliseconds.
const LONGEST_RETRY: u64 = 250;

/// How long after a reconnect the other nodes are given to restore their interest.
const GRACE: Duration = Duration::from_secs(1);

/// How long joining waits for the first round trip.
const JOIN_PATIENCE: Duration = Duration::from_secs(10);

const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) async fn start<P: Portable>(
    settings: ClusterBuilder,
    servers: Vec<ServerAddr>,
    options: ConnectOptions,
    router: Router<P>,
) -> Result<Cluster<P>, JoinError> {
    let subscription_budget = settings.subscription_budget;
    let node = Arc::new(Node {
        id: fastrand::u64(..) ^ crate::frame::now(),
        router,
        subjects: Subjects { prefix: settings.prefix.clone() },
        outbox: Outbox::new(settings.max_buffered_bytes),
        groups: Groups::default(),
        retained: Retained::new(settings.keep_deletions),
        max_payload: AtomicUsize::new(0),
        stats: Mutex::new(ClusterStats { subscription_budget, ..ClusterStats::default() }),
        on_event: Arc::clone(&settings.on_event),
    });
    let ((stop, stopped), (joined, outcome)) = (oneshot::channel(), oneshot::channel());
    let leaving = Leaving(Arc::clone(&node));
    let thread = move || {
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(cause) => return drop(joined.send(Err(cannot_connect(cause)))),
        };
        LocalSet::new().block_on(&runtime, async {
            tokio::select! {
                () = run(&leaving.0, &settings, servers, options, joined) => {}
                _ = stopped => {}
            }
        });
        drop(leaving);
    };
    let builder = std::thread::Builder::new().name("topicroute-link".to_owned());
    builder.spawn(thread).map_err(cannot_connect)?;
    outcome.await.map_err(|_| cannot_connect("the node's thread has ended"))??;

    let weak = Arc::downgrade(&node);
    node.router
        .on_no_member(move |copy| weak.upgrade().is_some_and(|node| node.pass_on_unserved(&copy)));
    Ok(Cluster { node, _stops_when_dropped: Arc::new(stop) })
}

fn cannot_connect(cause: impl ToString) -> JoinError {
    JoinError::Connect(cause.to_string())
}

/// Leaves nobody waiting when the thread ends, even by a panic in the embedder's code.
struct Leaving<P>(Arc<Node<P>>);

impl<P> Drop for Leaving<P> {
    fn drop(&mut self) {
        self.0.outbox.close();
        self.0.retained.close_bucket();
    }
}

/// What the client has said of its connection.
#[derive(Default)]
struct ClientEvents {
    changed: Notify,
    /// The last error told, and when.
    error: Mutex<Option<(String, Instant)>>,
}

async fn run<P: Portable>(
    node: &Arc<Node<P>>,
    settings: &ClusterBuilder,
    servers: Vec<ServerAddr>,
    options: ConnectOptions,
    joined: oneshot::Sender<Result<(), JoinError>>,
) {
    let events = Arc::<ClientEvents>::default();
    let (channels, (pongs, pong)) = (Rc::new(Channels::default()), watch::channel(0));
    let interest =
        Interest::new(Arc::clone(node), Rc::clone(&channels), settings.subscription_budget);
    node.adopt_retained();
    let connected = async {
        let client = configure(options, node, &events).connect(servers).await?;
        let own = client.new_inbox();
        channels.add(client.subscribe(own.clone()).await?, Source::Pong);
        channels.add(client.subscribe(node.subjects.all_retained()).await?, Source::Plain);
        Ok::<_, async_nats::Error>((client, own))
    };
    let (client, own) = match connected.await {
        Ok(connected) => connected,
        Err(cause) => return drop(joined.send(Err(cannot_connect(cause)))),
    };
    let mut receiver = spawn_local(receive::run(Arc::clone(node), channels, pongs));
    let bucket = Bucket::new(Arc::clone(node), client.clone(), settings.replicas);
    let sender = Sender::new(Arc::clone(node), client.clone(), own.into(), interest, pong);

    let mut reporter = Reporter::default();
    let join = async {
        let outcome = match timeout(JOIN_PATIENCE, node.outbox.round_trip()).await {
            Ok(_) => {
                bucket.first_read().await;
                Ok(())
            }
            Err(_) => Err(cannot_connect(format!(
                "the server does not answer; may this user publish and subscribe to {}.>?",
                node.subjects.prefix
            ))),
        };
        reporter.report(node.stats());
        _ = joined.send(outcome);
        loop {
            sleep(UPKEEP_INTERVAL).await;
            node.retained.upkeep();
            reporter.report(node.stats());
        }
    };
    tokio::select! {
        () = join => {}
        () = stay_linked(node, &client, &events, sender, &bucket) => {}
        _ = &mut receiver => {}
    }
}

/// Sends through one connection after another, as the client makes them.
async fn stay_linked<P: Portable>(
    node: &Node<P>,
    client: &Client,
    events: &ClientEvents,
    mut sender: Sender<P>,
    bucket: &Rc<Bucket<P>>,
) {
    let mut grace = Duration::ZERO;
    loop {
        let connection = sender.await_connection(&events.changed).await;
        let mut follower = spawn_local(Rc::clone(bucket).follow());
        let lost = async {
            while connection.is_current(client) {
                _ = timeout(UPKEEP_INTERVAL, events.changed.notified()).await;
            }
        };
        tokio::select! {
            () = lost => {}
            _ = &mut follower => {}
            _ = sender.serve(connection, grace) => {}
        }
        follower.abort();
        node.retained.close_bucket();
        if node.outbox.is_up() {
            node.outbox.set_up(false);
            node.stats.lock().link_losses += 1;
            (node.on_event)(&Event::LinkDown);
        }
        sender.give_up();
        grace = GRACE;
        yield_now().await;
    }
}

fn configure<P: Portable>(
    options: ConnectOptions,
    node: &Arc<Node<P>>,
    events: &Arc<ClientEvents>,
) -> ConnectOptions {
    let (inboxes, node, events) = (node.subjects.inboxes(), Arc::clone(node), Arc::clone(events));
    options
        .name(format!("{}-{:016x}", node.subjects.prefix, node.id))
        .custom_inbox_prefix(inboxes)
        .subscription_capacity(Semaphore::MAX_PERMITS)
        .skip_subject_validation(true)
        .ping_interval(PING_INTERVAL)
        .reconnect_delay_callback(|attempt| {
            Duration::from_millis((25 * (attempt as u64).saturating_sub(1)).min(LONGEST_RETRY))
        })
        .event_callback(move |event| {
            events.record(&event, &node);
            std::future::ready(())
        })
}

impl ClientEvents {
    fn record<P>(&self, event: &async_nats::Event, node: &Node<P>) {
        let cause = match event {
            async_nats::Event::ServerError(error) => {
                node.stats.lock().server_errors += 1;
                error.to_string()
            }
            async_nats::Event::ClientError(error) => error.to_string(),
            _ => return self.changed.notify_one(),
        };
        let cause = cause.trim_start_matches("nats: ");
        let mut last = self.error.lock();
        let patience = |known: &str| Duration::from_secs(if known == cause { 60 } else { 1 });
        if last.as_ref().is_none_or(|(known, when)| when.elapsed() >= patience(known)) {
            *last = Some((cause.to_owned(), Instant::now()));
            (node.on_event)(&Event::Error(cause.to_owned()));
        }
    }
}
