use serde_json::json;
use topicroute::{TopicFilterBuf, TopicName};
use topicroute_audit::{Slip, Traffic};

use crate::{assert_keeps, audit, audit_with_input, column};

fn traffic<T: AsRef<str>>(filters: impl IntoIterator<Item = T>) -> Traffic {
    Traffic::new(filters.into_iter().map(|text| text.as_ref().parse::<TopicFilterBuf>().unwrap()))
}

fn observe(traffic: &mut Traffic, topic: &str) {
    traffic.observe(TopicName::new(topic).unwrap());
}

#[test]
fn version_1_of_the_report_is_kept() {
    let run =
        audit(&["traffic", "--filters", "filters.txt", "--topics", "capture.txt", "--json", "-"]);
    assert_keeps(&run.json(), include_str!("../samples/traffic-1.json"));
}

#[test]
fn an_unmatched_topic_gets_its_nearest_filter_and_its_slips() {
    use Slip::*;

    let filters = [
        "plant/+/temperature",
        "plant/pump-12/rpm",
        "plant-a/x",
        "/rooted/é",
        "log /#",
        "+/broker/uptime",
    ];
    for (topic, nearest, slips) in [
        ("Plant/a/temperature", 0, &[Case][..]),
        ("plant/a/temperature ", 0, &[Space]),
        ("\u{feff}plant/a/temperature", 0, &[Space]),
        ("/plant/a/temperature", 0, &[Slash]),
        ("plant/a/temperature/", 0, &[Slash]),
        ("plant//a/temperature", 0, &[Slash]),
        ("plant/a/tempreatur", 0, &[Misspelling]),
        ("palnt/a/Temperature", 0, &[Misspelling, Case]),
        ("plant/a/temperature/raw", 0, &[ExtraLevel]),
        ("v2/plant/a/temperature", 0, &[ExtraLevel]),
        ("plant/pump-12", 1, &[MissingLevel]),
        ("pump-12/rpm", 1, &[MissingLevel]),
        ("plant/pump-13/rpm", 1, &[OtherLevel]),
        ("rooted/É", 3, &[Slash, Case]),
        ("log/a/b", 4, &[Space]),
        ("$SYS/broker/uptime", 5, &[Dollar]),
    ] {
        let mut traffic = traffic(filters);
        observe(&mut traffic, topic);
        let found = traffic.report(1).unmatched_topics.remove(0);
        let wanted = (Some(filters[nearest]), slips);
        assert_eq!((found.nearest.as_deref(), &found.slips[..]), wanted, "{found:?}");
    }
    for filters in [&["plant/#", "plant/+/x"][..], &[]] {
        let mut traffic = traffic(filters);
        observe(&mut traffic, "office/door");
        assert_eq!(traffic.report(1).unmatched_topics[0].nearest, None);
    }
}

#[test]
fn one_slip_is_found_among_many_filters() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut word = || (0..9).map(|_| rng.lowercase()).collect::<String>();
    let filters: Vec<_> = (0..20_000).map(|_| format!("site/{}/state", word())).collect();
    let mut traffic = traffic(&filters);
    let slipped = |index: usize| {
        let mut topic = filters[index].clone();
        topic.remove(5 + index % 9);
        topic
    };
    (0..27).for_each(|index| observe(&mut traffic, &slipped(index)));
    let report = traffic.report(100);
    for (index, filter) in filters.iter().enumerate().take(27) {
        let found = report.unmatched_topics.iter().find(|found| found.topic == slipped(index));
        assert_eq!(found.unwrap().nearest.as_ref(), Some(filter));
    }
}

#[test]
fn a_long_capture_keeps_its_frequent_topics_and_estimates_the_rest() {
    let mut traffic = traffic(["heard/#"]);
    for n in 0..200_000 {
        observe(&mut traffic, &format!("request/{n}/{}", n % 5000));
        if n > 150_000 && n % 500 == 0 {
            observe(&mut traffic, "late");
        }
    }
    let report = traffic.report(1);
    assert_eq!((report.unmatched, report.are_counts_exact), (200_099, false));
    assert_eq!(report.unmatched_topics[0].topic, "late");
    let [root, identifier, third] = &report.levels[..] else { panic!("{report}") };
    assert_eq!((root.distinct, root.is_volatile), (2, false));
    assert!(
        identifier.distinct.abs_diff(200_000) < 10_000
            && !identifier.is_exact
            && identifier.is_volatile
    );
    assert_eq!((third.distinct, third.is_exact, third.is_volatile), (5000, true, false));
}

#[test]
fn timestamps_near_the_root_are_volatile_and_plant_names_are_not() {
    let mut traffic = traffic(["#"]);
    (0..50).for_each(|n| observe(&mut traffic, &format!("plant-{n}/17000000{n}/state")));
    let volatile: Vec<_> = traffic.report(0).levels.iter().map(|level| level.is_volatile).collect();
    assert_eq!(volatile, [false, true, false]);
}

#[test]
fn the_output_of_mosquitto_sub_is_read_when_told_so() {
    let mut capture = b"plant/a/temp 21.5\r\nplant/Boiler Room/temp 80 C\nplant/b/temp \xff\0\n\xfe\x01 x\n\
        plant/c {\n  \"unit\": \"m/temp x\"\n}\nplant/d {\"u\":\"m/temp x\"}\nplant/e (null)\nplant/f/temp "
        .to_vec();
    capture.extend([b'x'; 300_000].iter().chain(b"\nplant/g/temp 1"));
    let args =
        ["traffic", "--filter", "plant/+/temp", "--topics", "-", "--json", "-", "--mosquitto-sub"];
    let run = audit_with_input(&args, &capture);
    let report = run.json();
    assert_eq!(
        column(&report["unmatched_topics"], "topic"),
        json!(["plant/c", "plant/d", "plant/e"])
    );
    assert_eq!(
        ["topics", "skipped_lines", "topics_with_spaces"].map(|key| &report[key]),
        [8, 3, 1]
    );
    assert!(run.err.contains("skipped 3 lines, the first at standard input:4"), "{run:?}");
    assert!(audit_with_input(&args[..7], b"plant/a/temp 21.5").err.contains("--mosquitto-sub"));
}

/// The unmatched topics, and the whole run.
fn unmatched(filters: &[&str], capture: &[u8], flags: &[&str]) -> (serde_json::Value, crate::Run) {
    let mut args = vec!["traffic", "--topics", "-", "--json", "-"];
    args.extend(
        filters.iter().flat_map(|filter| ["--filter", filter]).chain(flags.iter().copied()),
    );
    let run = audit_with_input(&args, capture);
    (column(&run.json()["unmatched_topics"], "topic"), run)
}

#[test]
fn a_line_with_two_readings_hides_no_typo_and_names_a_format_with_one() {
    for (capture, topic) in [
        ("home/Hall lamp/stale on", "home/Hall lamp/stale"),
        ("home/hall/state  on", "home/hall/state "),
    ] {
        let (topics, run) =
            unmatched(&["home/+", "home/+/state"], capture.as_bytes(), &["--mosquitto-sub"]);
        assert_eq!((topics, &run.json()["doubtful_lines"]), (json!([topic]), &json!(1)));
        assert!(run.err.contains("two ways") && run.err.contains("-F %j"), "{run:?}");
    }
    let args = ["traffic", "--filter", "a/+", "--topics", "-", "--mosquitto-sub"];
    audit_with_input(&args, b"a/b 1\ra/c 2\ra/d 3\r").assert_refused("carriage return");
}

#[test]
fn binary_payloads_give_no_junk_topics() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut capture = Vec::new();
    for _ in 0..2000 {
        capture.extend(b"dev/raw \n\x05");
        capture.extend((0..200).map(|_| rng.u8(..)).chain(*b"\n"));
    }
    let (topics, run) = unmatched(&["dev/raw"], &capture, &["--mosquitto-sub"]);
    assert_eq!((topics, &run.json()["topics"]), (json!([]), &json!(2000)));
    assert!(run.err.contains("-F %j"), "{run:?}");
}

#[test]
fn json_lines_are_read_whatever_their_payloads() {
    let mut capture =
        br#"{"tst":"2026-01-01T00:00:00.000000+0000","topic":"a/\"b\" ","qos":0,"payload":""#
            .to_vec();
    capture.extend(b"\xff\"}\r\n{\"payload\":{\"topic\":\"no\"},\"topic\":\"a/c\"}\n{\"topic\":\"d\",\"payload\":\"");
    capture.extend([b'x'; 300_000].iter().chain(b"\"}\nTimed out\n"));
    let (topics, run) = unmatched(&["a/c"], &capture, &[]);
    assert_eq!(topics, json!(["a/\"b\" ", "d"]));
    assert_eq!(["topics", "skipped_lines"].map(|key| run.json()[key].clone()), [3, 1]);
}

#[test]
fn a_capture_is_told_by_its_lines_or_the_doubt_is_named() {
    let read =
        |filter, capture: &str, flags: &[&str]| unmatched(&[filter], capture.as_bytes(), flags).0;
    assert_eq!(read("a/b", "a/b 1\na/c 2\n", &[]), json!(["a/c"]));
    assert_eq!(read("z", "a/b {\"t\":1}\n", &[]), json!(["a/b"]));
    assert_eq!(read("+/+/on", "a/Hall lamp/on\na/Hall lamp/of\n", &[]), json!(["a/Hall lamp/of"]));
    assert_eq!(read("z", "site/Line 1\n", &["--topics-only"]), json!(["site/Line 1"]));
    let args = ["traffic", "--filter", "#", "--topics", "-"];
    audit_with_input(&args, b"site/Line 1\nsite/Line 2\n").assert_refused("--topics-only");
    audit_with_input(&args, b"{\n\t\"topic\":\t\"a\"\n}\n").assert_refused("--pretty");
}

#[test]
fn a_bad_line_is_counted_and_a_capture_of_nothing_else_is_refused() {
    let run =
        |capture: &[u8]| audit_with_input(&["traffic", "--filter", "a", "--topics", "-"], capture);
    let mixed = run(b"\xef\xbb\xbfa\r\n\r\na/#\n\xff\na\x1b[2J\n");
    assert!(mixed.status == 0 && mixed.out.starts_with("1 of 2 messages"), "{mixed:?}");
    assert!(mixed.out.contains("2 lines held no topic") && mixed.err.contains(":3: \"a/#\""));
    assert!(!mixed.out.contains('\u{1b}'));
    run(b"\xff\xfea\0\n\0").assert_refused("save the file as UTF-8");
    run(b"").assert_refused("there is no topic");
}
