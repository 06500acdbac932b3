//! A run passes only if it did what was asked, and could have seen a fault.

use std::net::TcpListener;

use super::*;

fn failures(scenario: &str, args: &str) -> String {
    any_report(&run(scenario, &format!("{args} --json -")))["failures"].to_string()
}

#[test]
fn a_rate_that_is_not_reached_fails() {
    let devices = "[[devices]]\nname = 'd'\ncount = 2\nfilters = ['a']\npublish = [{ topic = 'a', rate = 1 }]";
    for scenario in [FEEDS, devices] {
        for length in ["--duration 100ms", "--publishes 50000"] {
            assert!(
                failures(scenario, &format!("--rate 1e10 {length}"))
                    .contains("the rate was not reached")
            );
        }
    }
}

#[test]
fn a_run_that_delivers_nothing_fails() {
    let found = failures(&FEEDS.replacen("feed/", "fed/", 1), "--publishes 99");
    assert!(found.contains("nothing was delivered: no topic matched a filter"), "{found}");
}

#[test]
fn a_class_that_can_get_nothing_fails_unless_it_is_idle() {
    let scenario = format!("{FEEDS}[[subscribers]]\nname = 'typo'\nfilters = ['fed/+']\n");
    let found = failures(&scenario, "--publishes 99");
    assert!(found.starts_with(r#"["the class \"typo\" got nothing"#), "{found}");
    assert_eq!(failures(&format!("{scenario}idle = true"), "--publishes 99"), "[]");
}

#[test]
fn a_class_that_a_short_run_never_comes_to_is_named() {
    let scenario =
        format!("traffic.distribution = 'in-turn'\n{FEEDS}[[subscribers]]\nfilters = ['feed/3']");
    let cautions = report(&run(&scenario, "--publishes 2 --json -"))["cautions"].to_string();
    assert!(cautions.contains(r#"class \"feed/3\" in this run, so it is untested"#), "{cautions}");
}

#[test]
fn no_rate_holds_in_a_sweep_while_copies_are_dropped() {
    let scenario =
        format!("{FEEDS}[[subscribers]]\nfilters = ['#']\nslow = {{ rate = 1, inbox = 2 }}");
    let found = any_report(&in_folder(
        &[("s.toml", &scenario)],
        "sweep s.toml --duration 20ms --max-p99 1h --json -",
    ));
    assert_eq!(found["sweep"]["highest_rate"], Value::Null);
    assert!(found["sweep"]["steps"].to_string().contains(" dropped"), "{found}");
}

#[test]
fn the_memory_check_can_be_overridden() {
    let (folder, args) = ("no/such/folder.json", "run fleet --scale 100000 --json");
    assert_refused(&in_folder(&[], &format!("{args} {folder}")), "or pass --no-memory-check");
    assert_refused(&in_folder(&[], &format!("{args} {folder} --no-memory-check")), "cannot write");
}

/// A listener that hangs up on everybody.
fn refusing_broker() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mqtt://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    url
}

#[test]
fn a_broker_that_lets_nobody_in_leaves_a_report_of_what_would_have_run() {
    let scenario = format!(
        "description = '50,000 feeds'\n{}[[subscribers]]\ncount = 8\nfilters = ['$share/g/#']",
        FEEDS.replace("n = 4", "n = 50_000")
    );
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    let output = run(
        &scenario,
        &format!("--broker {} --json - --html {}", refusing_broker(), page.display()),
    );
    assert_refused(&output, "after 0 connections: client \"load");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    expect(&report, json!({"never_began": true, "publishes": 0}));

    // The group's 8 and the 16 publishers stay, and only the feeds shrink.
    let feeds = 50_000.0 * number(&report["settings"], "scale");
    assert_eq!(number(&report["broker"], "connections"), feeds.round() + 24.0);
    let page = fs::read_to_string(page).unwrap();
    assert!(
        page.contains("&quot;feed/{n}&quot; from 50,000 to ") && !page.contains("50,000 feeds")
    );
}
