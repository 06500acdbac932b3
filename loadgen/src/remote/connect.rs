//! Who the clients are, and bringing them all in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc::{self, Sender};
use tokio::task::JoinSet;
use tokio::time::sleep;
use topicroute_cli::progress;
use topicroute_cli::text::quoted;

use super::Shared;
use super::client::Client;
use super::packets::Job;
use crate::Workload;
use crate::check::{Whom, naive};
use crate::run;
use crate::scenario::Habit;

/// The most connections being set up at once, which is within a broker's usual listen backlog.
const CONNECTING: usize = 64;

/// The most messages that wait for one publisher.
const JOBS: usize = 256;

pub(super) struct Role {
    pub(super) client_id: String,
    /// A publisher has none.
    pub(super) filters: Vec<String>,
    pub(super) habit: Habit,
    pub(super) stagger: Duration,
    pub(super) whom: Whom,
    /// Whether every copy for `whom` has to arrive.
    pub(super) is_sure: bool,
}

/// The subscribers in order, and then the publishers.
pub(super) fn roles(workload: &Workload, publishers: usize, shared: &Shared) -> Result<Vec<Role>> {
    let mut all: Vec<Vec<String>> = Vec::new();
    for (subscriber, filter) in workload.subscriptions() {
        all.resize_with(all.len().max(subscriber + 1), Vec::new);
        all[subscriber].push(filter.to_owned());
    }
    all.resize_with(all.len() + publishers, Vec::new);
    let prefix = fastrand::u32(..);
    let role = |(number, filters): (usize, Vec<String>)| {
        let group = filters.iter().find(|filter| naive::is_shared(filter)).map(String::as_str);
        ensure!(
            group.is_none() || filters.len() == 1,
            "a copy on the wire does not say which group it is for, so with --broker {} has to be its subscriber's only filter",
            quoted(group.unwrap_or_default()),
        );
        let (habit, whom) = (workload.habit(number), Whom::new(number, group));
        let is_sure = Shared::is_sure(habit, shared.settings.qos)
            && !shared.ledgers.samples.has_unsure_member(whom);
        let (client_id, stagger) = (format!("load{prefix:08x}n{number}"), workload.stagger(number));
        Ok(Role { client_id, filters, habit, stagger, whom, is_sure })
    };
    all.into_iter().enumerate().map(role).collect()
}

/// Connects a client for each role, and adds the way to send each one its jobs. Each runs from the
/// moment that it has subscribed, so as to keep its connection alive.
pub(super) async fn all(
    shared: &Arc<Shared>,
    roles: Vec<Role>,
    senders: &mut Vec<Sender<Job>>,
    running: &mut JoinSet<Result<()>>,
) -> Result<()> {
    let (bar, started) = (progress::bar("Connecting", roles.len()), Instant::now());
    let (mut connecting, mut waiting) = (JoinSet::new(), roles.into_iter());
    loop {
        while connecting.len() < CONNECTING
            && !run::is_interrupted()
            && let Some(role) = waiting.next()
        {
            let due = shared.target.connect_rate.map_or(0.0, |rate| senders.len() as f64 / rate);
            let wait = Duration::try_from_secs_f64(due)
                .unwrap_or(Duration::MAX)
                .saturating_sub(started.elapsed());
            let (shared, (sender, jobs)) = (Arc::clone(shared), mpsc::channel(JOBS));
            senders.push(sender);
            connecting.spawn(async move {
                sleep(wait).await;
                Client::connect(shared, role).await.map(|client| (client, jobs))
            });
        }
        let Some(connected) = connecting.join_next().await else { return Ok(()) };
        let (client, jobs) =
            connected?.with_context(|| format!("after {} connections", running.len()))?;
        running.spawn(client.run(jobs));
        bar.inc(1);
    }
}
