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

mod files;
mod scenario;
mod suite;
mod workload;

pub use files::InputError;
pub use scenario::Scenario;
pub use workload::Workload;
