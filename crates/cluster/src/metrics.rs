//! Hands the stats to the `metrics` facade. The figures of several nodes in one process add up.

use metrics::{counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;

use crate::{ClusterStats, Loss, Surplus};

const DROPPED: &str = "topicroute_cluster_dropped_total";
const SURPLUS: &str = "topicroute_cluster_surplus_total";

/// A metric's name, its help, and where the stats have it.
type Reading<T> = (&'static str, &'static str, fn(&ClusterStats) -> T);

#[rustfmt::skip]
const COUNTERS: &[Reading<u64>] = &[
    ("topicroute_cluster_link_losses_total",
        "Times that the link to NATS went down.", |s| s.link_losses),
    ("topicroute_cluster_server_errors_total",
        "Errors that the NATS server sent.", |s| s.server_errors),
    ("topicroute_cluster_forwarded_total",
        "Messages that the NATS server is known to have taken.", |s| s.forwarded),
    ("topicroute_cluster_received_total",
        "Copies that came from the NATS server, wanted or not.", |s| s.received),
    ("topicroute_cluster_passed_on_total",
        "Copies sent on because their group's last member here had left.", |s| s.passed_on),
];

#[rustfmt::skip]
const GAUGES: &[Reading<usize>] = &[
    ("topicroute_cluster_link_up",
        "1 while messages are forwarded through a NATS server.", |s| s.is_link_up.into()),
    ("topicroute_cluster_bucket_up",
        "1 while the node follows the bucket of retained messages.", |s| s.is_bucket_up.into()),
    ("topicroute_cluster_buffered_bytes",
        "Messages that the NATS server is not yet known to have.", |s| s.buffered_bytes),
    ("topicroute_cluster_buffer_limit_bytes",
        "The limit on buffered messages.", |s| s.buffer_limit),
    ("topicroute_cluster_filters",
        "Different plain filters on this node.", |s| s.filters),
    ("topicroute_cluster_subscriptions",
        "NATS subscriptions that stand for the plain filters.", |s| s.subscriptions),
    ("topicroute_cluster_widened_subscriptions",
        "NATS subscriptions that stand for several filters.", |s| s.widened_subscriptions),
    ("topicroute_cluster_subscription_budget",
        "The limit on NATS subscriptions for plain filters.", |s| s.subscription_budget),
    ("topicroute_cluster_groups",
        "Shared groups with a member here, each a queue subscription.", |s| s.groups),
    ("topicroute_cluster_unstored_retained",
        "Retained changes that the bucket is not yet known to have.", |s| s.unstored_retained),
];

/// Remembers what the recorder was last told, and takes its share out of the gauges when dropped.
#[derive(Default)]
pub(crate) struct Reporter(ClusterStats);

impl Reporter {
    pub(crate) fn report(&mut self, now: ClusterStats) {
        let before = &self.0;
        for &(name, help, read) in COUNTERS {
            describe_counter!(name, help);
            counter!(name).increment(read(&now) - read(before));
        }
        describe_counter!(DROPPED, "Messages dropped or refused between nodes.");
        report_reasons(DROPPED, Loss::LABELS, &before.losses, &now.losses);
        describe_counter!(SURPLUS, "Copies received that the node had no use for.");
        report_reasons(SURPLUS, Surplus::LABELS, &before.surpluses, &now.surpluses);
        report_gauges(before, &now);
        self.0 = now;
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        report_gauges(&self.0, &ClusterStats::default());
    }
}

fn report_reasons(name: &'static str, labels: &[&'static str], before: &[u64], now: &[u64]) {
    for (index, &label) in labels.iter().enumerate() {
        counter!(name, "reason" => label).increment(now[index] - before[index]);
    }
}

/// A gauge is set whole, since the recorder may have missed the earlier changes.
fn report_gauges(before: &ClusterStats, now: &ClusterStats) {
    static TOTALS: Mutex<[u128; GAUGES.len()]> = Mutex::new([0; GAUGES.len()]);
    for (&(name, help, read), total) in GAUGES.iter().zip(TOTALS.lock().iter_mut()) {
        *total = *total + read(now) as u128 - read(before) as u128;
        describe_gauge!(name, help);
        gauge!(name).set(*total as f64);
    }
}
