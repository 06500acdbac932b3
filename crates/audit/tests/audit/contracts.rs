use topicroute_audit::{CheckReport, Contract, FindingKind};

use crate::{assert_keeps, audit, file, path};

fn check(body: &str) -> CheckReport {
    Contract::parse("test", &format!("version = 1\n{body}")).unwrap().check().unwrap()
}

#[test]
fn version_1_of_the_contract_gives_version_1_of_the_report() {
    let contract = include_str!("../samples/contract-1.toml");
    for saved in [contract.to_owned(), format!("\u{feff}{}", contract.replace('\n', "\r\n"))] {
        let run = audit(&["check", path(&file(saved)), "--json", "-"]);
        assert_eq!(run.status, 1);
        assert_keeps(&run.json(), include_str!("../samples/check-1.json"));
    }
}

#[test]
fn a_faulty_contract_is_refused_with_its_line() {
    for (text, cause) in [
        ("version = 1\nfilters = ['a']\nmust_covr = ['a']", ":3: unknown field `must_covr`"),
        ("version = 1\nfilters = [\n{ filter = 'a', qoss = 1 }]", ":3: unknown field `qoss`"),
        (
            "version = 1\n[[filters]]\nfilter = 'a'\nmust_cover = []",
            ":4: unknown field `must_cover`",
        ),
        ("version = 1\n[[filters]]\nfilter = 'a'\nqos = 3", ":4: expected 0, 1 or 2"),
        ("version = 1\nfilters = [7]", ":2: invalid type"),
        ("version = 1\nfilters = ['a']\nmust_cover = [\n'a+']", ":4: \"a+\" is not a valid topic"),
        ("version = 1\nmust_cover = ['$share/g/a']", ":2: \"$share/g/a\" stands for topics"),
        ("version = 2\nlater = true", ":1: this release reads version 1, not 2"),
        ("filters = ['a']", "version = 1"),
        ("version = 1", "nothing to check"),
    ] {
        audit(&["check", path(&file(text))]).assert_refused(cause);
    }
    audit(&["check", "absent.toml"]).assert_refused("absent.toml");
}

#[test]
fn an_invalid_subscription_fails_and_covers_nothing() {
    for entry in ["'$share/g+/jobs'", "{ filter = '$share/g/jobs', no_local = true }"] {
        let report = check(&format!("filters = [{entry}]\nmust_cover = ['jobs']"));
        let kinds: Vec<_> = report.failures.iter().map(|failure| failure.kind).collect();
        assert_eq!(kinds, [FindingKind::InvalidFilter, FindingKind::Gap]);
    }
    assert!(check("filters = ['$share/g/jobs']\nmust_cover = ['jobs']").passed());
}

#[test]
fn notes_are_made_where_they_are_true() {
    use FindingKind::*;

    for (filters, wanted) in [
        ("'a/#', 'a/b'", &[Redundant][..]),
        ("'a/#', { filter = 'a/b', qos = 1 }", &[]),
        ("{ filter = 'a/#', no_local = true }, 'a/b'", &[]),
        ("{ filter = 'a/#', retain_handling = 2 }, 'a/b'", &[]),
        ("'a/#', '$share/g/a/b'", &[OverlappingGroup]),
        ("'$share/g/a/#', '$share/g/a/b'", &[OverlappingGroup]),
        ("'$share/g/a', '$share/g/a'", &[Redundant]),
        ("'$share/g/a', '$share/h/b'", &[]),
        ("'a/+'", &[EmptyIdentifier]),
        ("'+'", &[]),
        ("'#'", &[SysInvisible]),
        ("'#', '$SYS/#'", &[]),
    ] {
        let report = check(&format!("filters = [{filters}]"));
        let kinds: Vec<_> = report.notes.iter().map(|note| note.kind).collect();
        assert!(report.passed() && kinds == wanted, "{filters}: {report}");
    }
}

#[test]
fn a_filter_that_is_replaced_stands_in_for_no_other() {
    let report =
        check("filters = [{ filter = 'a/#', qos = 2 },\n'a/#',\n{ filter = 'a/b', qos = 2 }]");
    let [note] = &report.notes[..] else { panic!("{report}") };
    assert!(note.line == 2 && note.message.contains("replaced by line 3"), "{report}");
}

#[test]
fn a_report_never_overwrites_an_input() {
    let text = "version = 1\nfilters = ['a']";
    let input = file(text);
    for command in [
        &["check"][..],
        &["traffic", "--filter", "a", "--topics"],
        &["traffic", "--topics", "capture.txt", "--filters"],
    ] {
        audit(&[command, &[path(&input), "--json", path(&input)]].concat())
            .assert_refused("would destroy an input");
        assert_eq!(std::fs::read_to_string(&input).unwrap(), text);
    }
}

#[test]
fn an_escape_in_a_contract_does_not_reach_the_terminal() {
    let report = check(
        r#"filters = ["\u001b/+", "\u001b/a", "\u001b+", "$share/\u001b/#"]
           must_cover = ["$\u001b/a"]
           must_not_cover = ["\u001b/#"]"#,
    );
    assert!(report.failures.len() == 10 && !report.to_string().contains('\u{1b}'), "{report}");
}

#[test]
fn a_hidden_character_is_named_and_fails_unless_it_is_meant() {
    for (family, named) in [
        (" plant/+/command/#", "a space (U+0020) at the start of level 1"),
        ("plant/+/command /#", "a space (U+0020) at the end of level 3"),
        ("\u{a0}plant/+/command/#", "a no-break space (U+00A0) in level 1"),
        ("plant/+/com\u{200b}mand/#", "a zero-width space (U+200B) in level 3"),
        ("plant/+/com\u{ad}mand/#", "(U+00AD)"),
        ("plant/\u{ff0b}/command/#", "(U+FF0B)"),
        ("plant/+/command\t", "a tab"),
    ] {
        for list in
            ["must_not_cover = ['FAMILY']\nfilters = ['plant/a/command']", "filters = ['FAMILY']"]
        {
            let body = list.replace("FAMILY", family);
            let report = check(&body);
            let [failure] = &report.failures[..] else { panic!("{report}") };
            assert_eq!((failure.kind, failure.line), (FindingKind::HiddenCharacter, 2));
            assert!(failure.message.contains(named), "{report}");
            assert!(check(&format!("{body}\nintended = ['{family}']")).passed());
        }
    }
    assert!(check("filters = ['home/Hall lamp/#', 'दिल्ली/温度/é']").passed());
}

#[test]
fn each_line_with_a_leaking_filter_is_named() {
    let report =
        check("filters = ['a/#',\n'$share/g/+/b',\n'$share/g/a/#']\nmust_not_cover = ['a/b']");
    let filters = Vec::from_iter(report.failures.iter().map(|leak| leak.filters[0].as_str()));
    assert_eq!(filters, ["a/#", "$share/g/+/b", "$share/g/a/#"]);
}

#[cfg(unix)]
#[test]
fn a_report_goes_down_a_named_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let read = pipe.clone();
    let reader = std::thread::spawn(move || std::fs::read_to_string(read).unwrap());
    assert_eq!(audit(&["check", "plant-fixed.toml", "--json", pipe.to_str().unwrap()]).status, 0);
    assert!(reader.join().unwrap().contains("\"passed\": true"));
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_part_way_keeps_the_older_report() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report.json");
    std::fs::write(&report, "older").unwrap();
    let output = std::process::Command::new("sh")
        .args([
            "-c",
            r#"trap '' XFSZ; ulimit -f 1; exec "$0" check examples/plant.toml --json "$1""#,
        ])
        .args([env!("CARGO_BIN_EXE_topicroute-audit").as_ref(), report.as_os_str()])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write"), "{output:?}");
    assert_eq!(std::fs::read_to_string(&report).unwrap(), "older");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
