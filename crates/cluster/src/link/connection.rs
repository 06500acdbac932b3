//! One connection to NATS, which reconnects for ever.

use std::cell::Cell;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::jetstream::{self, Context};
use async_nats::{Client, ConnectError, ConnectOptions, ReconnectToServer, Server, ServerAddr};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;

use crate::types::event::Event;
use crate::types::settings::Settings;

/// A server that is silent for three of these is given up. Heartbeats must find another well within
/// the failure timeout, and messages may have a slow link to cross.
pub(crate) const CONTROL_PINGS: Duration = Duration::from_secs(1);
pub(crate) const DATA_PINGS: Duration = Duration::from_secs(2);

/// The same goes for a server that does not let the node in.
const LOGIN_PATIENCE: Duration = Duration::from_secs(3);

/// The longest pause between attempts to reconnect, in milliseconds.
const LONGEST_RETRY: u64 = 250;

/// How long JetStream has to answer, on a link that is not slow.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// What goes in one round trip grows from the first of these to the second, while those are quick.
const WINDOWS: [usize; 2] = [64 << 10, 2 << 20];
const QUICK: Duration = Duration::from_millis(250);

pub(crate) struct Connection {
    pub(crate) client: Client,
    pub(crate) jetstream: Context,
    pub(crate) errors: Arc<Errors>,
    shared: Arc<Shared>,
    window: Cell<usize>,
    round_trip: Cell<Duration>,
}

#[derive(Default)]
struct Shared {
    changed: Notify,
    /// The server has ended a subscription, or refused one.
    was_denied: Notify,
}

/// Tells the embedder of errors, at a bounded rate.
pub(crate) struct Errors {
    on_event: Arc<dyn Fn(&Event) + Send + Sync>,
    /// The last one told, and when.
    last: Mutex<Option<(String, Instant)>>,
    /// How many the server has sent, and the last that denied this node something.
    from_server: Mutex<(u64, Option<String>)>,
}

impl Errors {
    pub(crate) fn new(settings: &Settings) -> Arc<Self> {
        let (last, from_server) = Default::default();
        Arc::new(Self { on_event: Arc::clone(&settings.on_event), last, from_server })
    }

    pub(crate) fn tell(&self, cause: impl ToString) {
        let cause = cause.to_string().trim_start_matches("nats: ").to_owned();
        let mut last = self.last.lock();
        let patience = |known: &str| Duration::from_secs(if known == cause { 60 } else { 1 });
        if last.as_ref().is_none_or(|(known, when)| when.elapsed() >= patience(known)) {
            *last = Some((cause.clone(), Instant::now()));
            drop(last);
            (self.on_event)(&Event::Error(cause));
        }
    }

    pub(crate) fn last(&self) -> Option<String> {
        self.last.lock().as_ref().map(|(cause, _)| cause.clone())
    }

    pub(crate) fn count_from_server(&self) -> u64 {
        self.from_server.lock().0
    }

    pub(crate) fn denial(&self) -> Option<String> {
        self.from_server.lock().1.clone()
    }

    fn record(&self, event: &async_nats::Event, shared: &Shared) {
        match event {
            async_nats::Event::ServerError(error) => {
                let (cause, mut from_server) = (error.to_string(), self.from_server.lock());
                from_server.0 += 1;
                let says = |word| cause.to_lowercase().contains(word);
                if says("permission") || says("subscription") {
                    from_server.1 = Some(cause.trim_start_matches("nats: ").to_owned());
                }
                if says("subscription") {
                    shared.was_denied.notify_one();
                }
                drop(from_server);
                self.tell(cause);
            }
            async_nats::Event::ClientError(error) => self.tell(error),
            _ => shared.changed.notify_waiters(),
        }
    }
}

impl Connection {
    pub(crate) async fn open(
        (servers, options): (&[ServerAddr], ConnectOptions),
        (prefix, name, pings): (&str, String, Duration),
        errors: &Arc<Errors>,
    ) -> Result<Self, ConnectError> {
        let shared = Arc::<Shared>::default();
        let (told, recorded) = (Arc::clone(errors), Arc::clone(&shared));
        // A frozen server takes connections, so the one that has just failed is tried last.
        let turn = AtomicUsize::new(fastrand::usize(..servers.len()));
        let next_server = move |pool: Vec<Server>, _| {
            let position = turn.load(Relaxed) % pool.len();
            turn.store(position + 1, Relaxed);
            ready(Some(ReconnectToServer { addr: pool[position].addr.clone(), delay: None }))
        };
        let options = options
            .name(name)
            .custom_inbox_prefix(format!("{prefix}.i"))
            // Flow control and each sender's window bound what comes, so the client must drop none.
            .subscription_capacity(Semaphore::MAX_PERMITS)
            .skip_subject_validation(true)
            .request_timeout(None)
            .ping_interval(pings)
            .connection_timeout(LOGIN_PATIENCE)
            .reconnect_to_server_callback(next_server)
            .reconnect_delay_callback(|attempt| {
                Duration::from_millis((25 * (attempt as u64).saturating_sub(1)).min(LONGEST_RETRY))
            })
            .event_callback(move |event| {
                told.record(&event, &recorded);
                ready(())
            });
        let mut client = options.clone().connect(servers.to_vec()).await;
        for _ in 1..servers.len() {
            if client.is_err() {
                client = options.clone().connect(servers.to_vec()).await;
            }
        }
        let client = client?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(PATIENCE);
        let (window, round_trip) = (WINDOWS[0].into(), Cell::default());
        Ok(Self { client, jetstream, errors: Arc::clone(errors), shared, window, round_trip })
    }

    /// Counts the client's connections. `None` between two.
    pub(crate) fn number(&self) -> Option<u64> {
        let is_connected = self.client.connection_state() == State::Connected;
        is_connected.then(|| self.client.statistics().connects.load(Relaxed))
    }

    /// Waits for a connection, and gives its number.
    pub(crate) async fn connected(&self) -> u64 {
        loop {
            match self.number() {
                Some(number) => return number,
                None => self.change().await,
            }
        }
    }

    pub(crate) async fn lost(&self, number: u64) {
        while self.number() == Some(number) {
            self.change().await;
        }
    }

    /// The client leaves out events when many come at once.
    async fn change(&self) {
        _ = tokio::time::timeout(QUICK, self.shared.changed.notified()).await;
    }

    /// A server ends a subscription that loses its permission, and does not bring it back with that.
    /// A new connection makes them all again.
    pub(crate) async fn resubscribe_when_denied(&self) {
        loop {
            self.shared.was_denied.notified().await;
            sleep(PATIENCE).await;
            _ = self.client.force_reconnect().await;
        }
    }

    /// How many bytes to store before waiting for their acknowledgement.
    pub(crate) fn window(&self) -> usize {
        self.window.get()
    }

    /// How long to wait for that before sending them again.
    pub(crate) fn patience(&self) -> Duration {
        PATIENCE + 2 * self.round_trip.get().min(5 * PATIENCE)
    }

    pub(crate) fn note_round_trip(&self, bytes: usize, time: Duration) {
        let window = match self.window.get() {
            window if time > QUICK => window / 4,
            window if bytes >= window => window * 2,
            window => window,
        };
        self.window.set(window.clamp(WINDOWS[0], WINDOWS[1]));
        // A small message's delay is an outage, and says nothing of the link's speed.
        let time = if bytes >= WINDOWS[0] / 2 { time } else { Duration::ZERO };
        self.round_trip.set(time.max(self.round_trip.get() / 4 * 3));
    }
}
