//! `run` and `sweep`: their pace, their thresholds and their end.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use super::*;

const DOCS: &str = include_str!("../../../docs/metrics.md");

#[test]
fn bad_usage_names_its_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (args, cause) in [
        (&["run", "flee"][..], "fleet, hot, exact, wild"),
        (&["run", "fleet", "--scale", "-1"], "above 0"),
        (&["run", "fleet", "--scale", "1e12"], "lower --scale"),
        (&["run", "fleet", "--rate", "NaN"], "above 0"),
        (&["run", "fleet", "--duration", "10"], "unit"),
        (&["run", "fleet", "--threads", "0"], "--threads"),
        (&["run", "fleet", "--json", "no/such/folder.json"], "cannot write no/such/folder.json"),
        (&["run", "fleet", "--metrics-addr", &taken], "cannot serve metrics"),
        (&["run", "fleet", "--protocol", "5"], "--broker"),
        (&["run", "absent.toml"], "absent.toml: "),
        (&["run", "fleet", "--rate", "0.01"], "raise --rate or --duration"),
        (&["run", "fleet", "--html", "no/such/folder.html"], "cannot write no/such/folder.html"),
        (&["run", "fleet", "--scale", "100000"], "this run needs about"),
        (&["sweep", "fleet"], "--max-p99"),
        (&["show", "flee"], "fleet, hot, exact, wild"),
        (&["run", "fleet", "--broker", "localhost:1883"], "mqtt://HOST:PORT"),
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
fn each_built_in_scenario_is_listed_and_passes_its_checks() {
    let list = stdout(&loadgen().arg("list").output().unwrap());
    let scenarios = [
        ("fleet", 2010),
        ("hot", 2010),
        ("exact", 1000),
        ("wild", 200),
        ("fan-out", 5),
        ("point-to-point", 50),
        ("fan-in", 1),
        ("churn", 250),
        ("reconnect-storm", 210),
        ("slow-consumer", 2),
        ("retained", 200),
        ("soak", 168),
        ("cloud", 1002),
        ("transit", 50),
        ("site", 26),
        ("home", 68),
        ("energy", 272),
    ];
    assert_eq!(list.lines().filter(|line| line.starts_with("    ")).count(), scenarios.len() + 1);
    for (scenario, subscriptions) in scenarios {
        assert!(list.lines().any(|line| line == scenario));
        let report = report(&in_folder(
            &[],
            &format!("run {scenario} --scale 0.001 --rate max --publishes 20000 --json -"),
        ));
        expect(
            &report,
            json!({"scenario": scenario, "subscriptions": subscriptions, "publishes": 20000, "failures": []}),
        );
        assert!(number(&report, "deliveries") > 0.0 && number(&report, "checked_publishes") > 0.0);
        assert_eq!(
            number(&report, "deliveries") - number(&report, "replays") + number(&report, "dropped"),
            number(&report, "matches")
        );
    }
}

#[test]
fn the_suites_scenarios_have_its_parameters() {
    for (scenario, subscriptions, rate) in
        [("fan-out", 5000, 250.0), ("point-to-point", 50_000, 50_000.0), ("fan-in", 500, 50_000.0)]
    {
        let report = report(&in_folder(&[], &format!("run {scenario} --publishes 10 --json -")));
        expect(&report, json!({"subscriptions": subscriptions, "requested_rate": rate}));
        expect(&report["settings"], json!({"qos": 1, "payload_size": 16}));
    }
}

#[test]
fn a_thousand_publishers_at_ten_a_second_make_ten_thousand() {
    let scenario = format!("traffic = {{ publishers = 1000, rate_per_publisher = 10 }}\n{FEEDS}");
    for threads in [1, 3] {
        let started = Instant::now();
        let report =
            report(&run(&scenario, &format!("--publishes 3000 --threads {threads} --json -")));
        expect(
            &report,
            json!({"requested_rate": 10_000.0, "publishes": 3000, "deliveries": 3000, "warmup": null}),
        );
        // The plan takes 0.3 s, and a busy machine can only add to that.
        let seconds = number(&report, "seconds");
        assert!((0.3..started.elapsed().as_secs_f64()).contains(&seconds));
        assert!((number(&report, "publishes_per_second") * seconds - 3000.0).abs() < 1e-6);
        assert!(number(&report, "achieved_rate") <= 10_000.0);
        assert!(number(&report["lag_ns"], "p50") <= number(&report["latency_ns"], "p50"));
    }
}

#[test]
fn the_summary_says_what_latency_includes() {
    assert!(stdout(&run(FEEDS, "--publishes 9")).contains("with the queueing of a flat-out run"));
    let paced = stdout(&run(FEEDS, "--publishes 9 --rate 1000"));
    assert!(
        paced.contains("Planned publish time to receipt")
            && paced.contains("Requested 1,000 publishes")
    );
}

#[test]
fn latency_runs_from_the_plan_when_publishing_falls_behind() {
    let report = any_report(&run(FEEDS, "--publishes 50000 --rate 1e12 --json -"));
    // All were due at the start, so the last one's latency is the whole run.
    assert!(number(&report["latency_ns"], "max") > 0.99e9 * number(&report, "seconds"));
    assert!(stdout(&run(FEEDS, "--publishes 50000 --rate 1e12")).contains("fell behind"));
}

#[test]
fn messages_that_are_never_sent_count_against_the_rate_and_the_latency() {
    let output =
        run(FEEDS, "--duration 200ms --warmup 0s --rate 1e9 --min-rate 1000000000 --json -");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(number(&report, "publishes") + number(&report, "unsent"), 2e8);
    // Half were due in the first 100 ms, and publishing stopped after 450.
    assert!(number(&report["latency_ns"], "p50") > 1e8);
}

#[test]
fn a_storm_comes_halfway_through_its_cycle_or_is_warned_of() {
    let scenario =
        format!("{FEEDS}reconnect = {{ every = '400ms', away = '399ms', resume = true }}");
    let report = report(&run(&scenario, "--publishes 500 --rate 1000 --json -"));
    expect(&report, json!({"deliveries": 500}));
    assert!(number(&report, "reconnects") >= 4.0);
    let storm = format!("{FEEDS}reconnect.every = '1h'");
    assert!(
        stderr(&run(&storm, "--duration 50ms")).contains("before some subscribers first leave")
    );
}

#[test]
fn no_report_replaces_an_input() {
    let output = run(FEEDS, "--json ./s.toml");
    assert_refused(&output, "would destroy an input");
}

#[test]
fn the_warm_up_is_left_out_and_a_seed_settles_the_rest() {
    let totals = |args: &str| {
        let report = report(&in_folder(
            &[],
            &format!("run wild --scale 0.01 --publishes 5000 --json - {args}"),
        ));
        assert_eq!(report["warmup"]["publishes"].as_u64() > Some(0), args.contains("--warmup"));
        ["publishes", "distinct_topics", "matches", "unmatched", "deliveries"]
            .map(|key| number(&report, key))
    };
    assert_eq!(totals("--seed 7"), totals("--seed 7 --warmup 200ms --threads 3 --batch 5"));
    assert_ne!(totals("--seed 7"), totals("--seed 8"));
}

#[test]
fn a_missed_threshold_exits_1_and_still_reports() {
    let slow =
        format!("{FEEDS}\n[[subscribers]]\nfilters = ['#']\nslow = {{ rate = 1, inbox = 2 }}");
    for (missed, met, cause) in [
        ("--max-p99 1ns", "--max-p99 1h", "over --max-p99 1ns"),
        ("--min-rate 1000000000000", "--min-rate 1", "under --min-rate"),
        ("--max-dropped 10", "--max-dropped 5000", "over --max-dropped 10"),
    ] {
        let output = run(&slow, &format!("--publishes 5000 --json - {missed}"));
        assert_eq!(output.status.code(), Some(1));
        assert!(
            stderr(&output).contains(cause) && stdout(&output).contains(cause),
            "{}",
            stderr(&output)
        );
        expect(
            &report(&run(&slow, &format!("--publishes 5000 --json - {met}"))),
            json!({"failures": []}),
        );
    }
    let unheard = run(&FEEDS.replace("feed/{n}\"]", "other\"]"), "--publishes 9 --max-p99 1h");
    assert!(unheard.status.code() == Some(1) && stderr(&unheard).contains("no copy was timed"));
}

#[test]
fn subscribers_with_behaviors_keep_the_counts_straight() {
    for (behavior, key) in [
        ("slow = { rate = 50, inbox = 5 }", "dropped"),
        ("slow = { rate = 50, inbox = 5, overflow = 'keep-latest' }", "dropped"),
        ("churn = { every = '10ms', away = '3ms' }", "replays"),
        ("reconnect = { every = '10ms', away = '3ms' }", "replays"),
        ("reconnect = { every = '10ms', away = '3ms', resume = true }", "reconnects"),
    ] {
        let scenario = format!(
            "retained = [{{ template = 'feed/{{n}}' }}]\n{FEEDS}\n[[subscribers]]\nfilters = ['$share/g/#']\n\
             [[subscribers]]\ncount = 5\nfilters = ['feed/+', 'feed/{{n}}', '$share/g/#']\n{behavior}"
        );
        let report =
            report(&run(&scenario, "--rate 20000 --publishes 10000 --qos 1 --threads 2 --json -"));
        assert!(number(&report, key) > 0.0, "{behavior}");
        if behavior.contains("resume") {
            expect(&report, json!({"deliveries": 70_000, "dropped": 0}));
        }
    }
}

#[test]
fn a_sweep_reports_its_highest_rate_or_fails_for_want_of_one() {
    let sweep = |bound| {
        in_folder(
            &[("s.toml", FEEDS)],
            &format!("sweep s.toml --duration 100ms --max-p99 {bound} --json -"),
        )
    };
    let output = sweep("1h");
    let found: Value = serde_json::from_slice(&output.stdout).unwrap();
    let steps = found["sweep"]["steps"].as_array().unwrap();
    let held = steps.iter().filter(|step| step["shortfall"].is_null());
    let highest = held.map(|step| number(step, "requested_rate")).reduce(f64::max);
    assert_eq!(
        (found["sweep"]["highest_rate"].as_f64(), output.status.success()),
        (highest, highest.is_some())
    );
    assert!(steps.len() > 1 && highest.is_none_or(|rate| found["requested_rate"] == rate));

    let output = sweep("1ns");
    assert!(output.status.code() == Some(1) && stderr(&output).contains("no rate that was tried"));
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
    let args = "run wild --scale 0.01 --duration forever --warmup 0s --rate 5000 --json -";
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
        "loadgen_deliveries_total",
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
    assert_eq!(running.0.wait().unwrap().success(), report["failures"] == json!([]));
    expect(&report, json!({"lost": 0, "duplicated": 0, "reordered": 0, "mismatched": 0}));
    assert_eq!(report["deliveries"], report["matches"]);
    assert_eq!(report["interrupted"], true);
    let undocumented = |line: &&str| {
        line.split(' ').nth(2).is_some_and(|name| !DOCS.contains(&format!("`{name}`")))
    };
    assert_eq!(page.lines().filter(|line| line.starts_with("# TYPE")).find(undocumented), None);
}

#[test]
fn a_run_carries_on_when_nobody_reads_standard_error() {
    let (_, closed) = std::io::pipe().unwrap();
    let args = "run wild --scale 0.001 --duration 100ms --warmup 0s --json -";
    let output = loadgen().args(args.split(' ')).args(ANY_PORT).stderr(closed).output().unwrap();
    assert!(number(&report(&output), "publishes") > 0.0);
}
