//! Each of a run's checks can fail. The routers here are tampered with through their public API.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use topicroute::{Message, QoS, RetainHandling, Router, SessionOptions, TopicName};
use topicroute_cli::document::Document;

use super::shared::{Parcel, is_sure};
use super::{Loaded, Local, consumers};
use crate::check::{Latencies, Ledgers, Probe, Samples};
use crate::clock::Clock;
use crate::run::{self, Driven, Findings, Phase, Plan, Progress, Rig, Schedule, Settings, Silence};
use crate::scenario::{Recipe, Scale};
use crate::workload::Workload;

const SETTINGS: Settings = Settings {
    threads: 1,
    batch: 16,
    qos: QoS::AtLeastOnce,
    payload_size: 16,
    patience: Duration::from_secs(30),
};

/// Subscriber N has `feed/N`, and 100 messages go round the four topics.
const FEEDS: &str = r#"
    traffic.distribution = "in-turn"
    parts.n = 4
    topics = [{ template = "feed/{n}" }]
    [[subscribers]]
    filters = ["feed/{n}"]
"#;

fn workload(text: &str) -> Workload {
    Recipe::new(Document::new("test", text), "test", Path::new(""))
        .unwrap()
        .generate(Scale::new(1.0), 1)
        .unwrap()
}

/// Tampers with a rig once its phase has begun.
struct Tampered<'a, F>(Local<'a>, F);

impl<F: Fn(&Local<'_>) + Sync> Rig for Tampered<'_, F> {
    fn clock(&self) -> Clock {
        self.0.clock()
    }

    fn ready(&self, phase: &Phase) {
        self.0.ready(phase);
    }

    fn tick(&self, into: &mut Latencies, spare: &mut Latencies) -> Progress {
        self.0.tick(into, spare)
    }

    fn drive(&self, schedule: &Schedule) -> Result<()> {
        self.1(&self.0);
        self.0.drive(schedule)
    }

    fn close(&self, schedule: &Schedule) -> Driven {
        self.0.close(schedule)
    }

    fn silent_classes(&self) -> Vec<(&str, Silence)> {
        self.0.silent_classes()
    }
}

fn findings(
    text: &str,
    router: Router<Parcel>,
    settings: Settings,
    tamper: impl Fn(&Local<'_>) + Sync,
) -> Findings {
    let workload = workload(text);
    let rig = Tampered(Local::start(router, &workload, 1, settings).unwrap(), tamper);
    let phase = Phase { rate: None, duration: Duration::MAX, publishes: 100, is_warm_up: false };
    let plan = Plan {
        warm_up: Duration::ZERO,
        phase,
        thresholds: Default::default(),
        is_sweep: false,
        needs_deliveries: true,
    };
    run::conduct(&rig, &plan).unwrap()
}

fn failures(tamper: impl Fn(&Local<'_>) + Sync) -> Vec<String> {
    findings(FEEDS, Router::new(), SETTINGS, tamper).failures
}

fn inject(rig: &Local<'_>, topic: &str, sequence: u64) -> Probe {
    let probe = Probe { publisher: 0, sequence, sent: 0 };
    rig.shared
        .router
        .publish(Message::new(TopicName::new(topic).unwrap(), Parcel::new(probe, None, 16)))
        .unwrap();
    probe
}

const COUNTERS: &str = "the router's counters disagree with what its publishers were told";

#[test]
fn a_sound_router_passes() {
    assert_eq!(failures(|_| ()), [""; 0]);
}

#[test]
fn a_copy_that_never_leaves_its_inbox_is_lost() {
    let router = Router::new();
    let hoarder = router.open("hoarder", SessionOptions::new()).unwrap();
    consumers::subscribe(&hoarder, "feed/2", &SETTINGS, RetainHandling::Never).unwrap();
    let settings = Settings { patience: Duration::from_millis(100), ..SETTINGS };
    assert_eq!(findings(FEEDS, router, settings, |_| ()).failures, ["25 lost"]);
}

#[test]
fn a_copy_that_comes_twice_is_duplicated() {
    assert_eq!(failures(|rig| _ = inject(rig, "feed/0", 1)), ["1 duplicated", COUNTERS]);
}

#[test]
fn copies_that_were_overtaken_are_reordered() {
    let found = failures(|rig| {
        let probe = inject(rig, "feed/0", 10);
        rig.shared.ledgers.lock(0).owe(&probe, 1);
    });
    assert_eq!(found, ["3 reordered", COUNTERS]);
}

#[test]
fn a_subscriber_that_is_left_out_is_a_mismatch_though_the_drop_is_counted() {
    let router = Router::builder().authorize_delivery(|request| request.topic.as_str() != "feed/1");
    let found = findings(FEEDS, router.build(), SETTINGS, |_| ());
    assert_eq!(
        found.failures,
        [r#"1 mismatched: "feed/1" gave 0 copies, and the naive matcher gives 25"#]
    );
    assert_eq!(found.measured.dropped(), 25);
}

#[test]
fn copies_for_the_wrong_subscribers_are_a_mismatch() {
    let (meant, crossed) = (
        workload(FEEDS),
        FEEDS.replace(
            "filters = [\"feed/{n}\"]",
            "filters = [\"feed/1\"]\n[[subscribers]]\nfilters = [\"feed/0\"]",
        ),
    );
    let trie = Loaded::new(&workload(&crossed)).unwrap();
    for batch in [1, 16] {
        let complaints = trie.complaints(&Samples::new(&meant, 1, is_sure), batch).unwrap();
        assert_eq!(complaints.len(), 4);
        assert_eq!(
            complaints[0],
            r#""feed/0" gave 1 copies, and the naive matcher gives 1 others"#
        );
    }
}

#[test]
fn a_replay_with_a_message_missing_is_a_mismatch() {
    let text = format!(
        r#"retained = [{{ template = "cfg/{{n}}" }}]
        {FEEDS}
        [[subscribers]]
        filters = ["cfg/#"]
        churn = {{ every = "1ms" }}"#
    );
    let router = Router::builder().authorize_delivery(|request| request.topic.as_str() != "cfg/3");
    let found = findings(&text, router.build(), SETTINGS, |rig| {
        while rig.shared.ledgers.counts().resubscribes == 0 {
            thread::sleep(Duration::from_millis(1));
        }
    });
    let complaint = r#"the replay for "cfg/#" gave 3 copies, and the naive matcher gives 4"#;
    assert!(
        found.failures.iter().any(|failure| failure.ends_with(complaint)),
        "{:?}",
        found.failures
    );
}

#[test]
fn a_copy_that_fits_no_filter_is_a_stray() {
    let ledgers = Ledgers::new(1, Samples::new(&workload(FEEDS), 1, is_sure));
    ["feed/1", "food/1"]
        .iter()
        .for_each(|topic| ledgers.lock(0).vet(topic, &["feed/+".to_owned()]));
    assert_eq!(ledgers.counts().faults(0).mismatched, 1);
}
