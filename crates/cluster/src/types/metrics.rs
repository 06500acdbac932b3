//! Hands the stats to the `metrics` facade. The figures of several nodes in one process add up.

use std::collections::{BTreeMap, BTreeSet};

use metrics::{counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;

use super::stats::{ClusterStats, Loss, PeerStats, Surplus};

const DROPPED: &str = "topicroute_cluster_dropped_total";
const SURPLUS: &str = "topicroute_cluster_surplus_total";

/// A metric's name, its help, and where the stats have it.
type Reading<T, Stats = ClusterStats> = (&'static str, &'static str, fn(&Stats) -> T);

#[rustfmt::skip]
const COUNTERS: &[Reading<u64>] = &[
    ("topicroute_cluster_link_losses_total",
        "Times that the link to NATS went down.", |s| s.link_losses),
    ("topicroute_cluster_server_errors_total",
        "Errors that the NATS server sent.", |s| s.server_errors),
    ("topicroute_cluster_forwarded_total",
        "Messages sent, once for each node.", |s| s.forwarded),
    ("topicroute_cluster_received_total",
        "Copies that came from the NATS server, wanted or not.", |s| s.received),
    ("topicroute_cluster_passed_on_total",
        "Copies sent on because their group's last member here had left.", |s| s.passed_on),
    ("topicroute_cluster_sessions_received_total",
        "Sessions that have come from other nodes.", |s| s.sessions_received),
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
        "Patterns that stand for the plain filters.", |s| s.subscriptions),
    ("topicroute_cluster_widened_subscriptions",
        "Patterns that stand for several filters.", |s| s.widened_subscriptions),
    ("topicroute_cluster_subscription_budget",
        "The limit on patterns for plain filters.", |s| s.subscription_budget),
    ("topicroute_cluster_groups",
        "Shared groups with a member here.", |s| s.groups),
    ("topicroute_cluster_unstored_retained",
        "Retained changes that the bucket is not yet known to have.", |s| s.unstored_retained),
];

/// These have the label `peer`.
#[rustfmt::skip]
const PEER_GAUGES: &[Reading<f64, PeerStats>] = &[
    ("topicroute_cluster_peer_down",
        "1 while another node is taken for dead.", |s| f64::from(!s.is_up)),
    ("topicroute_cluster_peer_lag_messages",
        "Messages at QoS 1 and 2 that another node has yet to route.", |s| s.lag_messages as f64),
    ("topicroute_cluster_peer_lag_seconds",
        "How long the first of those has waited.", |s| s.lag.as_secs_f64()),
];

/// A recorder never forgets a series, so later names than these share one, `other`.
const MOST_PEERS: usize = 1024;

/// Remembers what the recorder was last told, and takes its share out of the gauges when dropped.
#[derive(Default)]
pub(crate) struct Reporter {
    before: ClusterStats,
    peers: BTreeSet<String>,
}

impl Reporter {
    pub(crate) fn report(&mut self, now: ClusterStats) {
        self.report_peers(&now.peers);
        let before = &self.before;
        for &(name, help, read) in COUNTERS {
            describe_counter!(name, help);
            counter!(name).increment(read(&now) - read(before));
        }
        describe_counter!(DROPPED, "Messages dropped or refused between nodes.");
        report_reasons(DROPPED, Loss::LABELS, &before.losses, &now.losses);
        describe_counter!(SURPLUS, "Copies received that the node had no use for.");
        report_reasons(SURPLUS, Surplus::LABELS, &before.surpluses, &now.surpluses);
        report_gauges(before, &now);
        self.before = now;
    }

    /// Those that have left go to zero.
    fn report_peers(&mut self, peers: &[PeerStats]) {
        let room = MOST_PEERS.saturating_sub(self.peers.len());
        let new = peers.iter().map(|peer| &peer.name).filter(|name| !self.peers.contains(*name));
        self.peers.extend(Vec::from_iter(new.take(room).cloned()));
        for &(name, help, read) in PEER_GAUGES {
            describe_gauge!(name, help);
            let mut values = BTreeMap::from_iter(self.peers.iter().map(|peer| (&**peer, 0.0)));
            values.insert("other", 0.0);
            for peer in peers {
                let label = if self.peers.contains(&peer.name) { &peer.name } else { "other" };
                values.entry(label).and_modify(|value| *value = read(peer).max(*value));
            }
            values
                .into_iter()
                .for_each(|(peer, it)| gauge!(name, "peer" => peer.to_owned()).set(it));
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        report_gauges(&self.before, &ClusterStats::default());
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
