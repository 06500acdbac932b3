//! How a run checks itself: counts of every copy, and a naive matcher for a sample.

mod counts;
mod latencies;
mod ledger;
pub(crate) mod naive;
mod samples;

pub(crate) use self::counts::{Counts, Faults};
pub(crate) use self::latencies::{Latencies, Percentiles, record};
pub(crate) use self::ledger::{Highest, Ledger, Ledgers, Probe};
pub(crate) use self::samples::{Digest, Line, Samples, Whom, complaint};
