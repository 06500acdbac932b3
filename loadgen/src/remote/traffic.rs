//! Hands the publishers their messages, at the planned pace or as fast as they are delivered.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use topicroute::{
    Message, Router, Session, SessionOptions, SubscriptionFilter, SubscriptionOptions, TopicName,
};
use topicroute_cli::note;

use super::Remote;
use super::connect::Role;
use super::packets::Content;
use crate::check::{Probe, Whom};
use crate::run::{self, Schedule};

/// Flat out, publishing pauses at about this many undelivered messages, or this many bytes of their
/// copies. That is over all subscribers, so a broker may still have to queue more for one that lags.
const WINDOW: u64 = 512;
const WINDOW_BYTES: u64 = 256 << 20;

/// How late a timer may be.
const SLACK: Duration = Duration::from_millis(2);

/// The time for a surplus copy to show itself.
const AFTERMATH: Duration = Duration::from_millis(100);

/// A router with the same subscriptions, which says who should get each message. The naive matcher
/// checks it in turn.
pub(super) struct Oracle {
    router: Router<&'static str>,
    /// By its number, each session, and whom its copies are owed to, if anyone.
    sessions: Vec<(Session<&'static str>, Option<Whom>)>,
}

impl Oracle {
    pub(super) fn new(roles: &[Role]) -> Result<Self> {
        let (router, mut sessions) = (Router::builder().sample_one_in(0).build(), Vec::new());
        for role in roles {
            let session = router.open(&role.client_id, SessionOptions::new())?;
            assert_eq!(
                session.key().index(),
                sessions.len(),
                "a new router numbers its sessions in order"
            );
            for filter in &role.filters {
                session.subscribe(SubscriptionFilter::new(filter)?, SubscriptionOptions::new())?;
            }
            sessions.push((session, role.is_sure.then_some(role.whom)));
        }
        Ok(Self { router, sessions })
    }

    pub(super) fn subscriptions(&self) -> usize {
        self.router.stats().subscriptions
    }
}

impl Remote<'_> {
    /// Publishes on schedule, and waits for the last receipt.
    pub(super) async fn publish(&self, schedule: &Schedule) -> Result<()> {
        let (shared, mut routing) = (&*self.shared, self.oracle.router.publisher());
        let most_copies = WINDOW_BYTES / shared.settings.payload_size as u64;
        let (mut sent, mut copies, mut is_moving) = (0, 0, true);
        shared.first_sequence.store(schedule.sequence(0), Relaxed);
        while is_moving && sent < schedule.messages {
            let now = shared.ledgers.now();
            let (due, position) =
                (schedule.due(sent, now), schedule.position(sent, self.lines.len()));
            if schedule.is_over(now) {
                break;
            } else if due > now {
                match schedule.sleep_before(sent, now, SLACK) {
                    Some(wait) => sleep(wait).await,
                    None => yield_now().await,
                }
                continue;
            }
            // Where there is a publisher for each topic, each keeps to its own.
            let turn = if self.publishers == self.lines.len() {
                position
            } else {
                sent as usize % self.publishers
            };
            let probe =
                Probe { publisher: turn as u32, sequence: schedule.sequence(sent), sent: due };
            let line = self.lines[position];
            {
                let mut ledger = shared.ledger();
                let routed = routing.route(
                    Message::new(TopicName::new(line.topic)?, "").by_broker(),
                    |to, _| {
                        let Some(whom) = self.oracle.sessions[to.session.index()].1 else { return };
                        ledger.owe(&probe, Some(whom), 1);
                        line.sample.into_iter().for_each(|sample| ledger.witness(sample, whom));
                    },
                )?;
                ledger.publish(routed.matches, line.sample);
                (sent, copies) = (sent + 1, copies + routed.reached as u64);
            }
            is_moving = self
                .hand_over(turn, line.topic, Content::Probe(probe, schedule.is_paced()))
                .await
                && (schedule.is_paced()
                    || self.await_progress((WINDOW * (copies / sent + 1)).min(most_copies)).await);
        }
        shared.ledger().last_publish = shared.ledgers.now();
        shared.season.end();
        if !(is_moving && self.await_progress(0).await) {
            note!("warning: the broker made no progress for {:?}", shared.settings.patience);
        }
        sleep(AFTERMATH).await;
        let unfinished = shared.unfinished.load(Relaxed);
        ensure!(unfinished <= 0, "it left {unfinished} handshakes unfinished");
        Ok(())
    }

    /// Stores the workload's retained messages, or deletes those that have been stored.
    pub(super) async fn set_retained(&self, content: Content) -> Result<()> {
        const STALLED: &str = "it made no progress with the retained messages";
        let is_wanted = |&(number, _): &(usize, &str)| match content {
            Content::Clear => number < self.stored.load(Relaxed),
            _ => !run::is_interrupted(),
        };
        for (number, topic) in self.workload.retained.iter().enumerate().take_while(is_wanted) {
            self.stored.fetch_max(number + 1, Relaxed);
            let is_taken = self.hand_over(number % self.publishers, topic, content).await;
            ensure!(is_taken && self.await_progress(WINDOW).await, STALLED);
        }
        ensure!(self.stored.load(Relaxed) == 0 || self.await_progress(0).await, STALLED);
        Ok(())
    }

    /// Queues a message for a publisher. Says no if the broker has stalled.
    async fn hand_over(&self, publisher: usize, topic: &str, content: Content) -> bool {
        let publisher = &self.clients[self.clients.len() - self.publishers + publisher];
        self.shared.unfinished.fetch_add(1, Relaxed);
        match timeout(self.shared.settings.patience, publisher.send((topic.into(), content))).await
        {
            // A client that has failed gets a moment to say why.
            Ok(Err(_)) => timeout(AFTERMATH, std::future::pending()).await.unwrap_or(false),
            queued => queued.is_ok(),
        }
    }

    /// Waits until at most this much is outstanding. Says no if the broker has stalled.
    async fn await_progress(&self, most: u64) -> bool {
        let (shared, mut last) = (&*self.shared, None::<(u64, Instant)>);
        loop {
            let outstanding = shared.ledger().counts.outstanding(0)
                + shared.unfinished.load(Relaxed).max(0) as u64;
            if outstanding <= most {
                return true;
            }
            last.take_if(|&mut (least, _)| outstanding < least);
            let deadline = last.get_or_insert_with(|| (outstanding, Instant::now())).1
                + shared.settings.patience;
            if Instant::now() >= deadline
                || timeout_at(deadline, shared.progress.notified()).await.is_err()
            {
                return false;
            }
        }
    }
}
