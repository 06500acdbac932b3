//! The whole path: publishers, the router, and consumers.

use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::HumanCount;
use topicroute::{Router, Session, SessionOptions, SubscriptionFilter, SubscriptionOptions};
use topicroute_loadgen::Workload;

use super::consumers::Consumers;
use super::ledger::Probe;
use super::plan::{self, Plan};
use super::publishers::{Traffic, WINDOW};
use super::report::{self, Report, Totals};
use super::{memory, progress};

const UPKEEP_EVERY: Duration = Duration::from_millis(100);

pub(super) fn run(workload: &Workload, plan: &Plan) -> Result<Report> {
    let router = &Router::new();
    router.maintain();
    let (sessions, resident_growth) = memory::growth(|| subscribe(router, workload, plan));
    let consumers =
        progress::during("Starting consumers", || Consumers::start(sessions?, plan.threads))?;
    let topics: Vec<&str> = workload.topics().collect();
    plan::catch_interrupts()?;
    router.maintain();

    let (started, queued) = (Instant::now(), AtomicU64::new(0));
    let traffic = Traffic { router, consumers: &consumers, plan, started, queued };
    let finishes = publish(&traffic, &topics);
    traffic.await_consumers(0);
    let queued = traffic.queued.into_inner();
    let ledger = consumers.finish();
    router.maintain();

    let ended = finishes.iter().map(|&(_, finished)| finished).chain(ledger.last_receipt).max();
    let published = plan.shares(&topics).zip(&finishes);
    let published = published.flat_map(|(share, &(sent, _))| share.iter().take(sent as usize));
    let stats = router.stats();
    let totals = Totals {
        match_only: false,
        subscriptions: stats.subscriptions,
        publishes: stats.publishes,
        distinct_topics: report::count_distinct(published),
        matches: stats.matches,
        unmatched: stats.unmatched,
        deliveries: ledger.received,
        dropped: stats.dropped(),
        lost: ledger.lost(queued),
        duplicated: ledger.duplicated,
        reordered: ledger.reordered,
    };
    Ok(Report::new(
        plan,
        totals,
        ended.unwrap_or(started) - started,
        Some(resident_growth),
        &ledger.latency,
    ))
}

/// Opens a session for each subscriber, with room for all that the publishers can have under way.
fn subscribe(
    router: &Router<Probe>,
    workload: &Workload,
    plan: &Plan,
) -> Result<Vec<Session<Probe>>> {
    let options = SessionOptions::new()
        .max_inbox_messages(WINDOW as usize + plan.threads * plan.batch)
        .max_inbox_bytes(usize::MAX)
        .max_subscriptions(workload.subscriptions().len());
    let bar = progress::bar("Subscribing", workload.subscriptions().len());
    let mut sessions = Vec::new();
    for (subscriber, filter) in bar.wrap_iter(workload.subscriptions()) {
        if subscriber == sessions.len() {
            sessions.push(router.open(&subscriber.to_string(), options.clone())?);
        }
        sessions[subscriber]
            .subscribe(SubscriptionFilter::new(filter)?, SubscriptionOptions::new())?;
    }
    Ok(sessions)
}

/// Runs the publishers, and meanwhile the router's upkeep and the status line.
fn publish(traffic: &Traffic<'_>, topics: &[&str]) -> Vec<(u64, Instant)> {
    let status = progress::spinner("Publishing");
    thread::scope(|scope| {
        let spawn = |(thread, share)| scope.spawn(move || traffic.publish(thread, share));
        let publishers: Vec<_> = traffic.plan.shares(topics).enumerate().map(spawn).collect();
        while !publishers.iter().all(|publisher| publisher.is_finished()) {
            thread::sleep(UPKEEP_EVERY);
            traffic.router.maintain();
            let stats = traffic.router.stats();
            let (publishes, deliveries) =
                (HumanCount(stats.publishes), HumanCount(stats.deliveries));
            status.set_message(format!("{publishes} publishes, {deliveries} deliveries"));
        }
        publishers
            .into_iter()
            .map(|thread| thread.join().expect("publishers do not panic"))
            .collect()
    })
}
