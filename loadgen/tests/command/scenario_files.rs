//! Scenarios that users write.

use super::*;

const VERSION_1: &str = include_str!("../samples/scenario-1.toml");

fn totals(scenario: &str, args: &str) -> [f64; 4] {
    let report = report(&run(scenario, &format!("--rate max --publishes 1000 --json - {args}")));
    ["subscriptions", "distinct_topics", "matches", "unmatched"].map(|key| number(&report, key))
}

#[test]
fn a_version_1_scenario_runs_however_it_is_saved() {
    let steady = &VERSION_1[..VERSION_1.find("# Those with habits").unwrap()];
    let clean = totals(steady, "");
    assert_eq!(clean[0], 2.0 * 600.0 + 20.0 + 3.0);
    for saved in [
        steady.replace('\n', "\r\n"),
        format!("\u{feff}{steady}"),
        steady.replace('\n', " \n\n"),
        steady.trim_end().to_owned(),
    ] {
        assert_eq!(totals(&saved, ""), clean);
    }
    assert_eq!(totals(VERSION_1, "")[0], clean[0] + 2.0 + 6.0 + 2.0);
}

#[test]
fn the_manuals_example_runs() {
    let manual = include_str!("../../../docs/scenarios.md");
    let example = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(totals(example, "--scale 0.01")[2] > 0.0);
}

#[test]
fn a_shown_scenario_runs_as_the_built_in_one_does() {
    let shown = stdout(&loadgen().args(["show", "energy"]).output().unwrap());
    let built_in = report(&in_folder(&[], "run energy --scale 0.001 --publishes 1000 --json -"));
    assert_eq!(totals(&shown, "--scale 0.001")[2], number(&built_in, "matches"));
}

#[test]
fn parts_multiply_unless_one_is_in_another_and_the_largest_scales() {
    let scenario = |device: &str| {
        format!(
            "traffic.distribution = 'in-turn'\nparts = {{ region = ['n', 's'], plant = 3, device = {device} }}\n\
             subscribers = [{{ filters = ['{{region}}/{{plant}}/{{device}}/#'] }}]\n\
             topics = [{{ template = '{{region}}/{{plant}}/{{device}}/{{{{x}}}}' }}]"
        )
    };
    assert_eq!(totals(&scenario("10"), ""), [60.0, 60.0, 1000.0, 0.0]);
    assert_eq!(totals(&scenario("10"), "--scale 2"), [120.0, 120.0, 1000.0, 0.0]);
    assert_eq!(totals(&scenario("{ count = 10, in = 'plant' }"), ""), [20.0, 20.0, 1000.0, 0.0]);
}

#[test]
fn zipfs_law_over_few_topics_has_them_all() {
    assert_eq!(totals(&format!("traffic.distribution = 'zipf'\n{FEEDS}"), "")[1], 4.0);
}

#[test]
fn a_fault_in_a_file_gets_its_line_and_cause() {
    for (sound, faulty, cause) in [
        ("description =", "descripton =", "unknown field `descripton`"),
        ("payload_size = 64", "payload_sise = 64", "unknown field `payload_sise`"),
        ("payload_size = 64", "payload_size = 4", "a whole number from 16 to"),
        ("weight = 3", "wieght = 3", "unknown field `wieght`"),
        ("style = \"hex\"", "stile = \"hex\"", "unknown field `stile`"),
        ("inbox = 50", "inbux = 50", "unknown field `inbux`"),
        ("\"zipf\"", "\"zipff\"", "expected one of `uniform`, `zipf`, `in-turn`"),
        ("plant = 3", "plant = 0", "a whole number from 1 to"),
        ("plant = 3", "plant = \"3\"", "a count, a list of values or a table"),
        ("plant = 3", "plant = []", "needs either a count or some values"),
        ("in = \"region\"", "in = \"regoin\"", "\"regoin\", which is no part"),
        ("in = \"region\"", "in = \"gateway\"", "circle"),
        ("plus = 0.5", "plus = 50", "or a chance from 0 to 1"),
        ("every = \"2s\"", "every = 2", "such as \"250ms\""),
        ("{device}/cmd/#", "{devise}/cmd/#", "no \"devise\" under [parts]"),
        ("{device}/cmd/#", "{device/cmd/#", "a brace has no partner"),
        ("{device}/cmd/#", "{device}/cmd#", "not a valid filter"),
        (
            "{device}/cmd/reboot",
            "+/cmd/\\u001b[2J",
            "\\u{1b}[2J\", which is not a valid topic name",
        ),
        ("version = 1", "version = 2\nnovelty = 1", "up to version 1"),
        ("[traffic]", "[traffic]\nrate = 5", "rate or rate_per_publisher, not both"),
        ("[traffic]", "[traffic", "expected `]`"),
    ] {
        let line = 1 + VERSION_1[..VERSION_1.find(sound).unwrap()].matches('\n').count();
        let output = run(&VERSION_1.replacen(sound, faulty, 1), "");
        let message = stderr(&output);
        assert_eq!(output.status.code(), Some(2), "{faulty}");
        assert!(
            message.contains(&format!("s.toml:{line}: ")) && message.contains(cause),
            "{faulty}: {message}"
        );
    }
}

#[test]
fn a_scenario_that_cannot_be_run_is_refused() {
    let huge = FEEDS
        .replace("n = 4", "n = 1_000_000_000_000\nparts.m = 1_000_000_000_000")
        .replace("{n}", "{n}/{m}");
    for (scenario, args, cause) in [
        ("", "", "needs some [[subscribers]]"),
        (&huge, "", "this run needs about"),
        (&FEEDS.replace("n = 4", "n = ['a']"), "--scale 2", "--scale has nothing to multiply"),
        (&format!("{FEEDS}churn = {{ every = '1s', away = '1s' }}"), "", "away must be shorter"),
        (&format!("{FEEDS}churn.every = '1s'\nslow.rate = 1"), "", "only one of"),
    ] {
        let output = run(scenario, args);
        assert_refused(&output, cause);
    }
}
