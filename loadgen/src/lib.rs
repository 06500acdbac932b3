//! The `topicroute-loadgen` command. It promises no API: its workloads are here for the benchmarks.
//!
//! ```
//! use topicroute_loadgen::{Scenario, Workload};
//!
//! let workload = Workload::generate(Scenario::Wild, 0.01, 1);
//! assert_eq!(workload.subscriptions().len(), 2000);
//! assert!(workload.topics().all(|topic| topic.split('/').count() == 6));
//! ```

#![forbid(unsafe_code)]
// These macros panic on a closed stream.
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod behavior;
mod check;
mod clients;
mod clock;
mod command;
mod files;
mod infer;
mod local;
mod memory;
mod mix;

mod report;
mod run;
mod scenario;
mod track;
mod values;
mod workload;

pub use command::main;
pub use files::InputError;
pub use scenario::Scenario;
pub use workload::Workload;
