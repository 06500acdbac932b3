//! The live check against brokers with known faults. `scripts/audit_live.py` has the real brokers.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::wrong_broker::{Broker, Fault};
use crate::{Run, assert_keeps, audit, column, file, path};

const CONTRACT: &str = r#"
    version = 1
    filters = [
      { filter = "plant/+", qos = 2, no_local = true, retain_as_published = true, retain_handling = 1 },
      "$share/live/jobs/#", "+/secret", "$SYS/#",
    ]
    must_cover = ["plant/+", "jobs/#", "a/secret", "$SYS/uptime"]
    must_not_cover = ["plant/a/secret", "office"]
"#;

fn check(contract: &str, url: &str, flags: &str) -> Run {
    let contract = file(contract);
    let args = ["check", path(&contract), "--broker", url, "--wait", "200ms"];
    audit(&args.into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>())
}

/// Each failure's kind, and its topic or else its filter.
fn failures(run: &Run) -> Vec<String> {
    let report = run.json();
    let describe = |failure: &Value| {
        let subject = failure["topic"].as_str().or(failure["filters"][0].as_str());
        format!("{} {}", failure["kind"].as_str().unwrap(), subject.unwrap())
    };
    report["live"]["failures"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn each_fault_is_caught_and_told_apart() {
    let refusals = ["subscribe_refused +/secret", "publish_refused a/secret"];
    for (fault, wanted) in [
        (Fault::None, &[][..]),
        (Fault::NeverStopsTalking, &[]),
        (Fault::TakesOnlyQos0, &[]),
        (Fault::HashSkipsParent, &["missing_delivery jobs"]),
        (Fault::PlusSkipsEmpty, &["missing_delivery plant/"]),
        (Fault::MatchesByPrefix, &["unexpected_delivery plant/a/secret"]),
        (Fault::WildcardsSeeDollar, &["unexpected_delivery $SYS/uptime"]),
        (Fault::Refuses, &refusals),
        (Fault::RefusesThenCloses, &refusals),
        (Fault::Closes, &refusals),
    ] {
        for protocol in ["5", "3.1.1"] {
            let flags = format!("--yes --json - --protocol {protocol}");
            let run = check(CONTRACT, &Broker::start(fault).url, &flags);
            // A PUBACK of 3.1.1 has no reason, and this filter's refusal explains the silence.
            let is_mute = protocol == "3.1.1" && fault == Fault::Refuses;
            assert_eq!(
                failures(&run),
                wanted[..wanted.len() - usize::from(is_mute)],
                "{fault:?} {protocol}"
            );
            assert_eq!(run.status, i32::from(!wanted.is_empty()));
            assert_eq!(run.json()["passed"], wanted.is_empty());
        }
    }
}

#[test]
fn a_changed_topic_is_no_delivery() {
    let contract = "version = 1\nfilters = ['a']\nmust_cover = ['a']";
    let run = check(contract, &Broker::start(Fault::ChangesTopics).url, "--yes --json -");
    assert_eq!(failures(&run), ["unexpected_delivery a", "missing_delivery a"]);
}

#[test]
fn version_1_of_the_report_keeps_each_reason() {
    let run = check(CONTRACT, &Broker::start(Fault::Refuses).url, "--yes --json -");
    assert_keeps(&run.json()["live"], include_str!("../samples/live-1.json"));
}

#[test]
fn filters_that_could_hide_each_other_go_on_different_connections() {
    let contract = "version = 1\nfilters = ['a/#', 'b', 'a', 'c']\nmust_cover = ['a', 'b']";
    let run = check(
        contract,
        &Broker::start(Fault::HashSkipsParent).url,
        "--yes --json - --connections 2",
    );
    assert_eq!(failures(&run), ["missing_delivery a"]);
    assert_eq!(
        column(&run.json()["live"]["notes"], "kind"),
        json!(["untried", "shared_connections"])
    );
}

#[test]
fn no_filter_hides_another_however_few_the_connections() {
    let mut filters = Vec::from_iter((0..32).map(|device| format!("dev/{device}/temp")));
    let topics = filters.clone();
    filters.extend(["dev/#", "dev/+/temp"].map(String::from));
    let contract = format!("version = 1\nfilters = {filters:?}\nmust_cover = {topics:?}");
    for (connections, rounds) in [(32, 1), (2, 2), (1, 3)] {
        let flags = format!("--yes --json - --connections {connections}");
        let broker = Broker::start(Fault::ForgetsOneFilter);
        let run = check(&contract, &broker.url, &flags);
        assert_eq!(failures(&run), ["missing_delivery dev/0/temp"]);
        assert_eq!(broker.log.lock().unwrap().published.len(), rounds * 32);
        assert_eq!(run.out.contains(&format!("published {rounds} times")), rounds > 1);
        assert_eq!(check(&contract, &Broker::start(Fault::None).url, &flags).status, 0);
    }
}

#[test]
fn a_client_that_may_only_read_is_audited_with_another_login_to_publish() {
    let url = Broker::start(Fault::HasOneWriter).url;
    let alone = check(CONTRACT, &url, "--yes --username reader");
    alone.assert_refused("--publisher-username");
    assert!(alone.out.contains("The broker is untested"), "{alone:?}");
    let flags = "--yes --username reader --publisher-username writer --publisher-password sesame";
    let run = check(CONTRACT, &url, flags);
    assert!(run.status == 0 && !format!("{run:?}").contains("sesame"), "{run:?}");
}

#[test]
fn the_bad_properties_of_another_client_are_ignored() {
    let run = check(CONTRACT, &Broker::start(Fault::ForwardsBadProperties).url, "--yes");
    assert_eq!(run.status, 0, "{run:?}");
}

#[test]
fn without_yes_it_lists_just_what_it_then_publishes_and_does_not_connect() {
    let broker = Broker::start(Fault::None);
    let listed = check(CONTRACT, &broker.url, "--prefix lab/");
    listed.assert_refused("--yes");
    assert_eq!(broker.log.lock().unwrap().connections, 0);

    assert_eq!(check(CONTRACT, &broker.url, "--prefix lab --yes").status, 0);
    let log = broker.log.lock().unwrap();
    let listed: Vec<_> =
        listed.out.lines().filter_map(|line| line.strip_prefix("  publish   ")).collect();
    assert_eq!(
        listed,
        log.published.iter().map(|(topic, _)| format!("{topic:?}")).collect::<Vec<_>>()
    );
    assert!(
        listed.len() > 5
            && log.published.iter().all(|(topic, retain)| topic.starts_with("lab/") && !retain)
    );
}

#[test]
fn it_sends_the_options_and_keeps_out_of_live_groups_and_dollar_topics() {
    let broker = Broker::start(Fault::None);
    let filters = "'$SYS/#', '$queue/jobs', '$SHARE/live/jobs', '$share:live:jobs', \
                   '$local/$share/live/jobs', '$SharedSubscription/live/jobs', '$exclusive/jobs',";
    let run = check(&CONTRACT.replace("\"$SYS/#\",", filters), &broker.url, "--yes");
    assert!(run.status == 0 && run.out.contains("listen    \"$SYS/uptime\": 1 came"), "{run:?}");

    let mut log = broker.log.lock().unwrap();
    log.subscribed.sort_by(|one, other| one.0.cmp(&other.0));
    let [(sys, _), (shared, _), (secret, _), (plant, options)] = &log.subscribed[..] else {
        panic!()
    };
    assert_eq!([sys, secret, plant], ["$SYS/#", "+/secret", "plant/+"]);
    assert!(shared.starts_with("$share/audit") && shared.ends_with("/jobs/#"));
    assert!(options.no_local && options.retain_as_published);
    assert_eq!((options.qos.value(), u8::from(options.retain_handling)), (2, 1));
    assert!(log.published.iter().all(|(topic, _)| !topic.starts_with('$')));
}

#[test]
fn a_run_in_which_nothing_came_is_no_pass() {
    for (fault, lists) in [
        (Fault::DeliversNothing, "filters = ['a/+']\nmust_not_cover = ['a']"),
        (Fault::Refuses, "filters = ['a/+']\nmust_not_cover = ['a/b/secret']"),
        (Fault::None, "filters = ['$queue/a']\nmust_not_cover = ['a']"),
        (Fault::None, "filters = ['$app/#']\nmust_cover = ['$app/a']"),
    ] {
        let run = check(&format!("version = 1\n{lists}"), &Broker::start(fault).url, "--yes");
        run.assert_refused("silence shows nothing");
        assert!(run.out.contains("The broker is untested"), "{run:?}");
    }
    let broken = "version = 1\nfilters = ['a']\nmust_cover = ['b']";
    assert_eq!(check(broken, &Broker::start(Fault::None).url, "--yes").status, 1);
}

#[test]
fn what_goes_untried_of_dollar_names_is_noted() {
    let contract =
        "version = 1\nfilters = ['#', '$app/+']\nmust_cover = ['a']\nmust_not_cover = ['$SYS/#']";
    let url = Broker::start(Fault::None).url;
    for (flags, wanted) in [("", json!([["$app/+"]])), ("--prefix lab", json!([["$app/+"], ["#"]]))]
    {
        let report = check(contract, &url, &format!("--json - {flags}")).json();
        assert_eq!(column(&report["live"]["notes"], "filters"), wanted);
    }
}

#[test]
fn a_silent_broker_is_given_up_on() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    check(CONTRACT, &format!("mqtt://{address}"), "--yes --timeout 200ms")
        .assert_refused("--connections: no CONNACK came");
    let broker = Broker::start(Fault::NeverAcknowledges);
    check(CONTRACT, &broker.url, "--yes --timeout 2s").assert_refused("no PUBACK came within 2s");
}

#[test]
fn bad_usage_is_refused_and_never_repeats_the_password() {
    let url = Broker::start(Fault::None).url;
    for (url, flags, cause) in [
        (&url.replace("//", "//ann:sesame@"), "", "--username"),
        (&url, "--password -sesame", "needs --username"),
        (&url, "--username ann --password sesame", "--yes"),
        (&url, "--password=", "--yes"),
        (&url, "--prefix $SYS", "--prefix"),
        (&url, "--prefix a/#", "--prefix"),
        (&url, "--ca-file plant.toml", "mqtts://"),
        (&url.replace("mqtt", "mqtts"), "--ca-file plant.toml", "no certificate"),
    ] {
        let run = check(CONTRACT, url, flags);
        run.assert_refused(cause);
        assert!(!format!("{run:?}").contains("sesame"));
    }
    check("version = 1\nfilters = ['a']", &url, "--yes").assert_refused("no topic to try");
}
