//! Tests of what a whole process shares: the allocator's counts, and the gauges' totals. Each runs
//! in a process of its own.

mod counted;
mod memory;
mod metrics;

use std::alloc::System;

use rusty_fork::rusty_fork_test;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use topicroute_dispatch::{Bytes, Message};
use topicroute_topic::TopicName;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Each type of payload would compile the router again, so all the tests have this one.
fn message<'a>(topic: &'a str, payload: &'static str) -> Message<'a, Bytes> {
    Message::new(TopicName::new(topic).unwrap(), Bytes::from(payload))
}

rusty_fork_test! {
    #[test]
    fn the_budget_counts_within_one_and_a_half_times_the_real_memory() {
        counted::compare_each_load();
    }

    #[test]
    fn a_router_with_one_session_is_small() {
        memory::weigh_one_session();
    }

    #[test]
    fn ended_sessions_give_their_memory_back() {
        memory::end_sessions();
    }

    #[test]
    fn drained_inboxes_give_their_memory_back() {
        memory::drain_inboxes();
    }

    #[test]
    fn metrics_follow_the_stats_and_the_clock_and_are_all_documented() {
        metrics::record_and_compare();
    }
}
