//! How a run checks itself: books for every copy, and a naive matcher for a sample.

mod counts;
mod ledger;
pub(crate) mod naive;
mod samples;

pub(crate) use self::counts::{Counts, Faults};
pub(crate) use self::ledger::{Highest, Latencies, Ledger, Ledgers, Nanos, Probe, nanos};
pub(crate) use self::samples::{Digest, Line, Samples, Whom, complaint};
