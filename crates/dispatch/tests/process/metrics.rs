//! What a Prometheus recorder is told.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use topicroute_dispatch::HISTOGRAM_BUCKETS;
use topicroute_dispatch::{Router, SessionOptions, SubscriptionOptions};
use topicroute_topic::SubscriptionFilter;

pub(crate) fn record_and_compare() {
    let with_buckets = |builder: PrometheusBuilder, &(name, buckets): &(&str, &[f64])| {
        builder.set_buckets_for_metric(Matcher::Full(name.to_owned()), buckets).unwrap()
    };
    let recorder =
        HISTOGRAM_BUCKETS.iter().fold(PrometheusBuilder::new(), with_buckets).build_recorder();
    let value = |name: &str| {
        let page = recorder.handle().render();
        let line = page.lines().find_map(|line| {
            line.strip_prefix("topicroute_")?.strip_prefix(name)?.strip_prefix(' ')
        });
        line.unwrap_or_else(|| panic!("no {name} in {page}")).parse::<f64>().unwrap()
    };
    // A clock that moves a second each time it is read.
    let (start, reads) = (Instant::now(), AtomicU32::new(0));
    let clock = move || start + Duration::from_secs(1) * reads.fetch_add(1, Relaxed);

    let router = Router::builder().clock(clock).build();
    let open = |id, filters: &[&str], messages| {
        let session = router.open(id, SessionOptions::new().max_inbox_messages(messages)).unwrap();
        for text in filters {
            session
                .subscribe(SubscriptionFilter::new(text).unwrap(), SubscriptionOptions::new())
                .unwrap();
        }
        session
    };
    let message = |topic| crate::message(topic, "123456");
    let mut session = open("a", &["feed", "+"], 9);
    // With no recorder yet, which must not leave the gauges short.
    router.maintain();

    metrics::with_local_recorder(&recorder, || {
        let (_full, mut publisher) = (open("b", &["feed"], 0), router.publisher());
        for _ in 0..6400 {
            publisher.publish(message("feed")).unwrap();
            session.try_recv().unwrap().unwrap();
        }
        router.maintain();
        let samples = value("fanout_size_count");
        assert!((98.0..=102.0).contains(&samples));
        assert_eq!(value("fanout_size_bucket{le=\"2\"}"), samples);
        assert_eq!(value("fanout_size_sum"), 2.0 * samples);
        assert_eq!(value("match_duration_seconds_sum"), samples);
        assert_eq!(value("delivery_latency_seconds_sum"), 2.0 * samples);
        assert_eq!(value("inbox_depth_sum"), samples);

        open("c", &["$share/g/a/b"], 9).detach().unwrap();
        for topic in ["x/y", "a/b", "$SYS"] {
            _ = router.publish(message(topic).retain(true));
        }
        drop(publisher);
        router.maintain();
        for (name, expected) in [
            ("publishes_total", 6402),
            ("published_bytes_total", 64_018),
            ("refused_publishes_total{reason=\"reserved_topic\"}", 1),
            ("unmatched_publishes_total", 1),
            ("matches_total", 19_201),
            ("copies_total", 12_801),
            ("deliveries_total", 6400),
            ("dropped_total{reason=\"inbox_full\"}", 6400),
            ("cache_lookups_total{result=\"hit\"}", 6399),
            ("sessions", 3),
            ("detached_sessions", 1),
            ("subscriptions", 4),
            ("groups", 1),
            ("queued_messages", 1),
            ("queued_bytes", router.stats().queued_bytes),
            ("memory_used_bytes", router.stats().memory_used),
            ("retained_messages", 2),
            ("retained_bytes", 18),
            ("trie_bytes", router.stats().trie.bytes),
        ] {
            assert_eq!(value(name), expected as f64, "{name}");
        }
    });
    metrics::with_local_recorder(&recorder, || drop((session, router)));
    assert_eq!(value("subscriptions"), 0.0, "a dropped router leaves the gauges");

    metrics::with_local_recorder(&recorder, || {
        let tenant =
            |name| Router::builder().metrics_label("tenant", name).sample_one_in(1).build();
        let routers = ["a", "a", "b\"\n"].map(tenant);
        for router in &routers {
            router.open("id", SessionOptions::new()).unwrap().detach().unwrap();
            router.publish(message("feed")).unwrap();
            router.maintain();
        }
        for name in ["sessions", "publishes_total", "fanout_size_count"] {
            assert_eq!(value(&format!(r#"{name}{{tenant="a"}}"#)), 2.0);
            assert_eq!(value(&format!(r#"{name}{{tenant="b\"\n"}}"#)), 1.0);
        }
        assert_eq!(
            (value("sessions"), value(r#"dropped_total{tenant="a",reason="expired"}"#)),
            (0.0, 0.0)
        );
    });

    let page = recorder.handle().render();
    let docs =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/metrics.md"))
            .unwrap();
    for line in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, kind) = line.split_once(' ').unwrap();
        assert!(page.contains(&format!("# HELP {name} ")), "{name} has no help");
        assert!(docs.contains(&format!("| `{name}` | {kind} |")), "{name} is not documented");
        assert_eq!(name.ends_with("_total"), kind == "counter");
    }
}
