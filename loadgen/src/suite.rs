//! The three shapes of the Open MQTT Benchmark Suite.

use crate::Workload;

pub(crate) const FAN_OUT_TOPICS: usize = 5;

/// One member of the group for this many publishers.
pub(crate) const PUBLISHERS_A_MEMBER: usize = 100;

pub(crate) fn fan_out(workload: &mut Workload, subscribers: usize) {
    for topic in 0..FAN_OUT_TOPICS {
        workload.publish(format_args!("test/{topic}"));
        (0..subscribers)
            .for_each(|subscriber| workload.subscribe(subscriber, format_args!("test/{topic}")));
    }
}

pub(crate) fn point_to_point(workload: &mut Workload, pairs: usize) {
    for pair in 0..pairs {
        workload.subscribe(pair, format_args!("test/{pair}"));
        workload.publish(format_args!("test/{pair}"));
    }
}

pub(crate) fn fan_in(workload: &mut Workload, publishers: usize) {
    for member in 0..publishers.div_ceil(PUBLISHERS_A_MEMBER) {
        workload.subscribe(member, "$share/benchmark/test/#");
    }
    (0..publishers).for_each(|publisher| workload.publish(format_args!("test/{publisher}")));
}
