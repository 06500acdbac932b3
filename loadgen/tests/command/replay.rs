//! `replay`, and its files.

use super::*;

const SUBSCRIPTIONS: &str = "ann\tlab/+\nann\tlab/door\nbob\tlab/#\nbob\tlab/#\n$SYS/#\n+/door\n";
const TOPICS: &str = "lab/door\nlab\n$SYS/door\nhall\nlab/door\nlab/ü\n";

pub(super) fn replay(
    subscriptions: impl AsRef<[u8]>,
    topics: impl AsRef<[u8]>,
    args: &[&str],
) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("s.tsv"), subscriptions).unwrap();
    fs::write(folder.path().join("t.txt"), topics).unwrap();
    let files = ["replay", "--subscriptions", "s.tsv", "--topics", "t.txt"];
    loadgen().current_dir(&folder).args(files).args(args).output().unwrap()
}

fn sample_totals() -> Value {
    json!({"subscriptions": 5, "publishes": 6, "distinct_topics": 5, "matches": 12, "unmatched": 1})
}

#[test]
fn replay_gives_the_same_totals_however_it_runs() {
    for (batch, threads) in [("1", "1"), ("4", "1"), ("2", "2"), ("64", "8")] {
        let args = ["--json", "-", "--batch", batch, "--threads", threads];
        let delivered = report(&replay(SUBSCRIPTIONS, TOPICS, &[&args[..], &ANY_PORT].concat()));
        expect(&delivered, sample_totals());
        let faultless =
            json!({"deliveries": 10, "dropped": 0, "lost": 0, "duplicated": 0, "reordered": 0});
        expect(&delivered, faultless);
        let matched =
            report(&replay(SUBSCRIPTIONS, TOPICS, &[&args[..], &["--match-only"]].concat()));
        expect(&matched, sample_totals());
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let savings: [fn(&str) -> String; 4] = [
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| format!("\n{}", text.replace('\n', "\n\t\n \r\n")),
        |text| text.trim_end().to_owned(),
    ];
    let mut files = Vec::from(savings.map(|save| (save(SUBSCRIPTIONS), save(TOPICS))));
    files.push((SUBSCRIPTIONS.replace("door\nbob", "door\t\t\nbob"), TOPICS.to_owned()));
    for top in [
        "subscriber\tfilter\n",
        "Export 2026/12/25\nClient\tSubscription\n",
        "Our subscriptions\t\n\nClient ID\tTopic Filter\r\n",
    ] {
        let named = SUBSCRIPTIONS.replace("\n$SYS", "\ncy\t$SYS").replace("\n+", "\ndi\t+");
        files.push((format!("{top}{named}"), TOPICS.to_owned()));
    }
    for (subscriptions, topics) in files {
        let output = replay(subscriptions, topics, &["--match-only", "--json", "-"]);
        expect(&report(&output), sample_totals());
        assert_eq!(stderr(&output), "");
    }
}

#[test]
fn columns_are_read_with_any_separator_quotes_order_or_qos() {
    let rows = [
        ("ann", "lab/+"),
        ("ann", "lab/door"),
        ("bob", "lab/#"),
        ("cy", "$SYS/#"),
        ("di", "+/door"),
    ];
    for (top, row) in [
        ("", "WHO,WHAT"),
        ("", "WHO\tWHAT\t1"),
        ("", "\"WHO\"\t\"WHAT\""),
        ("", "\"WHO, \"\"the\"\" one\";\"WHAT\";2;;"),
        ("Our list,,\r\n,,\r\nsubscriber,filter,qos\r\n", "site/WHO,\"WHAT\",0"),
        ("Topic|Since|Client ID\n", "WHAT|2026/01/01|WHO"),
    ] {
        let rows = rows.map(|(who, what)| row.replace("WHO", who).replace("WHAT", what));
        let output =
            replay(format!("{top}{}", rows.join("\n")), TOPICS, &["--match-only", "--json", "-"]);
        expect(&report(&output), sample_totals());
        let is_guessed = top.is_empty() && !row.contains('\t');
        assert_eq!(stderr(&output).lines().count(), usize::from(is_guessed), "{row}");
    }
    let output = replay("a/b,c\n\"x\"/y\n", "a/b,c\n\"x\"/y\n", &["--match-only", "--json", "-"]);
    expect(&report(&output), json!({"matches": 2}));
}

#[test]
fn the_output_of_mosquitto_sub_is_replayed() {
    for line in
        ["TOPIC 21.5", "TOPIC {\"a\": \"b/c d\"}", r#"{"tst":1,"topic":"TOPIC","payload":"a b"}"#]
    {
        let capture = Vec::from_iter(TOPICS.lines().map(|topic| line.replace("TOPIC", topic)));
        let output = replay(SUBSCRIPTIONS, capture.join("\n"), &["--match-only", "--json", "-"]);
        expect(&report(&output), sample_totals());
    }
}

#[test]
fn a_doubtful_topic_is_used_untrimmed_with_a_warning() {
    for (topics, warning) in [
        ("a/b\na/b \n", "t.txt:2: \"a/b \" starts or ends with white space"),
        ("```\na/b\n", "t.txt:1: \"```\" looks like a header or title"),
        ("topic\na/b\n", "t.txt:1: \"topic\" looks like a header or title"),
        ("a/b\n\"a/b\"\n", "t.txt:2: \"\\\"a/b\\\"\" is in quotes"),
    ] {
        let output = replay("a/b\n", topics, &["--match-only", "--json", "-"]);
        expect(&report(&output), json!({"publishes": 2, "matches": 1}));
        assert!(stderr(&output).contains(warning), "{}", stderr(&output));
    }
}

#[test]
fn doubtful_subscriptions_get_a_warning() {
    for (subscriptions, warning) in [
        ("a/+\tann\n", "s.tsv:1: \"ann\" is in the second column"),
        ("1\t\n", "s.tsv:1: \"1\" is alone in its row"),
        ("", "s.tsv: no subscription"),
    ] {
        let output = replay(subscriptions, "a/b", &["--match-only", "--json", "-"]);
        expect(&report(&output), json!({"matches": 0}));
        assert!(stderr(&output).contains(warning), "{}", stderr(&output));
    }
}

#[test]
fn a_bad_line_gets_its_file_line_and_cause() {
    let cases: [(&[u8], &[u8], &str); _] = [
        (
            b"1\ta\n\n2\ta/#/b\n",
            b"a",
            "s.tsv:3: \"a/#/b\" is not a valid filter: '#' must be the last level (at byte 2)",
        ),
        (b"\"a/+\"\n", b"a", "save the file without quotes"),
        (b"\ta\n", b"a", "s.tsv:1: no subscriber"),
        (b"1\ta\t3\n", b"a", "s.tsv:1: expected a subscriber, a filter and perhaps a QoS"),
        (b"id,filter\n\"ann\nlee\",a/b\n", b"a", "s.tsv:2: a quote is not closed"),
        (b"id,filter\n1,a/b,c\n", b"a", "s.tsv:2: more cells than the header has"),
        (b"1 a/b\n2 a/+\n", b"a", "s.tsv:1: the columns seem to be separated by ' '"),
        (b"1\t$share/g\n", b"a", "s.tsv:1: \"$share/g\" is not a valid filter"),
        (b"a", b"a\r\n\x1b[2J+\r\n", "t.txt:2: \"\\u{1b}[2J+\" is not a valid topic name"),
        (b"a", b"a\nb\xff\n", "t.txt:2: not valid UTF-8"),
        (b"a", b"\xff\xfea\0", "t.txt:1: not valid UTF-8"),
        (b"a", b"a\rb\r", "t.txt:1: a stray carriage return"),
        (b"a", b"\n", "t.txt: there is no topic"),
    ];
    for (subscriptions, topics, cause) in cases {
        let output = replay(subscriptions, topics, &["--match-only"]);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{cause}");
        assert!(stderr(&output).contains(cause), "{}", stderr(&output));
    }
}

#[test]
fn a_group_gets_one_copy_beside_its_members_own() {
    let subscriptions = "a\tjobs\na\t$share/g/jobs\nb\t$share/g/jobs\nc\t$share/g/+\n";
    let totals = json!({"matches": 12, "mismatched": 0, "checked_publishes": 4});
    let delivered =
        report(&replay(subscriptions, "jobs\n".repeat(4), &[&JSON[..], &ANY_PORT].concat()));
    expect(&delivered, json!({"subscriptions": 4, "deliveries": 12}));
    expect(&delivered, totals.clone());
    expect(
        &report(&replay(subscriptions, "jobs\n".repeat(4), &["--match-only", "--json", "-"])),
        totals,
    );
}
