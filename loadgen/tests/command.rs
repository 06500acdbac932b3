//! The command as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const ANY_PORT: [&str; 2] = ["--metrics-addr", "127.0.0.1:0"];

const SUBSCRIPTIONS: &str = "ann\tlab/+\nann\tlab/door\nbob\tlab/#\nbob\tlab/#\n$SYS/#\n+/door\n";
const TOPICS: &str = "lab/door\nlab\n$SYS/door\nhall\nlab/door\nlab/ü\n";

fn loadgen() -> Command {
    Command::new(env!("CARGO_BIN_EXE_topicroute-loadgen"))
}

fn replay(subscriptions: impl AsRef<[u8]>, topics: impl AsRef<[u8]>, args: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("s.tsv"), subscriptions).unwrap();
    fs::write(folder.path().join("t.txt"), topics).unwrap();
    let files = ["replay", "--subscriptions", "s.tsv", "--topics", "t.txt"];
    loadgen().current_dir(&folder).args(files).args(args).output().unwrap()
}

fn stderr(output: &Output) -> String {
    String::from_utf8(output.stderr.clone()).unwrap()
}

fn report(output: &Output) -> Value {
    assert!(output.status.success(), "{}", stderr(output));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn expect(report: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&report[key], value, "{key} in {report}");
    }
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
    for top in ["subscriber\tfilter\n", "Our subscriptions\t\n\nClient ID\tTopic Filter\r\n"] {
        files.push((format!("{top}{SUBSCRIPTIONS}"), TOPICS.to_owned()));
    }
    for (subscriptions, topics) in files {
        let output = replay(subscriptions, topics, &["--match-only", "--json", "-"]);
        expect(&report(&output), sample_totals());
        assert_eq!(stderr(&output), "");
    }
}

#[test]
fn a_doubtful_topic_is_used_untrimmed_with_a_warning() {
    for (topics, warning) in [
        ("a/b\na/b \n", "t.txt:2: \"a/b \" starts or ends with white space"),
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
    for (subscriptions, warning) in
        [("a/+\tann\n", "s.tsv:1: the columns look swapped"), ("", "s.tsv: no subscription")]
    {
        let output = replay(subscriptions, "a/b", &["--match-only", "--json", "-"]);
        expect(&report(&output), json!({"matches": 0}));
        assert!(stderr(&output).contains(warning), "{}", stderr(&output));
    }
}

#[test]
fn a_bad_line_gets_its_file_line_and_cause() {
    let cases: [(&[u8], &[u8], &str); 12] = [
        (
            b"1\ta\n\n2\ta/#/b\n",
            b"a",
            "s.tsv:3: \"a/#/b\" is not a valid filter: '#' must be the last level (at byte 2)",
        ),
        (b"1\t\n", b"a", "s.tsv:1: \"\" is not a valid filter: it is empty"),
        (b"1\t\"a/+\"\n", b"a", "save the file without quotes"),
        (b"\ta\n", b"a", "s.tsv:1: no subscriber"),
        (b"1\ta\t0\n", b"a", "s.tsv:1: more than one tab"),
        (b"1,a/b\n2,a/+\n", b"a", "s.tsv:1: the columns seem to be separated by ','"),
        (b"1\t$share/g/a\n", b"a", "s.tsv:1: shared subscriptions"),
        (b"a", b"a\r\n\x1b[2J+\r\n", "t.txt:2: \"\\u{1b}[2J+\" is not a valid topic name"),
        (b"a", b"a\nb\xff\n", "t.txt:2: not valid UTF-8"),
        (b"a", b"\xff\xfea\0", "t.txt:1: not valid UTF-8"),
        (b"a", b"a\rb\r", "t.txt:1: a stray carriage return"),
        (b"a", b"\n", "t.txt: no topic to publish"),
    ];
    for (subscriptions, topics, cause) in cases {
        let output = replay(subscriptions, topics, &["--match-only"]);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{cause}");
        assert!(stderr(&output).contains(cause), "{}", stderr(&output));
    }
}

#[test]
fn bad_usage_names_its_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (args, cause) in [
        (&["run", "flee"][..], "fleet, hot, exact, wild"),
        (&["run", "fleet", "--scale", "-1"], "above 0"),
        (&["run", "fleet", "--scale", "1e30"], "lower --scale"),
        (&["run", "fleet", "--rate", "NaN"], "above 0"),
        (&["run", "fleet", "--duration", "10"], "unit"),
        (&["run", "fleet", "--threads", "0"], "--threads"),
        (&["run", "fleet", "--json", "no/such/folder.json"], "cannot write no/such/folder.json"),
        (&["run", "fleet", "--metrics-addr", &taken], "cannot serve metrics"),
        (&["run", "fleet", "--qos", "1"], "--broker"),
        (&["run", "fleet", "--broker", "mqtts://localhost"], "mqtt://HOST:PORT"),
        (&["run", "fleet", "--broker", "mqtt://me:secret@localhost"], "--username"),
        (
            &["run", "fleet", "--broker", &format!("mqtt://{taken}"), "--scale", "1e6"],
            "lower --scale",
        ),
        (&["replay", "--subscriptions", "absent.tsv", "--topics", "absent.txt"], "absent.tsv: "),
    ] {
        let output = loadgen().args(args).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{args:?}");
        assert!(
            stderr(&output).contains(cause) && !stderr(&output).contains("secret"),
            "{}",
            stderr(&output)
        );
    }
}

#[test]
fn each_scenario_delivers_what_it_matches() {
    for (scenario, subscriptions) in [
        ("fleet", 2010),
        ("hot", 2010),
        ("exact", 1000),
        ("wild", 200),
        ("fan-out", 5),
        ("point-to-point", 50),
        ("fan-in", 1),
    ] {
        let args = ["run", scenario, "--scale", "0.001", "--duration", "300ms", "--json", "-"];
        let report = report(&loadgen().args(args).args(ANY_PORT).output().unwrap());
        expect(&report, json!({"subscriptions": subscriptions, "dropped": 0, "lost": 0}));
        assert_eq!(report["deliveries"], report["matches"], "no filters overlap");
        assert!(report["deliveries"].as_u64() > Some(0));
    }
}

#[test]
fn a_rate_caps_the_publishes_and_the_summary_comes_with_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let args = "run wild --scale 0.01 --duration 1s --rate 100 --threads 2 --json out.json";
    let output =
        loadgen().current_dir(&folder).args(args.split(' ')).args(ANY_PORT).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains("Planned publish time to receipt"));
    let report: Value =
        serde_json::from_slice(&fs::read(folder.path().join("out.json")).unwrap()).unwrap();
    assert!((1..=100).contains(&report["publishes"].as_u64().unwrap()));
}

#[test]
fn every_key_of_a_version_1_report_is_still_there() {
    fn expect_keys(now: &Value, then: &Value) {
        assert_eq!(std::mem::discriminant(now), std::mem::discriminant(then), "{then}");
        then.as_object().into_iter().flatten().for_each(|(key, then)| expect_keys(&now[key], then));
    }
    let now = report(&replay(SUBSCRIPTIONS, TOPICS, &["--match-only", "--json", "-"]));
    expect_keys(&now, &serde_json::from_str(include_str!("reports/version-1.json")).unwrap());
    assert_eq!(now["version"], 1);
}

/// Ends the process even when the test fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[cfg(unix)]
#[test]
fn metrics_are_served_during_a_run_and_ctrl_c_still_reports() {
    let args = "run wild --scale 0.01 --duration forever --rate 5000 --json -";
    let mut command = loadgen();
    command.args(args.split(' ')).args(ANY_PORT).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut running = Running(command.spawn().unwrap());
    let mut announcement = String::new();
    BufReader::new(running.0.stderr.as_mut().unwrap()).read_line(&mut announcement).unwrap();
    let address = announcement.split('/').nth(2).unwrap();

    let is_counting = |page: &str, name: &str| {
        let value = page.lines().find_map(|line| line.strip_prefix(&format!("topicroute_{name} ")));
        value.is_some_and(|value| value != "0")
    };
    let names = [
        "publishes_total",
        "matches_total",
        "unmatched_publishes_total",
        "deliveries_total",
        "subscriptions",
        "match_duration_seconds_bucket{le=\"+Inf\"}",
        "delivery_latency_seconds_bucket{le=\"+Inf\"}",
        "fanout_size_bucket{le=\"+Inf\"}",
    ];
    let (started, mut page) = (Instant::now(), String::new());
    while !names.iter().all(|name| is_counting(&page, name)) {
        assert!(started.elapsed() < Duration::from_secs(60), "{page}");
        std::thread::sleep(Duration::from_millis(100));
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        page.clear();
        stream.read_to_string(&mut page).unwrap();
    }
    assert!(page.contains("topicroute_dropped_total{reason=\"inbox_full\"} 0"));

    let interrupt = format!("kill -INT {}", running.0.id());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    let report: Value = serde_json::from_reader(running.0.stdout.take().unwrap()).unwrap();
    assert!(running.0.wait().unwrap().success());
    assert_eq!(report["deliveries"], report["matches"]);
}
