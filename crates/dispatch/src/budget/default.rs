//! A budget that fits the machine.

use std::sync::OnceLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// What is assumed of a system that does not tell its memory.
const ASSUMED_MEMORY: u64 = 2 << 30;

/// Left to the rest of the process, before the budget takes half of what remains.
const SPARED: u64 = 512 << 20;

/// A quarter of the memory that this process may use, rising to nearly half on a large machine.
pub(crate) fn default_budget() -> usize {
    static LIMIT: OnceLock<u64> = OnceLock::new();
    let limit = *LIMIT.get_or_init(memory_limit);
    (limit / 4).max(limit.saturating_sub(SPARED) / 2).min(isize::MAX as u64) as usize
}

/// The least of the machine's memory, the cgroup's, and the process's resource limits.
fn memory_limit() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
        let (this, nothing) = (ProcessesToUpdate::Some(&[pid]), ProcessRefreshKind::nothing());
        system.refresh_processes_specifics(this, false, nothing.without_tasks());
        system.process(pid)?.cgroup_limits()
    });
    let limits = [system.total_memory()].into_iter().chain(cgroup.map(|it| it.total_memory));
    limits.chain(resource_limits()).filter(|&limit| limit > 0).min().unwrap_or(ASSUMED_MEMORY)
}

#[cfg(target_os = "linux")]
fn resource_limits() -> impl Iterator<Item = u64> {
    let limits = [rlimit::Resource::DATA, rlimit::Resource::AS].map(|it| it.get_soft().ok());
    limits.into_iter().flatten().filter(|&limit| limit != rlimit::INFINITY)
}

#[cfg(not(target_os = "linux"))]
fn resource_limits() -> impl Iterator<Item = u64> {
    std::iter::empty()
}
