//! Subscribers that are slow, or come and go.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ahash::AHashMap;
use anyhow::Result;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};
use topicroute::{RetainHandling, SessionEnded, SubscriptionFilter};

use super::consumers::{self, BATCH, Consumer};
use super::shared::is_sure;
use crate::behavior::{Behavior, Cycle, Slow};
use crate::check::naive::{self, Sorted};
use crate::check::{Digest, complaint};
use crate::mix::mix_text;
use crate::workload::Workload;

/// A slow reader looks this often to see whether it may hurry. It saves up no more time than this.
const GLANCE: Duration = Duration::from_millis(20);

/// Replays that would take the naive matcher past this many tries are not compared with it.
const MOST_TRIES: usize = 20_000_000;

pub(super) struct ScriptedSubscriber {
    pub(super) behavior: Behavior,
    pub(super) stagger: Duration,
    pub(super) filters: Vec<String>,
    /// The topics that subscribing has to replay, if they are known.
    pub(super) replay: Option<Digest>,
}

impl ScriptedSubscriber {
    pub(super) async fn run(self, consumer: Consumer) {
        let checks = Arc::clone(&consumer.state.checks);
        let ended = match (self.behavior, self.behavior.cycle()) {
            (Behavior::Slow(slow), _) => self.read_slowly(consumer, slow).await,
            (_, cycle) => self.come_and_go(consumer, cycle.expect("it is not steady")).await,
        };
        _ = ended.map_err(|failure| checks.shared.failure.set(failure));
    }

    async fn read_slowly(&self, mut consumer: Consumer, slow: Slow) -> Result<()> {
        let mut next = Instant::now();
        loop {
            let now = Instant::now();
            if !consumer.state.checks.shared.publishing.is_on() {
                self.take(&mut consumer, BATCH).await?;
                next = Instant::now();
            } else if now < next {
                sleep_until(next.min(now + GLANCE)).await;
            } else {
                let due = 1 + (now - next).div_duration_f64(slow.gap()).min(BATCH as f64) as usize;
                let taken = self.take(&mut consumer, due).await?;
                next = next.max(Instant::now() - GLANCE) + slow.gap() * taken as u32;
            }
        }
    }

    async fn come_and_go(&self, mut consumer: Consumer, cycle: Cycle) -> Result<()> {
        let checks = Arc::clone(&consumer.state.checks);
        let (shared, client_id) = (&checks.shared, consumer.state.number.to_string());
        loop {
            self.read_until(
                &mut consumer,
                shared.publishing.turn(cycle, self.stagger, shared.ledgers.clock),
            )
            .await?;
            let Consumer { session, state } = consumer;
            consumer = match self.behavior {
                Behavior::Resume(_) => {
                    session.detach()?;
                    shared.publishing.pause(cycle.away()).await;
                    let session =
                        shared.router.resume(&client_id, self.behavior.session_options())?;
                    checks.ledger().counts.reconnects += 1;
                    consumer = Consumer { session, state };
                    continue;
                }
                Behavior::Restart(_) => {
                    session.end();
                    shared.publishing.pause(cycle.away()).await;
                    checks.ledger().counts.reconnects += 1;
                    Consumer {
                        session: shared.router.open(&client_id, self.behavior.session_options())?,
                        state,
                    }
                }
                _ => {
                    for filter in &self.filters {
                        session.unsubscribe(SubscriptionFilter::new(filter)?)?;
                    }
                    let mut consumer = Consumer { session, state };
                    self.read_until(&mut consumer, shared.publishing.pause(cycle.away())).await?;
                    consumer
                }
            };
            self.subscribe_again(&mut consumer).await?;
        }
    }

    /// Subscribes, and reads the whole replay.
    async fn subscribe_again(&self, consumer: &mut Consumer) -> Result<()> {
        let (checks, mut replayed) = (Arc::clone(&consumer.state.checks), Digest::default());
        for filter in &self.filters {
            consumers::subscribe(
                &consumer.session,
                filter,
                &checks.shared.settings,
                RetainHandling::IfNew,
            )?;
        }
        // The replay is over once a batch has room to spare.
        while self.poll_take(consumer, None, BATCH, &mut replayed)? == Poll::Ready(BATCH) {
            yield_now().await;
        }
        let mut ledger = checks.ledger();
        ledger.counts.resubscribes += 1;
        if let Some(wanted) = self.replay.filter(|&wanted| wanted != replayed) {
            ledger.object(|| {
                format!("the replay for {}", complaint(&self.filters[0], replayed, wanted))
            });
        }
        Ok(())
    }

    async fn read_until(
        &self,
        consumer: &mut Consumer,
        end: impl Future<Output = ()>,
    ) -> Result<()> {
        let read = async {
            loop {
                self.take(consumer, BATCH).await?;
            }
        };
        tokio::select! {
            biased;
            () = end => Ok(()),
            failed = read => failed,
        }
    }

    /// Waits for some copies. If there may be more, the other tasks have a turn first.
    async fn take(&self, consumer: &mut Consumer, credit: usize) -> Result<usize, SessionEnded> {
        let taken = poll_fn(|context| {
            self.poll_take(consumer, Some(context), credit, &mut Digest::default())
        })
        .await?;
        if taken == credit {
            yield_now().await;
        }
        Ok(taken)
    }

    fn poll_take(
        &self,
        consumer: &mut Consumer,
        context: Option<&mut Context<'_>>,
        credit: usize,
        replayed: &mut Digest,
    ) -> Poll<Result<usize, SessionEnded>> {
        consumer.poll_take(context, credit, |recorder, ledger, copy, now| {
            ledger.vet(copy.topic().as_str(), &self.filters);
            if copy.retain() {
                ledger.counts.replays += 1;
                return replayed.add(mix_text(copy.topic().as_str()));
            }
            recorder.record(ledger, copy, is_sure(self.behavior));
            // A slow subscriber's wait is its own doing.
            if !self.behavior.is_slow() {
                ledger.time_delivery(&copy.payload().probe, now);
            }
        })
    }
}

/// What the naive matcher says that each filter replays.
pub(super) struct Replays<'a> {
    retained: Sorted<'a, ()>,
    known: AHashMap<String, Digest>,
    tries_left: usize,
}

impl<'a> Replays<'a> {
    pub(super) fn new(workload: &'a Workload) -> Self {
        let retained = Sorted::new(workload.retained.iter().map(|topic| (topic, ())));
        Self { retained, known: AHashMap::new(), tries_left: MOST_TRIES }
    }

    pub(super) fn of(&mut self, filters: &[String]) -> Option<Digest> {
        let (mut filters, mut all) = (Vec::from_iter(filters), Digest::default());
        filters.sort_unstable();
        filters.dedup();
        for filter in filters.into_iter().filter(|filter| !naive::is_shared(filter)) {
            let tries = self.retained.candidates(filter).len();
            if tries > 0 && !self.known.contains_key(filter) {
                self.tries_left = self.tries_left.checked_sub(tries)?;
                let topics = self.retained.matching(filter).map(|(topic, ())| mix_text(topic));
                self.known.insert(filter.clone(), topics.collect());
            }
            all.merge(self.known.get(filter).copied().unwrap_or_default());
        }
        Some(all)
    }
}
