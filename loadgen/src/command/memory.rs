//! What the operating system says of memory.

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// A subscription's text, session, inbox and consumer task, with a margin.
const BYTES_FOR_A_SUBSCRIBER: u64 = 1500;

pub(super) fn ensure_room_for(subscribers: usize) -> Result<()> {
    let mut system = System::new();
    system.refresh_memory();
    let needed = (subscribers as u64).saturating_mul(BYTES_FOR_A_SUBSCRIBER);
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    ensure!(
        needed <= total || !sysinfo::IS_SUPPORTED_SYSTEM,
        "this run needs about {} of memory, and the machine has {}; lower --scale",
        HumanBytes(needed),
        HumanBytes(total),
    );
    Ok(())
}

/// Runs `work`, and gives the growth of resident memory meanwhile.
pub(super) fn growth<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let (before, result) = (resident_bytes(), work());
    (result, resident_bytes().saturating_sub(before))
}

fn resident_bytes() -> u64 {
    let Ok(process) = sysinfo::get_current_pid() else { return 0 };
    let (mut system, memory) = (System::new(), ProcessRefreshKind::nothing().with_memory());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, memory);
    system.process(process).map_or(0, |process| process.memory())
}
