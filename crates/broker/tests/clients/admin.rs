//! The admin API.

use serde_json::{Value, json};

use super::*;

const ADMIN: [&str; 2] = ["--admin-addr", "127.0.0.1:0"];
const TOKEN: &str = "open-sesame-0123456789";

impl Broker {
    /// `line` is a method and a target.
    fn ask(&self, line: &str, headers: &[&str]) -> (u16, Value) {
        let has_host = headers.iter().any(|it| it.starts_with("Host:"));
        let host = format!("Host: {}", self.admin);
        let headers = [headers, &[&*host][usize::from(has_host)..]].concat().join("\r\n");
        let answer = exchange(&self.admin, &format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n"));
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(
            head.contains("application/json") && body.chars().all(|c| c == '\n' || !c.is_control())
        );
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
    }

    fn get(&self, target: &str) -> Value {
        let (status, body) = self.ask(&format!("GET {target}"), &[]);
        assert_eq!(status, 200, "{target}: {body}");
        body
    }
}

fn column(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

#[test]
fn the_routes_name_sessions_subscriptions_groups_and_topics() {
    let broker = Broker::start(&[&ADMIN[..], &["--deny-subscribe", "plant/secret"]].concat());
    let odd = "a/b c\u{9b}";
    let (mut absent, _) = broker.resume(V5, odd);
    absent.subscribe("plant/+", AtLeastOnce);
    absent.subscribe("$share/g/big hall/#", AtLeastOnce);
    absent.disconnect();
    broker.expect_metric("topicroute_detached_sessions 1");
    let mut publisher = broker.connect(V5, "p");
    for topic in ["plant/a", "plant/b", "plnat/a", "big hall/x"] {
        publisher.publish(message(topic, "1", AtLeastOnce));
    }

    let first = broker.get("/sessions?sort=queued&limit=1");
    assert_eq!(
        (column(&first["sessions"], "client_id"), column(&first["sessions"], "queued")),
        (json!([odd]), json!([3]))
    );
    let second =
        broker.get(&format!("/sessions?sort=queued&from={}", first["next"].as_str().unwrap()));
    assert_eq!(
        (column(&second["sessions"], "client_id"), &second["next"]),
        (json!(["p"]), &Value::Null)
    );
    assert!(second["sessions"][0]["address"].as_str().unwrap().starts_with("127.0.0.1:"));
    let session = broker.get("/sessions/a%2Fb%20c%C2%9B");
    assert_eq!(
        column(&session["subscriptions"], "filter"),
        json!(["$share/g/big hall/#", "plant/+"])
    );

    for (query, filters) in [
        ("filter=plant/+", json!(["plant/+"])),
        ("filter=plant%2F%2B", json!(["plant/+"])),
        ("filter=big+hall%2F%23", json!(["$share/g/big hall/#"])),
        ("filter=plant/%23", json!([])),
        ("within=plant/%23", json!(["plant/+"])),
    ] {
        let found = broker.get(&format!("/subscriptions?{query}"));
        assert_eq!(column(&found["subscriptions"], "filter"), filters, "{query}");
    }
    for (topic, allowed) in
        [("plant/a", json!([true])), ("plant/secret", json!([false])), ("x", json!([]))]
    {
        assert_eq!(
            column(&broker.get(&format!("/route?topic={topic}"))["subscribers"], "allowed"),
            allowed
        );
    }
    assert_eq!(
        broker.get("/unmatched"),
        json!({ "topics": [{ "topic": "plnat/a", "publishes": 1 }] })
    );
    assert_eq!(column(&broker.get("/groups")["groups"], "attached_members"), json!([0]));
    assert_eq!(
        column(&broker.get("/groups/unserved")["groups"], "name"),
        json!(["$share/g/big hall/#"])
    );
    assert_eq!(broker.ask("POST /groups/retire?name=$share/g/big%20hall/%23", &[]).0, 200);
    assert_eq!(broker.get("/groups/unserved"), json!({ "groups": [] }));
}

#[test]
fn a_tap_names_who_publishes_what_reaches_nobody() {
    let broker = Broker::start(&ADMIN);
    let mut publisher = broker.connect(V5, "sloppy");
    let seen = std::thread::scope(|scope| {
        let tap = scope.spawn(|| broker.get("/tap?filter=%23&unmatched=true&limit=1&seconds=30"));
        while !tap.is_finished() {
            publisher.publish(message("plnat/a", "secret", AtLeastOnce));
        }
        tap.join().unwrap()
    });
    let expected = json!({
        "topic": "plnat/a", "client_id": "sloppy", "qos": 1, "retain": false, "payload_bytes": 6, "matches": 0
    });
    assert_eq!(seen["messages"], json!([expected]));
}

#[test]
fn a_disconnect_says_0x98_and_keeps_a_lasting_session_until_it_is_ended() {
    let broker = Broker::start(&ADMIN);
    let (mut client, _) = broker.resume(V5, "a");
    assert_eq!(broker.ask("GET /sessions/a/disconnect", &[]).0, 405);
    assert_eq!(broker.ask("POST /sessions/a/disconnect", &[]).1["disconnected"], true);
    client.expect_close(Reason::AdministrativeAction);
    broker.expect_metric("topicroute_broker_disconnects_total{reason=\"administrative\"} 1");

    let (mut client, is_present) = broker.resume(V5, "a");
    assert!(is_present && broker.ask("POST /sessions/a/end", &[]).0 == 200);
    client.expect_close(Reason::AdministrativeAction);
    for line in ["GET /sessions/a", "POST /sessions/a/disconnect", "POST /sessions/a/end"] {
        assert_eq!(broker.ask(line, &[]).0, 404);
    }
    assert!(!broker.resume(V5, "a").1);
}

#[test]
fn a_bad_request_is_told_its_cause() {
    let broker = Broker::start(&ADMIN);
    for (target, status, cause) in [
        ("/", 404, "/sessions/ID"),
        ("/sessions?sort=depth", 400, "queued, bytes"),
        ("/sessions?limt=5", 400, "sort, attached, from, limit"),
        ("/sessions?limit=0", 400, "1 to 1000"),
        ("/sessions?limit=1&limit=2", 400, "twice"),
        ("/sessions?from=here", 400, "from cannot be"),
        ("/sessions/%ff", 400, "UTF-8"),
        ("/subscriptions?filter=a/%23/b", 400, "last level"),
        ("/route", 400, "topic is missing"),
        ("/route?topic=a/+", 400, "topic cannot be"),
        ("/tap?filter=a&seconds=99", 400, "1 to 30"),
    ] {
        let answer = broker.ask(&format!("GET {target}"), &[]);
        assert!(
            answer.0 == status && answer.1["error"].as_str().unwrap().contains(cause),
            "{answer:?}"
        );
    }
    assert_eq!(broker.get(&format!("/sessions?from={}", "f".repeat(32)))["sessions"], json!([]));
}

#[test]
fn no_web_page_can_use_it() {
    let broker = Broker::start(&[&ADMIN[..], &["--admin-host", "Broker.example"]].concat());
    let mut client = broker.connect(V5, "a");
    for header in [
        "Host: evil.example",
        "Host: localhost.evil.example",
        "Host: 192.0.2.1",
        "Origin: https://evil.example",
        "Origin: http://localhost:3000",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
    ] {
        for line in ["GET /sessions", "POST /sessions/a/disconnect", "GET /ready"] {
            assert_eq!(broker.ask(line, &[header]).0, 403, "{header}");
        }
    }
    client.expect_nothing();
    for header in
        ["Host: localhost:1", "Host: [::1]", "Host: broker.example:9", "Sec-Fetch-Site: none"]
    {
        assert_eq!(broker.ask("GET /sessions", &[header]).0, 200, "{header}");
    }
}

#[test]
fn a_token_guards_all_but_health_and_readiness_and_is_needed_beyond_loopback() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    std::fs::write(path, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    let broker = Broker::start(&[&ADMIN[..], &["--admin-token-file", path]].concat());
    for (header, status) in [
        ("Accept: */*".to_owned(), 401),
        (format!("Authorization: Bearer {}", &TOKEN[1..]), 401),
        (format!("Authorization: Basic {TOKEN}"), 401),
        (format!("Authorization: bearer {TOKEN}"), 200),
    ] {
        assert_eq!(broker.ask("GET /sessions", &[&header]).0, status, "{header}");
    }
    assert_eq!(
        [broker.get("/health"), broker.get("/ready")],
        [(); 2].map(|()| json!({ "status": "ok" }))
    );

    std::fs::write(path, "sesame").unwrap();
    for (args, cause) in [
        (&["--admin-addr", "0.0.0.0:0"][..], "give --admin-token-file"),
        (&["--admin-addr", "127.0.0.1:0", "--admin-token-file", path], "at least 16"),
    ] {
        let output = command().args(["--listen", "127.0.0.1:0"]).args(args).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && said.contains(cause) && !said.contains("sesame"),
            "{said}"
        );
    }
}
