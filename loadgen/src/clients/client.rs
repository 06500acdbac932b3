//! One client's comings and goings.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep, timeout};
use topicroute_cli::text::quoted;
use topicroute_wire::client::{Message, SessionState};

use super::cues::{Cue, Cues};
use super::exchange::Exchange;
use super::mailbox::{Mailbox, Status};
use super::shared::Shared;
use crate::check::record;
use crate::clock::nanos;
use crate::scenario::{Change, Conduct, Member};
use crate::track::{Presence, Will};

/// A session is taken to have outlasted its client's absence only with this much to spare.
const EXPIRY_MARGIN: Duration = Duration::from_secs(1);

/// Even with no backoff, a broker that refuses is not tried more often than this.
const SHORTEST_RETRY: Duration = Duration::from_millis(200);

pub(super) struct Client {
    shared: Arc<Shared>,
    number: usize,
    attempts: u64,
    has_subscribed: bool,
    session: SessionState,
    /// Until when the broker has to keep its session, while it is away.
    kept_until: Option<Instant>,
}

impl Client {
    pub(super) fn new(shared: Arc<Shared>, number: usize) -> Self {
        Self {
            shared,
            number,
            attempts: 0,
            has_subscribed: false,
            session: SessionState::default(),
            kept_until: None,
        }
    }

    fn member(&self) -> &Member {
        &self.shared.fleet.members[self.number]
    }

    fn conduct(&self) -> &Conduct {
        &self.shared.fleet.class_of(self.number).conduct
    }

    fn mailbox(&self) -> &Mailbox {
        &self.shared.mailboxes[self.number]
    }

    fn will_message<'a>(&'a self, will: Option<&'a Will>) -> Option<Message<'a>> {
        let (draft, will) = self.member().will.as_deref().zip(will)?;
        Some(Message {
            topic: &draft.topic,
            qos: draft.qos,
            retain: will.retain,
            payload: &will.payload,
            ..Message::default()
        })
    }

    /// Connects and subscribes, once.
    pub(super) async fn connect(&mut self) -> Result<Exchange> {
        let (shared, started) = (Arc::clone(&self.shared), Instant::now());
        self.attempts += 1;
        let will = shared.tracker.lock().write_will(self.number, self.attempts);
        let silence = || format!("it did not answer in {:?}", shared.handshake_time());
        let connecting = shared.place.connect(
            (&shared.fleet, self.number),
            shared.connectors.get(self.number),
            self.will_message(will.as_ref()),
        );
        // Its future is large, and most of a client's life is spent elsewhere.
        let connected = timeout(shared.handshake_time(), Box::pin(connecting))
            .await
            .with_context(silence)
            .flatten();
        let (mut link, terms) = connected.inspect_err(|_| {
            will.iter().for_each(|will| shared.tracker.lock().excuse_will(will))
        })?;
        record(
            &mut shared.tracker.lock().tally.classes[self.member().class].connect,
            nanos(started.elapsed()),
        );

        shared.has_connected[self.number].store(true, Relaxed);

        let (kept_until, is_resumed) = (self.kept_until.take(), terms.is_resumed);
        if is_resumed {
            link.resume(std::mem::take(&mut self.session));
        }
        let mut exchange = Exchange::new(self.number, link, terms, will);
        // If the session had to be there, what it should have kept stays due.
        if !is_resumed && kept_until.is_some_and(|until| Instant::now() + EXPIRY_MARGIN > until) {
            shared.tracker.lock().set_presence(self.number, Presence::Absent);
        }
        if self.member().filters.is_empty() || (is_resumed && kept_until.is_some()) {
            shared.tracker.lock().set_presence(self.number, Presence::Subscribed);
        } else if let Err(error) = self.subscribe(&mut exchange).await {
            self.abandon(&mut exchange, Presence::Absent);
            exchange.link.disconnect().await;
            exchange.will.iter().for_each(|will| shared.tracker.lock().excuse_will(will));
            return Err(error);
        }
        self.mailbox().set_status(Status::Online);
        Ok(exchange)
    }

    async fn subscribe(&mut self, exchange: &mut Exchange) -> Result<()> {
        let time = self.shared.handshake_time();
        exchange.subscribe(&self.shared)?;
        let is_late =
            exchange.run(&self.shared, sleep(time), |it| !it.is_subscribing).await?.is_some();
        ensure!(!is_late, "no SUBACK came in {time:?}");
        let is_again = std::mem::replace(&mut self.has_subscribed, true);
        self.shared.tracker.lock().tally.counts.resubscribes += u64::from(is_again);
        Ok(())
    }

    /// Follows its cues until the run is over. It starts offline if it has no `exchange`.
    pub(super) async fn run(mut self, mut exchange: Option<Box<Exchange>>) {
        let (shared, mut cues) = (Arc::clone(&self.shared), Cues::new(self.number));
        while !self.mailbox().is_closed() {
            exchange = match exchange {
                Some(mut exchange) => {
                    match exchange.run(&shared, cues.next(&shared), |_| false).await.transpose() {
                        None => Some(exchange),
                        Some(cue) => Box::pin(self.follow(cue, exchange)).await,
                    }
                }
                None => tokio::select! {
                    () = shared.mailboxes[self.number].closed() => None,
                    cue = cues.next(&shared) => match cue {
                        Cue::Stage(Change::Join) => {
                            let _returning = Returning::new(&shared);
                            Box::pin(self.come_back(Duration::ZERO)).await
                        }
                        _ => None,
                    },
                },
            };
        }
        if let Some(exchange) = exchange {
            Box::pin(exchange.link.disconnect()).await;
        }
    }

    /// Acts on a cue, or on the error that has ended its connection.
    async fn follow(
        &mut self,
        cue: Result<Cue>,
        mut exchange: Box<Exchange>,
    ) -> Option<Box<Exchange>> {
        let shared = Arc::clone(&self.shared);
        let _returning = Returning::new(&shared);
        let prepared = match cue {
            Ok(Cue::Stage(Change::Join)) => return Some(exchange),
            Ok(Cue::Unsubscribe(away)) => match self.churn(&mut exchange, away).await {
                Ok(()) => return Some(exchange),
                Err(error) => Err(error),
            },
            // It first sees its own messages acknowledged, so that every one of them is still due.
            Ok(cue) => {
                self.mailbox().set_status(Status::Offline);
                exchange
                    .run(&shared, sleep(shared.patience), |it| it.is_settled(&shared))
                    .await
                    .map(|_| cue)
            }
            Err(error) => Err(error),
        };
        let is_lasting = !exchange.terms.session_expiry.is_zero();
        let is_away = is_lasting
            && !exchange.is_subscribing
            && !matches!(prepared, Ok(Cue::Stage(Change::Leave)));
        self.abandon(&mut exchange, if is_away { Presence::Away } else { Presence::Absent });
        self.kept_until = is_away.then(|| Instant::now() + exchange.terms.session_expiry);

        let Exchange { link, will, .. } = *exchange;
        let (away, first_wait) = match prepared {
            Ok(Cue::Disconnect(away)) => {
                link.disconnect().await;
                (away, Duration::ZERO)
            }
            Ok(Cue::Stage(Change::Drop(away))) => {
                will.iter().for_each(|will| {
                    shared.tracker.lock().expect_will(self.number, will, shared.clock.now())
                });
                link.cut(self.will_message(will.as_ref())).await;
                (away, self.conduct().backoff.0)
            }
            Ok(_) => {
                link.disconnect().await;
                return None;
            }
            Err(error) => {
                drop(link);
                self.report_loss(will.as_ref(), &error);
                (Duration::ZERO, self.conduct().backoff.0)
            }
        };
        shared.publishing.pause(away).await;
        let exchange = self.come_back(first_wait).await?;
        let tally = &mut shared.tracker.lock().tally;
        tally.counts.reconnects += 1;
        tally.classes[self.member().class].figures.reconnects += 1;
        Some(exchange)
    }

    async fn churn(&mut self, exchange: &mut Exchange, away: Duration) -> Result<()> {
        self.shared.tracker.lock().set_presence(self.number, Presence::Absent);
        exchange.link.unsubscribe(&self.member().filters)?;
        exchange.run(&self.shared, self.shared.publishing.pause(away), |_| false).await?;
        self.subscribe(exchange).await
    }

    fn abandon(&mut self, exchange: &mut Exchange, presence: Presence) {
        let mut tracker = self.shared.tracker.lock();
        exchange.abandon(&mut tracker);
        tracker.set_presence(self.number, presence);
        self.session = exchange.link.take_session();
    }

    fn report_loss(&self, will: Option<&Will>, error: &anyhow::Error) {
        self.mailbox().set_status(Status::Broken);
        let mut tracker = self.shared.tracker.lock();
        will.into_iter().for_each(|will| tracker.excuse_will(will));
        tracker.tally.classes[self.member().class].figures.disconnects += 1;
        tracker
            .tally
            .disconnects
            .add(1, || format!("{}: {error:#}", quoted(&self.member().client_id)));
    }

    /// Tries until it is in, or the run is over. Each wait is drawn from up to twice the last one's bound.
    async fn come_back(&mut self, first_wait: Duration) -> Option<Box<Exchange>> {
        let (shared, (first, most)) = (Arc::clone(&self.shared), self.conduct().backoff);
        let mailbox = &shared.mailboxes[self.number];
        shared.publishing.pause(first_wait.mul_f64(fastrand::f64())).await;
        let mut bound = first_wait;
        while !mailbox.is_closed() {
            let error = match self.connect().await {
                Ok(exchange) => return Some(Box::new(exchange)),
                Err(error) => error,
            };
            *shared.last_refusal.lock() =
                Some(format!("{}: {error:#}", quoted(&self.member().client_id)));
            shared.tracker.lock().tally.classes[self.member().class].figures.failed_connects += 1;
            bound = (2 * bound).clamp(first, most);
            _ = timeout(SHORTEST_RETRY, mailbox.closed()).await;
            // Once publishing has ended the run is waiting for this client, so it backs off no more.
            shared.publishing.pause(bound.mul_f64(fastrand::f64())).await;
        }
        None
    }
}

/// Counts a client as on its way back, for as long as it lives.
struct Returning<'a>(&'a Shared);

impl<'a> Returning<'a> {
    fn new(shared: &'a Shared) -> Self {
        shared.returning.fetch_add(1, Relaxed);
        Self(shared)
    }
}

impl Drop for Returning<'_> {
    fn drop(&mut self) {
        self.0.returning.fetch_sub(1, Relaxed);
    }
}
