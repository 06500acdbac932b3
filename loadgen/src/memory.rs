//! What a run will need of memory, and what the operating system says of it.

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::run::Settings;
use crate::scenario::Size;

/// A session, its inbox and its consumer's task.
const SUBSCRIBER: f64 = 950.0;
const SUBSCRIPTION: f64 = 60.0;
const FILTER_LEVEL: f64 = 40.0;
/// Its place in the list, and in the set that counts the different ones.
const TOPIC: f64 = 80.0;
const RETAINED: f64 = 500.0;
/// A publisher's cache, and its and a consumer's books.
const THREAD: f64 = 2e6;

/// Inboxes may hold up to the first, and a run needs room for the second.
const USUAL_BUDGET: f64 = (1 << 30) as f64;
const LEAST_BUDGET: f64 = (64 << 20) as f64;

/// Refuses a run that cannot fit. Gives a memory budget for its inboxes.
pub(crate) fn ensure_room(size: &Size, settings: &Settings, remedy: &str) -> Result<usize> {
    let (payload, threads) = (settings.payload_size as f64, settings.threads as f64);
    let standing = size.subscribers * SUBSCRIBER
        + (size.subscriptions * SUBSCRIPTION
            + size.filter_levels * FILTER_LEVEL
            + 2.5 * size.filter_bytes)
        + (size.topics * TOPIC + size.topic_bytes)
        + (size.retained * (RETAINED + payload) + 3.0 * size.retained_bytes)
        + threads * THREAD;
    let least_budget = LEAST_BUDGET + 3.0 * payload * threads * settings.batch as f64;
    let available = if sysinfo::IS_SUPPORTED_SYSTEM { available() as f64 } else { f64::MAX };
    ensure!(
        standing + least_budget <= available,
        "this run needs about {} of memory, and {} is available; {remedy}",
        HumanBytes((standing + least_budget) as u64),
        HumanBytes(available as u64),
    );
    Ok(((available - standing) / 2.0).min(USUAL_BUDGET).max(least_budget) as usize)
}

fn available() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let allowed =
        system.cgroup_limits().map_or(u64::MAX, |it| it.total_memory.saturating_sub(it.rss));
    system.available_memory().min(allowed)
}

/// Runs `work`, and gives the growth of resident memory meanwhile.
pub(crate) fn growth<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let (before, result) = (resident(), work());
    (result, resident().saturating_sub(before))
}

pub(crate) fn resident() -> u64 {
    let Ok(process) = sysinfo::get_current_pid() else { return 0 };
    let (mut system, memory) =
        (System::new(), ProcessRefreshKind::nothing().without_tasks().with_memory());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, memory);
    system.process(process).map_or(0, |process| process.memory())
}
