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
