use serde_json::json;

use crate::{assert_keeps, audit, audit_with_input, column};

#[test]
fn filters_alone_get_their_boundary_topics() {
    let table = audit(&["table", "--filter", "plant/+", "--format", "json"]).json();
    assert_keeps(&table, include_str!("../samples/table-1.json"));
    for (filter, topics) in [
        ("#", json!(["x", "x/x", "/x", "x/", "$SYS", "x/$x"])),
        (
            "$share/g/A/b",
            json!(["A/b", "A", "A//b", "A/b/x", "A/B", "/A/b", "A/b/", "$A/b", "A/$b"]),
        ),
    ] {
        let table = audit(&["table", "--filter", filter, "--format", "json"]).json();
        assert_eq!(column(&table["rows"], "topic"), topics);
    }
}

#[test]
fn a_topic_stays_text_in_every_format() {
    let topic = "=1|\u{1b}[2J\n<b>*\\| \u{9b}";
    let table = |format| audit(&["table", "--filter", "+", "--topic", topic, "--format", format]);
    for (format, row) in [
        ("text", r#""+"     "=1|\u{1b}[2J\n<b>*\\| \u{9b}"  yes"#),
        ("markdown", r"| + | \=1\|\\u\{1b\}\[2J\\n\<b\>\*\\\|&#32;\\u\{9b\} | yes |"),
        ("csv", r#""'+","'=1|\u{1b}[2J\n<b>*\| \u{9b}","yes""#),
    ] {
        let out = table(format).out;
        assert!(out.lines().last().unwrap().starts_with(row), "{out}");
    }
    assert_eq!(table("json").json()["rows"][0]["topic"], topic);
    assert!(!table("json").out.contains('\u{1b}'));
}

#[test]
fn a_reason_in_csv_is_guarded_like_any_cell() {
    let run = audit(&["table", "--filter", "a/+", "--topic", "a/", "--format", "csv"]);
    assert!(run.out.contains(r#""yes","''+' takes"#), "{run:?}");
}

#[test]
fn lists_read_as_people_save_them() {
    let table =
        |list: &[u8]| audit_with_input(&["table", "--filters", "-", "--topic", "a/b"], list);
    let clean = table(b"a/+\nb/#\n").out;
    assert_eq!(clean.lines().count(), 3);
    for list in [
        "\u{feff}a/+\r\n\r\n \t\r\nb/#",
        "Our filters\t\n\nClient ID\tTopic Filter\t\n1\ta/+\t\n2\tb/#\t\n",
        "25/12/2026\nid\tfilter\n1\ta/+\n2\tb/#",
        "client\tsubscription\n1\ta/+\n2\tb/#\n",
    ] {
        let run = table(list.as_bytes());
        assert_eq!((run.out, run.err), (clean.clone(), String::new()));
    }
    for (list, warning) in [
        ("Filter\na/+", ":1: \"Filter\" looks like a header"),
        ("a/+\nb ", ":2: \"b \" starts or ends with white space"),
        ("id\tfilter\n1\t", "alone in its row"),
        ("1,a/+", "looks like several columns"),
        ("a/+\tclient", "second column"),
        ("#\t0", "second column"),
        ("ann\ta/+\nbob\t", ":2: \"bob\" is alone in its row"),
        ("status\nann\tname\nbob\ta/+", "left out with any row above it"),
        ("client_id\tpattern\n1\ta/+", ":1: \"pattern\" looks like a header"),
        ("id\tfilter\n1\ta/+\nid\tfilter\n2\tb", ":3: \"filter\" looks like a header"),
        ("Subscriptions\na/+", "looks like a header"),
        ("'a/b'", "is in quotes"),
        ("a/b\na/c,\n,", ":2: \"a/c,\" ends with a separator"),
    ] {
        let run = table(list.as_bytes());
        assert!(run.status == 0 && run.err.contains(warning), "{run:?}");
    }
    table(b"a\n\"a/+\"").assert_refused(":2: \"\\\"a/+\\\"\" is not a valid filter");
    table(b"# mine\na").assert_refused("no comments");
    table(b"a\rb\r").assert_refused("carriage return");
    table(b"\xff\xfea\0").assert_refused("save the file as UTF-8");
    table(b"\n").assert_refused("there is no filter");
    table(&[b'a'; 200_000]).assert_refused("longer than any topic");
    audit(&["table", "--filters", "-", "--topics", "-"]).assert_refused("only one file");
}

#[test]
fn a_table_too_large_to_hold_is_refused() {
    let filters: String = (0..1000).map(|n| format!("plant/{n}/+\n")).collect();
    audit_with_input(&["table", "--filters", "-"], filters.as_bytes())
        .assert_refused("million rows");
}
