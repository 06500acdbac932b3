//! Where a run took place. It holds nothing that names the machine or its user.

use std::fmt;
use std::num::NonZero;

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Machine {
    cpu: String,
    /// Those that the process may use.
    cores: usize,
    memory_bytes: u64,
    os: String,
    architecture: String,
    pub(super) loadgen_version: String,
    pub(super) debug_build: bool,
}

impl Machine {
    pub(super) fn this_one() -> Self {
        let wanted = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        let system =
            System::new_with_specifics(wanted.with_memory(MemoryRefreshKind::nothing().with_ram()));
        Self {
            cpu: system.cpus().first().map_or("", |cpu| cpu.brand().trim()).to_owned(),
            cores: std::thread::available_parallelism().map_or(1, NonZero::get),
            memory_bytes: system.total_memory(),
            os: System::long_os_version().unwrap_or_default(),
            architecture: System::cpu_arch(),
            loadgen_version: env!("CARGO_PKG_VERSION").to_owned(),
            debug_build: cfg!(debug_assertions),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, cores, os, architecture, .. } = self;
        write!(
            out,
            "{cpu}, {cores} cores, {}, {os} on {architecture}",
            HumanBytes(self.memory_bytes)
        )
    }
}
