//! The JSON report, the page, and `compare`.

use super::*;

/// Reports that users may have stored.
const MINIMAL: &str = include_str!("../samples/report-1-minimal.json");
const FULL: &str = include_str!("../samples/report-1.json");
const BROKER_SWEEP: &str = include_str!("../samples/report-1-broker-sweep.json");

fn compare(before: &str, after: &str) -> Output {
    compare_with(before, after, "")
}

fn compare_with(before: &str, after: &str, args: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.json"), before).unwrap();
    fs::write(folder.path().join("b.json"), after).unwrap();
    loadgen()
        .current_dir(&folder)
        .args(["compare", "a.json", "b.json"])
        .args(args.split_whitespace())
        .output()
        .unwrap()
}

#[test]
fn every_key_of_a_version_1_report_is_still_there() {
    fn expect_keys(now: &Value, then: &Value) {
        match then {
            Value::Object(then) => {
                then.iter().for_each(|(key, then)| expect_keys(now.get(key).expect(key), then))
            }
            Value::Array(then) => then.iter().take(1).for_each(|then| expect_keys(&now[0], then)),
            _ => assert!(
                then.is_null() || std::mem::discriminant(now) == std::mem::discriminant(then),
                "{then}"
            ),
        }
    }
    let now =
        report(&run(FEEDS, "--publishes 100 --rate 10000 --warmup 10ms --max-p99 1h --json -"));
    [MINIMAL, FULL].iter().for_each(|then| expect_keys(&now, &serde_json::from_str(then).unwrap()));
    assert_eq!(now["version"], 1);
}

#[test]
fn compare_shows_each_change_and_what_else_differs() {
    let after = MINIMAL
        .replace("2769.6918163915902", "4154.5377")
        .replace("\"p99\": 310527", "\"p99\": 621054")
        .replace("\"lost\": 0", "\"lost\": 2")
        .replace("\"replay\"", "\"\\u001b[2J\"");
    let table = stdout(&compare(MINIMAL, &format!("\u{feff}{}", after.replace('\n', "\r\n"))));
    let rows =
        Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    for row in [
        "publishes a second 2,770 4,155 +50.0% better",
        "latency p99 310.5µs 621.1µs +100.0% worse",
        "latency p50 298.5µs 298.5µs",
        "lost 0 2 worse",
        "scenario: replay -> \\u{1b}[2J",
    ] {
        assert!(rows.iter().any(|found| found == row), "{row} in\n{table}");
    }
    assert!(stdout(&compare(MINIMAL, FULL)).contains("rate: flat out -> 10,000 a second"));
}

#[test]
fn compare_gates_on_what_is_beyond_its_tolerance() {
    let judged = |changes: &[(&str, &str)], args: &str| {
        let after =
            changes.iter().fold(FULL.to_owned(), |text, (old, new)| text.replacen(old, new, 1));
        let comparison = any_report(&compare_with(FULL, &after, &format!("--json - {args}")));
        let verdicts = comparison["measures"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["verdict"].as_str());
        (Vec::from_iter(verdicts).join(", "), comparison["failures"].clone())
    };
    let (faster, slower) = (("9672.882460936064", "9682.6"), ("5083135", "7421377"));
    assert_eq!(judged(&[faster], ""), ("within noise".to_owned(), json!([])));
    assert_eq!(
        judged(&[slower], ""),
        ("worse".to_owned(), json!(["latency p99 is worse: 7.4ms, from 5.1ms"]))
    );
    assert_eq!(judged(&[slower], "--tolerance 50%"), ("within noise".to_owned(), json!([])));
    assert_eq!(judged(&[("5132287", "9132287")], ""), ("worse".to_owned(), json!([])));
    assert_eq!(
        judged(&[("10000.0", "20000.0"), ("9672.882460936064", "19000")], ""),
        ("a setting".to_owned(), json!(["the runs were asked for different loads: rate"]))
    );
    assert_eq!(
        judged(&[faster, ("\"failures\": []", "\"failures\": [\"3 lost\"]")], "").1,
        json!(["B failed: 3 lost"])
    );
}

#[test]
fn a_version_1_report_of_a_sweep_on_a_broker_opens() {
    let comparison = any_report(&compare_with(BROKER_SWEEP, BROKER_SWEEP, "--json -"));
    let stored: Value = serde_json::from_str(BROKER_SWEEP).unwrap();
    expect(&comparison, json!({"failures": [], "differences": []}));
    expect(
        &comparison["measures"][0],
        json!({"name": "highest rate", "b": stored["sweep"]["highest_rate"]}),
    );
    assert!(stdout(&compare(FULL, BROKER_SWEEP)).contains("-> mqtt://127.0.0.1:"));
}

#[test]
fn compare_refuses_what_is_no_report() {
    for (text, cause) in [
        ("{\"version\": 1}", "b.json: not a report of this load generator: missing field"),
        ("{\"version\": 2}", "b.json: this release reads reports up to version 1"),
        ("fleet: 10 s", "line 1"),
    ] {
        let output = compare(MINIMAL, text);
        assert_refused(&output, cause);
    }
}

#[test]
fn the_page_stands_alone_and_markup_in_a_name_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.html");
    let scenario =
        format!("name = \"</title><script>\\u001b[2J\"\ndescription = '<img src=x>'\n{FEEDS}");
    let output = run(&scenario, &format!("--duration 200ms --html {}", path.display()));
    assert!(stdout(&output).starts_with("</title><script>\\u{1b}[2J: "));

    let json =
        stdout(&run(&format!("name = \"\\u009b2J\\u202e\"\n{FEEDS}"), "--publishes 1 --json -"));
    assert!(json.contains(r#""scenario": "\u009b2J\u202e""#));

    let page = fs::read_to_string(path).unwrap();
    assert!(page.contains("&lt;/title&gt;&lt;script&gt;") && page.contains("&lt;img src=x&gt;"));
    let page = page.replace("xmlns=\"http://www.w3.org/2000/svg\"", "");
    for outside in ["<script", "<img", "<link", "href", "url(", "@import", "http:", "https:", "NaN"]
    {
        assert!(!page.contains(outside), "{outside}");
    }
    for plot in ["Throughput", "Match rate", "Latency over time", "Latency by percentile"] {
        assert!(
            page.split("<figure>")
                .any(|figure| figure.contains(plot) && figure.contains("stroke-width=\"2\""))
        );
    }
}
