//! Hands the publishers their messages, at the planned pace or as fast as they are delivered.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};
use topicroute::{
    Message, Router, Session, SessionOptions, SubscriptionFilter, SubscriptionOptions, TopicName,
};

use super::Shared;
use super::books::ANY_MEMBER;
use super::client::Job;
use crate::command::ledger::Probe;
use crate::command::plan::Plan;
use crate::command::publishers::PATIENCE;
use crate::command::report::{self, Totals};

/// Publishing pauses at about this many undelivered messages, or this many bytes of their copies.
/// That is over all subscribers, so a broker may still have to queue more for one that lags.
const WINDOW: u64 = 512;
const WINDOW_BYTES: u64 = 256 << 20;

/// A timer is too coarse for a shorter wait than this, and too deaf to Ctrl-C for a longer one.
const SHORTEST_SLEEP: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A router with the same subscriptions, which says who should get each message.
pub(super) struct Oracle {
    router: Router<&'static str>,
    _sessions: Vec<Session<&'static str>>,
}

impl Oracle {
    pub(super) fn new(subscribers: &[Vec<String>]) -> Result<Self> {
        let (router, mut sessions) = (Router::new(), Vec::new());
        for (number, filters) in subscribers.iter().enumerate() {
            let session = router.open(&number.to_string(), SessionOptions::new())?;
            assert_eq!(session.key().index(), number, "a new router numbers its sessions in order");
            for filter in filters {
                session.subscribe(SubscriptionFilter::new(filter)?, SubscriptionOptions::new())?;
            }
            sessions.push(session);
        }
        Ok(Self { router, _sessions: sessions })
    }
}

/// Publishes as planned and waits for the last receipt. Gives the totals, and how long it took.
pub(super) async fn drive(
    shared: &Shared,
    oracle: &Oracle,
    topics: &[&str],
    publishers: &[Sender<Job>],
    plan: &Plan,
) -> Result<(Totals, Duration)> {
    let (mut routing, started, mut sent, mut copies) =
        (oracle.router.publisher(), Instant::now(), 0, 0);
    let (mut last_publish, mut has_stalled) = (started, false);
    let most_copies = WINDOW_BYTES / shared.target.payload_size as u64;
    while !has_stalled && !plan.is_over(started.elapsed()) {
        let elapsed = started.elapsed();
        let due = plan.due(sent).unwrap_or(elapsed);
        if due > elapsed {
            match (due - elapsed).checked_sub(SHORTEST_SLEEP) {
                Some(wait) => sleep(wait.min(LONGEST_SLEEP)).await,
                None => tokio::task::yield_now().await,
            }
            continue;
        }
        let (topic, count) =
            (topics[(sent % topics.len() as u64) as usize], publishers.len() as u64);
        let probe = Probe {
            publisher: (sent % count) as usize,
            sequence: sent / count + 1,
            sent: started + due,
        };
        let Ok(place) = timeout(PATIENCE, publishers[probe.publisher].reserve()).await else {
            break;
        };
        {
            let mut books = shared.books.lock();
            books.unfinished += 1;
            let routed = routing.route(Message::new(TopicName::new(topic)?, ""), |to, _| {
                books.expect(
                    &probe,
                    if to.group.is_some() { ANY_MEMBER } else { to.session.index() },
                );
            });
            (sent, copies) = (sent + 1, copies + routed?.reached as u64);
        }
        // A client that has failed says why by itself.
        let Ok(place) = place else { return std::future::pending().await };
        place.send((topic.into(), probe));
        last_publish = started + elapsed;
        has_stalled =
            !await_progress(shared, (WINDOW * (copies / sent + 1)).min(most_copies)).await;
    }
    if has_stalled || !await_progress(shared, 0).await {
        eprintln!("warning: the broker made no progress for {PATIENCE:?}, so the run ends here");
    }
    // Time for a surplus copy to show itself.
    sleep(LONGEST_SLEEP).await;

    let (books, stats) = (shared.books.lock(), oracle.router.stats());
    let (lost, duplicated) = books.faults();
    let totals = Totals {
        subscriptions: stats.subscriptions,
        publishes: sent,
        distinct_topics: report::count_distinct(topics.iter().take(sent as usize)),
        matches: stats.matches,
        unmatched: stats.unmatched,
        deliveries: books.ledger.received,
        lost,
        duplicated,
        reordered: books.ledger.reordered,
        ..Totals::default()
    };
    Ok((totals, books.ledger.last_receipt.unwrap_or(started).max(last_publish) - started))
}

/// Waits until at most this much is outstanding. Says no if the broker has stalled.
async fn await_progress(shared: &Shared, outstanding: u64) -> bool {
    let mut last = (u64::MAX, Instant::now());
    loop {
        let now = shared.books.lock().outstanding();
        if now <= outstanding {
            return true;
        } else if now < last.0 {
            last = (now, Instant::now());
        }
        if tokio::time::timeout_at((last.1 + PATIENCE).into(), shared.progress.notified())
            .await
            .is_err()
        {
            return false;
        }
    }
}
