//! Logins, access rules, and their reloading.

use std::fs;
use std::task::{Context, Waker};
use std::time::Duration;

use clap::Parser;
use tempfile::TempDir;

use super::*;
use crate::args::Args;
use crate::offline::{Task, check_passwords};
use crate::transport::Transport;

/// The hashes of "sesame" and "other" from `mosquitto_passwd`, of "hunter2" from that with
/// `-H sha512`, and of "argon" from Argon2's reference library.
const SESAME: &str = "$7$101$MFwsIsekGz3f7dZA$n25n3WJEvlmGCjN3yacx5QrtjDbA0MGn2K241FMQsc0IjWpIagkL5nF+uYDFcu1x+gwoV7ToS5pZlGxuqYj8KQ==";
const OTHER: &str = "$7$101$BYsnjvsBqxQyJ2zW$xqnQjsCvwsPtDFwacFpydy1Y8Z6WGTBU+frrQhKgGsTrtlt3qFC8zcCQjzWDpnUOqkoUi4BdR20g3U7IrsaH7A==";
const HUNTER2: &str = "$6$9SVTNgFM4dAkjhsc$mqoVOWCKVn0i+DxzMa6jDX+7yHXh9V+9nzzNYfR7fTJ0d2HJRsXqV60szwAa8ojOEA3oX9qNYRsSyF4kuZJIwQ==";
const ARGON: &str = "$argon2id$v=19$m=64,t=1,p=1$mKA+fVDhUjDCs3nPDAby3Q$DcGUsxlWkoKQhIi2IWAyWm0MKDaMNH2oGN+1xyBXMog";

const ALL: &str = "pattern #\n";

struct Files(TempDir);

impl Files {
    /// Ann and Bob have the password "sesame".
    fn new(rules: &str) -> Self {
        let files = Self(TempDir::new().unwrap());
        files.write("passwords", &format!("ann:{SESAME}\nbob:{SESAME}\n"));
        files.write("rules", rules);
        files
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn world(&self, flags: &[&str]) -> World {
        let [passwords, rules] = ["passwords", "rules"].map(|name| self.0.path().join(name));
        let files =
            ["--password-file", passwords.to_str().unwrap(), "--acl-file", rules.to_str().unwrap()];
        World::with_flags(&[&files, flags].concat())
    }
}

fn login(connect: v5::Connect, user: &str, password: &'static str) -> v5::Connect {
    v5::Connect { username: Some(user.into()), password: Some(password.into()), ..connect }
}

fn user(name: &str, connect: v5::Connect) -> v5::Connect {
    login(connect, name, "sesame")
}

fn code(world: &World, version: Version, connect: v5::Connect) -> u8 {
    world.client(version).send_raw(&encoded(connect, version))[3]
}

#[test]
fn each_kind_of_hash_lets_in_its_password_alone_however_the_file_was_saved() {
    let files = Files::new(ALL);
    files.write(
        "passwords",
        &format!("\u{feff}# Staff\r\nann:{SESAME}\r\n\r\n b o :{HUNTER2} \r\ncy:{ARGON}"),
    );
    let world = files.world(&[]);
    let logins = [("ann", "sesame"), ("b o", "hunter2"), ("cy", "argon"), ("nobody", "")];
    for (version, wrong, nameless) in [(V5, 0x86, 0x87), (V311, 4, 5)] {
        for ((name, own), (_, password)) in logins.iter().flat_map(|one| logins.map(|it| (one, it)))
        {
            let expected = if *own == password && !own.is_empty() { 0 } else { wrong };
            assert_eq!(
                code(&world, version, login(hello("a"), name, password)),
                expected,
                "{name}"
            );
        }
        assert_eq!(
            code(&world, version, v5::Connect { password: None, ..user("ann", hello("a")) }),
            wrong
        );
        assert_eq!(code(&world, version, hello("a")), nameless);
    }
    assert!(!world.log().concat().contains("sesame"));
    let open = files.world(&["--allow-anonymous"]);
    assert_eq!(
        [hello("a"), login(hello("a"), "ann", "no")].map(|it| code(&open, V5, it)),
        [0, 0x86]
    );
}

#[test]
fn a_password_line_that_cannot_be_honoured_is_an_error_that_keeps_its_secret() {
    let costly = |count: &str| format!("bob:{}", SESAME.replacen("101", count, 1));
    let large = |kib: &str| format!("bob:{}", ARGON.replacen("64", kib, 1));
    assert!([costly("10000000"), large("262144")].iter().all(|it| check_passwords(it).is_ok()));
    for (line, cause) in [
        ("secret".to_owned(), "USER:HASH"),
        (format!(":{SESAME}"), "USER:HASH"),
        ("bob:secret".to_owned(), "mosquitto_passwd -U"),
        ("bob:$2b$12$secret".to_owned(), "no $6$, $7$"),
        ("bob:$6$secret$a./".to_owned(), "not base64"),
        (format!("bob:{}", &SESAME[..SESAME.len() - 4]), "not whole"),
        (format!("ann:{OTHER}"), "twice"),
        (costly("0"), "iterations"),
        (costly("10000001"), "iterations"),
        (large("262145"), "costs"),
    ] {
        let error = check_passwords(&format!("ann:{SESAME}\n{line}")).unwrap_err().to_string();
        assert!(error.starts_with("passwords:2: ") && error.contains(cause), "{error}");
        assert!(!error.contains("secret"));
    }
}

#[test]
fn a_login_is_hashed_off_its_connection_and_takes_nobody_over_until_it_passes() {
    let world = Files::new(ALL).world(&[]);
    let mut ann = world.connect(user("ann", hello("a")));
    let mut guesser = world.client(V5);
    guesser.queue(&encoded(login(hello("a"), "ann", "guess"), V5));
    let turn = |now| {
        let Task { connection, pipe, .. } = &mut *guesser.line.0.borrow_mut();
        connection.poll(pipe, &mut Context::from_waker(Waker::noop()), now);
        pipe.write(&mut Context::from_waker(Waker::noop()), connection.output());
        pipe.to_client.get(3).copied()
    };
    assert_eq!(turn(world.now()), None);
    assert_eq!(turn(world.now() + Duration::from_secs(10)), Some(0x89));
    assert_eq!(code(&world, V5, login(hello("a"), "ann", "guess")), 0x86);
    assert_eq!(ann.send(PING), [Got::Pong]);
}

#[test]
fn another_user_with_the_same_client_id_gets_a_clean_session() {
    for (comer, is_resumed) in [("ann", true), ("bob", false)] {
        let world = Files::new(ALL).world(&[]);
        world.connect(user("ann", lasting("a", 60))).subscribed("#").hang_up();
        let mut publisher = world.connect(user("bob", hello("p")));
        publisher.send(&publisher.message("t", AtLeastOnce, 1, b"for ann"));
        let answers = world.client(V5).send(&encoded(user(comer, lasting("a", 60)), V5));
        assert_eq!(answers.len(), 1 + usize::from(is_resumed));
        assert_eq!(world.stats().subscriptions, usize::from(is_resumed));
    }
}

#[test]
fn publishes_wills_replays_and_groups_obey_the_rules() {
    let world = Files::new("user ann\ntopic #\ntopic $SYS/#\nuser bob\ntopic open\n").world(&[]);
    let mut ann = world.connect(user("ann", hello("a")));
    for topic in ["open", "secret"] {
        ann.send(&publish(
            V5,
            Outbound { topic, retain: true, ..Outbound::default() },
            topic.as_bytes(),
        ));
    }
    assert_eq!(ann.send(&ann.message("$SYS/x", AtLeastOnce, 1, b"")), [Got::Ack(1, 0x87)]);
    let mut bob = world.connect(user("bob", with_will(hello("b"), 0)));
    assert_eq!(bob.send(b"\x82\x07\0\x01\0\0\x01#\0")[1..], [Got::Message(0, b"open".into())]);

    let mut watcher = world.connect(user("ann", hello("w"))).subscribed("$share/g/#");
    assert_eq!(bob.subscribe("$share/g/#"), 1);
    ann.send(&ann.messages("secret", AtMostOnce, 1..=4, 2));
    assert_eq!(bob.send(&bob.message("secret", ExactlyOnce, 1, b"!")), [Got::Ack(1, 0x87)]);
    bob.hang_up();
    assert_eq!(numbers(&watcher.take()), [1, 2, 3, 4]);
    assert_eq!(world.stats().refused, 3);
    world.connect(user("ann", with_will(hello("c"), 0))).hang_up();
    assert_eq!(watcher.take(), [b"gone"]);
}

#[test]
fn a_reload_applies_to_queues_and_connections_and_a_bad_file_changes_nothing() {
    let files = Files::new(ALL);
    let world = files.world(&[]);
    world.connect(user("ann", lasting("absent", 60))).subscribed("#").hang_up();
    let [mut ann, mut bob] =
        ["ann", "bob"].map(|name| world.connect(user(name, hello(name))).subscribed("t"));
    ann.send(&ann.messages("secret", AtLeastOnce, 1..=3, 2));

    files.write("rules", "topic read a/#/b");
    files.write("passwords", "ann:sesame");
    world.broker.reload();
    let log = world.log();
    assert!(log[0].contains("kept the old passwords") && log[1].contains("rules:1: "), "{log:?}");
    assert_eq!((code(&world, V5, user("bob", hello("c"))), world.stats().queued), (0, 3));

    files.write("rules", "pattern t");
    files.write("passwords", &format!("ann:{SESAME}\nbob:{OTHER}"));
    world.broker.reload();
    bob.send(b"");
    assert_eq!((ann.reason(), bob.reason()), (None, Some(Reason::NotAuthorized)));
    assert_eq!(ann.send(&ann.message("secret", AtLeastOnce, 4, b"")), [Got::Ack(4, 0x87)]);
    assert_eq!(world.stats().dropped_for(topicroute::DropReason::NotAuthorized), 3);
    assert_eq!(world.client(V5).send(&encoded(user("ann", lasting("absent", 60)), V5)).len(), 1);
    assert_eq!(code(&world, V5, login(hello("c"), "bob", "other")), 0);
}

#[test]
fn strangers_are_let_in_only_where_the_flags_say_so() {
    let tls = "--tls-cert c --tls-key k --tls-listen 192.0.2.1:1";
    for (flags, is_allowed) in [
        ("--listen [::1]:1 --ws-listen 127.0.0.2:1", true),
        ("--listen 0.0.0.0:1", false),
        ("--ws-listen [::]:1", false),
        (tls, false),
        ("--acl-file a", false),
        ("--listen 0.0.0.0:1 --acl-file a --allow-anonymous", true),
        ("--listen 0.0.0.0:1 --acl-file a --password-file p", true),
        (&format!("{tls} --tls-client-ca a --acl-file a"), true),
        (&format!("{tls} --tls-client-ca a --listen 0.0.0.0:1"), false),
    ] {
        let args = Args::parse_from(["broker"].into_iter().chain(flags.split(' ')));
        assert_eq!(args.check_exposure().is_ok(), is_allowed, "{flags}");
    }
}
