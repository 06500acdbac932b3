//! The workloads of the `topicroute-loadgen` command, for other benchmarks to use.
//!
//! ```
//! use topicroute_loadgen::{Scenario, Workload};
//!
//! let workload = Workload::generate(Scenario::Wild, 0.01, 1);
//! assert_eq!(workload.subscriptions().len(), 2000);
//! assert!(workload.topics().all(|topic| topic.split('/').count() == 6));
//! ```

#![forbid(unsafe_code)]

mod check;
mod command;
mod files;
mod local;
mod memory;
mod mix;
mod remote;
mod report;
mod run;
mod scenario;
mod workload;

#[doc(hidden)]
pub use command::main;
pub use files::InputError;
pub use scenario::Scenario;
pub use workload::Workload;
