//! What a run will need of memory, and what the operating system says of a process.

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use topicroute::{Payload, Router};

use crate::workload::Size;

/// A session, its inbox and its consumer's task.
const SUBSCRIBER: f64 = 950.0;
/// A client's task, its buffers and what is expected for it.
const CONNECTION: f64 = 6000.0;
const SUBSCRIPTION: f64 = 60.0;
const FILTER_LEVEL: f64 = 40.0;
/// Its place in the list, and in the set that counts the different ones.
const TOPIC: f64 = 80.0;
const RETAINED: f64 = 500.0;
/// A publisher's cache, and its and a consumer's counts.
const THREAD: f64 = 2e6;

/// Inboxes may hold up to the first, and a run needs room for the second.
const USUAL_BUDGET: f64 = (1 << 30) as f64;
const LEAST_BUDGET: f64 = (64 << 20) as f64;

/// Refuses a run that cannot fit in what is `available`. Gives a memory budget for its inboxes.
pub(crate) fn ensure_room(
    size: &Size,
    (threads, batch): (usize, usize),
    available: Option<u64>,
    remedy: &str,
) -> Result<usize> {
    let (payload, threads) = (size.largest_payload as f64, threads as f64);
    let standing = size.subscribers * SUBSCRIBER
        + size.connections * CONNECTION
        + (size.subscriptions * SUBSCRIPTION
            + size.filter_levels * FILTER_LEVEL
            + 2.5 * size.filter_bytes)
        + (size.topics * TOPIC + size.topic_bytes)
        + (size.retained * (RETAINED + payload) + 3.0 * size.retained_bytes)
        + threads * THREAD;
    let least_budget = LEAST_BUDGET + 3.0 * payload * threads * batch as f64;
    let available = available.map_or(f64::MAX, |bytes| bytes as f64);
    ensure!(
        standing + least_budget <= available,
        "this run needs about {} of memory, and {} is available; {remedy}, or pass --no-memory-check",
        HumanBytes((standing + least_budget) as u64),
        HumanBytes(available as u64),
    );
    Ok(((available - standing) / 2.0).min(USUAL_BUDGET).max(least_budget) as usize)
}

/// `None` where the system does not say.
pub(crate) fn available() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    let allowed =
        system.cgroup_limits().map_or(u64::MAX, |it| it.total_memory.saturating_sub(it.rss));
    Some(system.available_memory()).filter(|&bytes| bytes > 0).map(|bytes| bytes.min(allowed))
}

/// A router whose only limit is this budget.
pub(crate) fn router<P: Payload>(budget: usize) -> Router<P> {
    let unlimited = Router::builder().max_sessions(usize::MAX).max_groups(usize::MAX);
    let unlimited = unlimited.max_retained_messages(usize::MAX).max_retained_bytes(usize::MAX);
    unlimited.memory_budget(budget).build()
}

/// Runs `work`, and gives the growth of resident memory meanwhile.
pub(crate) fn growth<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let (before, result) = (resident(), work());
    (result, resident().saturating_sub(before))
}

pub(crate) fn resident() -> u64 {
    Usage::of(std::process::id()).map_or(0, |usage| usage.resident_bytes)
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    /// User and system time, over all its threads.
    pub(crate) cpu: Duration,
    pub(crate) resident_bytes: u64,
}

impl Usage {
    pub(crate) fn of(process: u32) -> Option<Self> {
        let (process, mut system) = (Pid::from_u32(process), System::new());
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, wanted);
        let process = system.process(process)?;
        Some(Self {
            cpu: Duration::from_millis(process.accumulated_cpu_time()),
            resident_bytes: process.memory(),
        })
    }
}
