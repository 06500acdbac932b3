use std::process::Command;

use crate::{audit, audit_with_input};

#[test]
fn each_answer_has_its_status_and_its_reason() {
    for (args, status, said) in [
        (&["match", "plant/#", "plant"][..], 0, "includes its parent"),
        (&["match", "plant/+", "plant"], 1, "too few levels"),
        (&["match", "$share/g/#", "$SYS/x"], 1, "skips '$' names"),
        (&["match", "$share/g/a", "a"], 0, "spells out"),
        (&["match", "a+", "a"], 2, "invalid filter"),
        (&["match", "$share//a", "a"], 2, "share name"),
        (&["match", "#", "a/+"], 2, "invalid topic name"),
        (&["match", "#", ""], 2, "empty"),
        (&["match", "-a/+", "-a/b"], 0, "matches"),
        (&["match", "a", "-h"], 1, "does not match"),
        (&["match", "--help", "-V"], 1, "does not match"),
        (&["match", "--", "--", "--"], 0, "matches"),
        (&["match", "--help"], 0, "Usage"),
        (&["match", "a"], 2, "Usage"),
        (&["covers", "#", "+/#"], 0, "the same topics"),
        (&["covers", "org/+", "org/a"], 0, "and more"),
        (&["covers", "org/+", "org/#"], 1, "misses \"org\""),
        (&["covers", "org/x", "org/+"], 1, "misses \"org/y\""),
        (&["covers", "#", "#/"], 2, "last level"),
        (&["validate", "--filter", "$share/g/a/#"], 0, "group \"g\""),
        (&["validate", "--filter", "$share/g"], 1, "missing"),
        (&["validate", "--filter", "-h"], 0, "valid filter"),
        (&["validate", "--topic", "a/#"], 1, "cannot hold"),
        (&["validate", "--topic", ""], 1, "empty"),
        (&["validate", "--topic", &"/".repeat(128)], 0, "limit of 128 levels"),
        (&["validate", "--topic", "a", "--filter", "a"], 2, "Usage"),
        (&["validate"], 2, "Usage"),
    ] {
        let run = audit(args);
        assert!(
            run.status == status && (run.out.clone() + &run.err).contains(said),
            "{args:?} {run:?}"
        );
    }
}

#[test]
fn the_caret_is_under_the_fault_as_it_is_shown() {
    let long = format!("{}+{}", "a".repeat(500), "b".repeat(500));
    for (filter, column) in
        [("a/#/b", 2), ("温度/x+", 6), ("\u{1b}[2J+", 9), ("$share/g/", 9), (&long, 63)]
    {
        let out = audit(&["validate", "--filter", filter]).out;
        assert_eq!(out.lines().nth(2).unwrap(), format!("  {}^", " ".repeat(column)), "{out}");
        assert!(out.len() < 400 && !out.contains('\u{1b}'));
    }
}

#[cfg(unix)]
#[test]
fn bytes_that_are_not_utf8_are_invalid_and_no_usage_error() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let run = |args: [&[u8]; 3]| audit_with_input(&args.map(OsStr::from_bytes), b"");
    let validated = run([b"validate", b"--topic", b"-a/\xff"]);
    assert!(validated.status == 1 && validated.out.contains("UTF-8 (at byte 3)"), "{validated:?}");
    run([b"match", b"-\xff", b"a"]).assert_refused("not valid UTF-8");
    run([b"covers", b"#", b"--\xff"]).assert_refused("not valid UTF-8");
}

#[test]
fn the_exit_status_stands_when_nobody_reads_standard_error() {
    let too_deep = "a/".repeat(200);
    for (args, status) in [(&["validate", "--topic", &too_deep][..], 0), (&["check", "absent"], 2)]
    {
        assert!(!audit(args).err.is_empty());
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_topicroute-audit"));
        assert_eq!(command.args(args).stderr(closed).output().unwrap().status.code(), Some(status));
    }
}
