//! A scenario over real connections, against any broker.

mod books;
mod client;
mod target;
mod traffic;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use indicatif::HumanCount;
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, Sender};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use topicroute_common::wire::Version;
use topicroute_loadgen::Workload;

use self::books::{ANY_MEMBER, Books};
use self::client::{Client, Job};
pub(super) use self::target::{Target, fit};
use self::traffic::Oracle;
use super::plan::{self, Plan};
use super::progress;
use super::report::{Network, Report};

/// The most connections being set up at once, which is within a broker's usual listen backlog.
const CONNECTING: usize = 64;

/// How long the broker has to answer a CONNECT and a SUBSCRIBE.
const HANDSHAKE: Duration = Duration::from_secs(30);

/// The most messages that wait for one publisher.
const JOBS: usize = 256;

struct Shared {
    target: Target,
    /// What the times in payloads count from.
    origin: Instant,
    books: Mutex<Books>,
    /// Told of each change to the books.
    progress: Notify,
}

pub(super) fn run(
    target: Target,
    workload: &Workload,
    publishers: usize,
    plan: &Plan,
) -> Result<Report> {
    let mut runtime =
        if plan.threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = runtime.worker_threads(plan.threads).enable_all().build()?;
    let mut subscribers: Vec<Vec<String>> = Vec::new();
    for (subscriber, filter) in workload.subscriptions() {
        subscribers.resize_with(subscribers.len().max(subscriber + 1), Vec::new);
        subscribers[subscriber].push(filter.to_owned());
    }
    let (oracle, topics) = (Oracle::new(&subscribers)?, Vec::from_iter(workload.topics()));
    let books = Mutex::new(Books::new());
    let shared =
        Arc::new(Shared { target, origin: Instant::now(), books, progress: Notify::new() });

    let connections = subscribers.len() + publishers;
    let run = runtime.block_on(async {
        let mut running = JoinSet::new();
        let filters = subscribers.into_iter().chain(vec![Vec::new(); publishers]);
        let clients = connect_all(&shared, filters.collect(), &mut running).await?;
        eprintln!("Connected {} clients", HumanCount(connections as u64));
        plan::catch_interrupts()?;
        let (spinner, publishers) = (progress::spinner("Publishing"), &clients[connections - publishers..]);
        let outcome = tokio::select! {
            outcome = traffic::drive(&shared, &oracle, &topics, publishers, plan) => outcome?,
            Some(ended) = running.join_next() => return Err(ended?.expect_err("its jobs are still open")),
        };
        drop((spinner, clients));
        eprintln!("Disconnecting");
        _ = timeout(Duration::from_secs(5), running.join_all()).await;
        Ok(outcome)
    });
    let Target { name, version, qos, payload_size, .. } = &shared.target;
    let (totals, elapsed) = run.with_context(|| format!("the broker at {name}"))?;

    let mut report = Report::new(plan, totals, elapsed, None, &shared.books.lock().ledger.latency);
    let protocol = if *version == Version::V5 { "5.0" } else { "3.1.1" };
    let (address, qos, payload_size) = (name.clone(), *qos as u8, *payload_size);
    report.broker = Some(Network { address, protocol, qos, payload_size, connections });
    Ok(report)
}

/// Connects a client for each list of filters, and gives the way to send each one its jobs. Each
/// runs from the moment that it has subscribed, so as to keep its connection alive.
async fn connect_all(
    shared: &Arc<Shared>,
    clients: Vec<Vec<String>>,
    running: &mut JoinSet<Result<()>>,
) -> Result<Vec<Sender<Job>>> {
    let (bar, run, started) =
        (progress::bar("Connecting", clients.len()), fastrand::u32(..), Instant::now());
    let (mut senders, mut connecting, mut waiting) =
        (Vec::new(), JoinSet::new(), clients.into_iter().enumerate());
    loop {
        while connecting.len() < CONNECTING
            && let Some((number, filters)) = waiting.next()
        {
            let due = shared.target.connect_rate.map_or(0.0, |rate| number as f64 / rate);
            let wait = Duration::try_from_secs_f64(due)
                .unwrap_or(Duration::MAX)
                .saturating_sub(started.elapsed());
            let (shared, (sender, jobs)) = (Arc::clone(shared), mpsc::channel(JOBS));
            senders.push(sender);
            connecting.spawn(async move {
                sleep(wait).await;
                let client = timeout(
                    HANDSHAKE,
                    connect(shared, format!("load{run:08x}n{number}"), number, filters),
                );
                let client = client
                    .await
                    .unwrap_or_else(|_| Err(anyhow!("it did not answer in {HANDSHAKE:?}")));
                client.map(|client| (client, jobs))
            });
        }
        let Some(connected) = connecting.join_next().await else { return Ok(senders) };
        let (client, jobs) =
            connected?.with_context(|| format!("after {} connections", running.len()))?;
        running.spawn(client.run(jobs));
        bar.inc(1);
    }
}

async fn connect(
    shared: Arc<Shared>,
    client_id: String,
    number: usize,
    filters: Vec<String>,
) -> Result<Client> {
    let mut client = Client::connect(shared, client_id).await?;
    if let Some(first) = filters.first() {
        let subscriber = if first.starts_with("$share/") { ANY_MEMBER } else { number };
        client.subscribe(subscriber, &filters).await?;
    }
    Ok(client)
}
