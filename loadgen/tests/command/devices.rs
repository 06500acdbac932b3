//! Classes of devices, in this process. `scripts/check_loadgen.py` has them on real brokers.

use super::*;

/// Each of ten pumps answers a hub twice, and reports four times.
const PUMPS: &str = r#"
parts.bar = 9

[[devices]]
name = "pump"
count = 10
client_id = "pump-{pump}"
username = "p{pump}"
password = "sesame-{pump}"
filters = ["pump/{pump}/ask"]
respond = { topic = "pump/{pump}/answer" }
will = { topic = "pump/{pump}/gone" }
publish = [{ topic = "pump/{pump}/bar", rate = 10, payload = '{{"bar":{bar},"id":"{probe}"}}' }]

[[devices]]
name = "hub"
count = 1
filters = ["pump/+/answer", "pump/+/bar", "pump/+/gone"]
publish = [{ topic = "pump/{pump}/ask", every = "20ms", request = true }]
"#;

const SHORT: &str = "--duration 400ms --warmup 0s --json -";

fn with_stages(stages: &str) -> String {
    PUMPS.replacen(
        "count = 10",
        &format!("count = 10\nbackoff.first = '0s'\nstages = [{stages}]"),
        1,
    )
}

#[test]
fn each_class_has_its_own_figures() {
    let output = run(PUMPS, SHORT);
    let report = report(&output);
    let [pump, hub] = [0, 1].map(|number| &report["classes"][number]);
    expect(
        pump,
        json!({"name": "pump", "clients": 10, "publishes": 60, "deliveries": 20, "lost": 0, "wills": 0}),
    );
    expect(hub, json!({"publishes": 20, "deliveries": 60, "requests": 20, "answered": 20}));
    assert!(number(&hub["round_trip_ns"], "p50") >= number(&pump["latency_ns"], "p50"));
    assert!(number(&pump["connect_ns"], "max") > 0.0);
    assert!(!(stdout(&output) + &stderr(&output)).contains("sesame"));
}

#[test]
fn the_built_in_fleet_passes_through_its_storm() {
    let report = report(&in_folder(&[], "run sensors --scale 0.05 --json -"));
    expect(&report["classes"][0], json!({"clients": 100, "wills": 100, "reconnects": 100}));
    assert!(number(&report["classes"][2], "answered") > 0.0);
}

#[test]
fn stages_change_the_rate_and_who_is_connected() {
    let figures = |stages| report(&run(&with_stages(stages), "--json -"))["classes"][0].clone();
    let reports = |pump: &Value| number(pump, "publishes") - number(pump, "deliveries");
    assert_eq!(reports(&figures("{ hold = '200ms' }, { spike = '200ms', times = 3 }")), 80.0);
    assert!(reports(&figures("{ ramp = '0s', to = 0.5 }, { hold = '2s' }")) <= 100.0);
    expect(
        &figures("{ hold = '100ms' }, { drop = 0.3 }, { hold = '2s' }"),
        json!({"wills": 3, "reconnects": 3}),
    );
    expect(
        &figures("{ hold = '1s' }, { ramp = '100ms', to = 0 }, { hold = '500ms' }"),
        json!({"wills": 0, "reconnects": 0}),
    );
}

#[test]
fn a_count_that_nobody_is_left_to_publish_ends_the_run() {
    let scenario = "[[devices]]\nname = 'd'\ncount = 2\nfilters = ['a']\npublish = [{ topic = 'a', rate = 50 }]\n\
                    stages = [{ hold = '100ms' }, { ramp = '0s', to = 0 }]";
    for rate in ["100", "max"] {
        let found = any_report(&run(
            scenario,
            &format!("--publishes 999999999 --rate {rate} --patience 1s --json -"),
        ));
        assert!(found["failures"].to_string().contains("no message could be published"), "{found}");
    }
}

#[test]
fn poisson_arrivals_keep_their_mean_and_follow_the_seed() {
    let scenario = PUMPS.replace("rate = 10,", "rate = 500, arrivals = 'poisson',");
    let planned = |seed| {
        let report = report(&run(&scenario, &format!("{SHORT} --seed {seed}")));
        number(&report, "planned_rate")
    };
    let rates = [1, 1, 2].map(planned);
    assert!(rates[0] == rates[1] && rates[1] != rates[2], "{rates:?}");
    assert!(rates.iter().all(|rate| (4600.0..5500.0).contains(rate)), "{rates:?}");
}

#[test]
fn requests_that_nobody_answers_fail_the_run() {
    let found = any_report(&run(&PUMPS.replace("/answer\" }", "/anwser\" }"), SHORT));
    assert!(
        found["failures"].to_string().contains(r#"no request of the class \"hub\" was answered"#)
    );
}

#[test]
fn logins_are_read_as_people_save_them_and_name_their_devices() {
    let scenario = "[[devices]]\nname = 'd'\nlogins = 'l.csv'\nscales = true\npublish = [{ topic = 'in/{d}', rate = 10 }]\n\
                    [[devices]]\nname = 'e'\ncount = 1\nfilters = ['in/ann', 'in/b,b']";
    let with = |logins: &str, args: &str| {
        in_folder(&[("s.toml", scenario), ("l.csv", logins)], &format!("run s.toml {args}"))
    };
    for logins in [
        "username,password\nann,sesame\n\"b,b\",\"se,\"\"same\"\n",
        "\u{feff}Our devices;;\r\n\r\nPassword;Note;Client ID;User name\r\nsesame;x;ann;u\r\n;;;\r\nsesame;;b,b;u",
        "client_id\tnote\nann\t\nb,b\t",
    ] {
        expect(
            &report(&with(logins, "--publishes 6 --rate max --json -")),
            json!({"deliveries": 6}),
        );
    }
    for (logins, args, cause) in [
        ("ann,sesame\n", "", "l.csv: expected a header"),
        ("username,password\nann,ses,sesame\n", "", "l.csv:2: more cells"),
        ("username,password\nann,sesame\n```", "", "l.csv:3: the row has no columns"),
        ("username,password\nann,\"ses\name\"", "", "l.csv:2: a quote is not closed"),
        ("username,password\n,sesame\n", "", "l.csv:2: the row has neither"),
        ("username,password\nann,sesame\n", "--scale 2", "has 2 devices, and its file has only 1"),
        ("client_id,user\nann,a\nann,b\n", "", "as does another"),
        ("username,password\nann,sesame\n", "--json l.csv", "would destroy an input"),
    ] {
        let output = with(logins, args);
        assert_refused(&output, cause);
        assert!(!stderr(&output).contains("sesame"));
    }
}

#[test]
fn a_fault_in_a_class_gets_its_line_and_cause() {
    for (sound, faulty, line, cause) in [
        ("count = 10", "", 5, "needs a count"),
        ("name = \"pump\"", "name = \"bar\"", 5, "already the name"),
        ("client_id =", "clientid =", 7, "unknown field `clientid`"),
        ("\"sesame-{pump}\"", "\"{sesame}\"", 9, "the password has a brace"),
        ("\"sesame-{pump}\"", "['sesame']", 9, "a password is a string"),
        ("username = \"p{pump}\"", "", 4, "a password needs a username"),
        ("{pump}/ask\"]", "{pump}/ask#\"]", 10, "not a valid filter"),
        ("/answer\" }", "/answer\", retain = true }", 11, "cannot be retained"),
        ("/gone\" }", "/gone\", rate = 1 }", 12, "are for [[devices.publish]]"),
        ("{pump}/gone\" }", "+/gone\" }", 12, "not a valid topic name"),
        ("{probe}", "x", 13, "needs {probe} once"),
        ("rate = 10,", "", 13, "either a rate or every"),
        ("count = 10", "count = 1\nstages = [{ hold = '1s', to = 1 }]", 7, "a stage is one of"),
        ("count = 10", "count = 1\nstages = [{ drop = 1 }]", 4, "a hold has to follow"),
    ] {
        let output = run(&PUMPS.replacen(sound, faulty, 1), "");
        assert_refused(&output, cause);
        assert_refused(&output, &format!("s.toml:{line}: "));
        assert!(!stderr(&output).contains("sesame"));
    }
    let both = PUMPS.replace("\"pump/+/gone\"", "'$share/g/pump/#'");
    assert_refused(&run(&both, ""), "does not say which group");
}

#[test]
fn the_manuals_fleet_runs() {
    let manual = include_str!("../../../docs/loadgen.md");
    let example = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let report = report(&run(example, "--scale 0.01 --rate 2000 --duration 500ms --json -"));
    assert!(number(&report, "deliveries") > 0.0);
}
