//! Carries out a plan: subscribes, then publishes, then listens until all is quiet.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio::sync::{Barrier, watch};
use tokio::time::{Instant, sleep_until};
use topicroute::trie::Trie;
use topicroute::{Limits, TopicName};
use topicroute_cli::progress;
use topicroute_cli::text::quoted;
use topicroute_wire::Publish;

use super::answer::Answer;
use super::connection::Connection;
use super::plan::Plan;
use super::target::Targets;

/// What happened, in the plan's numbering.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) subacks: Vec<Option<Answer>>,
    /// For each probe, the answer in each round.
    pub(super) pubacks: Vec<Vec<Answer>>,
    /// Each probe and connection that it came to intact.
    pub(super) arrivals: BTreeSet<(usize, usize)>,
    /// Those that came retained or on another topic, with the start of that topic.
    pub(super) altered: BTreeMap<(usize, usize), String>,
    /// How many `$` messages came for each watch.
    pub(super) heard: Vec<u64>,
    /// For each connection, the first `$` topic that came though none of its filters matches.
    pub(super) strays: BTreeMap<usize, String>,
    /// Other clients' messages, retained ones included.
    pub(super) foreign: u64,
}

/// One round.
struct Trial<'a> {
    plan: &'a Plan,
    targets: &'a Targets,
    outcome: &'a RefCell<Outcome>,
    /// When a probe last came to a connection for the first time.
    last_news: Cell<Instant>,
    /// The `$` filters with their connections, and the watches.
    dollar_filters: &'a Trie<usize>,
    watches: &'a Trie<usize>,
    /// Every connection meets here once it has subscribed, and again once it has caught up.
    meeting: Barrier,
    stage: watch::Sender<Stage>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Started,
    Published,
    Quiet,
}

pub(super) async fn run(plan: &Plan, targets: &Targets, wait: Duration) -> Result<Outcome> {
    let (dollar_filters, watches) = (Trie::new(), Trie::new());
    for one in plan.subscriptions.iter().filter(|one| one.as_sent.filter().starts_with_dollar()) {
        dollar_filters.insert(one.as_sent.filter(), one.connection);
    }
    for (index, watch) in plan.watches.iter().enumerate() {
        watches.insert(&watch.topics, index);
    }
    let (subacks, heard) = (vec![None; plan.subscriptions.len()], vec![0; plan.watches.len()]);
    let pubacks = vec![Vec::new(); plan.probes.len()];
    let outcome = RefCell::new(Outcome { subacks, pubacks, heard, ..Outcome::default() });
    for connections in &plan.rounds {
        let trial = Trial {
            plan,
            targets,
            outcome: &outcome,
            last_news: Cell::new(Instant::now()),
            dollar_filters: &dollar_filters,
            watches: &watches,
            meeting: Barrier::new(connections.len() + 1),
            stage: watch::Sender::new(Stage::Started),
        };
        let subscribers = try_join_all(connections.clone().map(|number| trial.subscriber(number)));
        tokio::try_join!(subscribers, trial.publisher(wait))?;
    }
    Ok(outcome.into_inner())
}

impl Trial<'_> {
    async fn subscriber(&self, number: usize) -> Result<()> {
        let mut connection = self.subscribe(number).await?;
        let mut stage = self.stage.subscribe();
        for next in [Stage::Published, Stage::Quiet] {
            // Retained messages, and then the probes, may be far behind on a busy connection.
            connection.catch_up().await.context("while listening")?;
            let reached = async {
                self.meeting.wait().await;
                stage.wait_for(|&stage| stage >= next).await.map(drop)
            };
            tokio::select! {
                reached = reached => reached?,
                error = connection.listen() => return Err(error.context("while listening")),
            }
        }
        connection.close().await;
        Ok(())
    }

    /// Some brokers refuse by closing the connection. It then starts again without that filter.
    async fn subscribe(&self, number: usize) -> Result<Connection<'_, impl FnMut(&Publish<'_>)>> {
        'again: loop {
            let client_id = format!("audit{}s{number}", self.plan.run);
            let on_message = move |message: &Publish<'_>| self.receive(number, message);
            let mut connection =
                Connection::open(&self.targets.subscriber, client_id, on_message).await?;
            for &index in &self.plan.connections[number] {
                if self.outcome.borrow().subacks[index].as_ref().is_some_and(Answer::is_refusal) {
                    continue;
                }
                let subscription = &self.plan.subscriptions[index];
                let filter = subscription.as_sent.as_str();
                let answer = (connection.subscribe(filter, subscription.options).await)
                    .with_context(|| format!("while subscribing to {}", quoted(filter)))?;
                if self.outcome.borrow_mut().subacks[index].insert(answer).closed {
                    continue 'again;
                }
            }
            return Ok(connection);
        }
    }

    /// One probe at a time, which is gentle, and ties a closed connection to its cause.
    async fn publisher(&self, wait: Duration) -> Result<()> {
        let spinner = progress::spinner("Subscribing");
        self.meeting.wait().await;
        drop(spinner);

        let (bar, mut open) = (progress::bar("Publishing", self.plan.probes.len()), None);
        for (index, probe) in self.plan.probes.iter().enumerate() {
            let client_id = format!("audit{}p", self.plan.run);
            let mut connection = match open.take() {
                Some(connection) => connection,
                None => {
                    Connection::open(&self.targets.publisher, client_id, |_: &Publish<'_>| ())
                        .await?
                }
            };
            let topic = probe.topic.as_str();
            let answer = (connection.publish(topic, &self.plan.payload(index)).await)
                .with_context(|| format!("while publishing to {}", quoted(topic)))?;
            open = Some(connection).filter(|_| !answer.closed);
            self.outcome.borrow_mut().pubacks[index].push(answer);
            bar.inc(1);
        }
        if let Some(connection) = open {
            connection.close().await;
        }
        drop(bar);

        let _spinner = progress::spinner("Listening");
        self.stage.send_replace(Stage::Published);
        self.meeting.wait().await;
        self.last_news.set(Instant::now());
        // This ends, since each probe is news to each connection only once.
        while self.last_news.get().elapsed() < wait {
            sleep_until(self.last_news.get() + wait).await;
        }
        self.stage.send_replace(Stage::Quiet);
        Ok(())
    }

    fn receive(&self, connection: usize, message: &Publish<'_>) {
        let outcome = &mut *self.outcome.borrow_mut();
        if let Some(probe) = self.plan.probe_with(message.payload) {
            if message.retain || message.topic != self.plan.probes[probe].topic.as_str() {
                let how = if message.retain { "retained, " } else { "" };
                let how = || format!("{how}on {}", quoted(message.topic));
                outcome.altered.entry((probe, connection)).or_insert_with(how);
            } else if outcome.arrivals.insert((probe, connection)) {
                self.last_news.set(Instant::now());
            }
            return;
        }
        outcome.foreign += 1;
        let topic = TopicName::new_within(message.topic, Limits::PROTOCOL);
        let Some(topic) = topic.ok().filter(|topic| topic.starts_with_dollar()) else { return };
        self.watches.for_each_match(topic, |watch| outcome.heard[watch] += 1);
        let mut is_asked_for = false;
        self.dollar_filters.for_each_match(topic, |owner| is_asked_for |= owner == connection);
        if !is_asked_for {
            outcome.strays.entry(connection).or_insert_with(|| topic.to_string());
        }
    }
}
