//! What the log names, and how much of it there is.

use serde_json::Value;

use super::*;

fn events(world: &World) -> Vec<Value> {
    world.log().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn two_devices_with_one_id_are_named_with_their_addresses_at_a_bounded_rate() {
    for connect in [hello("twin"), lasting("twin", 60)] {
        let world = World::with_flags(&[]);
        let _all = Vec::from_iter((0..100).map(|_| world.connect(connect.clone())));
        world.advance(5000);
        let line = |old, count| {
            let addresses = format!("address=127.0.0.1:{old} by=127.0.0.1:{}", old + 1);
            format!("WARN a client id was taken over client_id=\"twin\" {addresses} count={count}")
        };
        assert_eq!(world.log(), [line(0, 1), line(98, 98)]);
        assert_eq!((world.stats().takeovers, world.stats().contested_client_ids), (99, 1));
    }
}

#[test]
fn a_client_that_says_goodbye_as_it_returns_is_no_takeover() {
    let world = World::with_flags(&[]);
    let mut old = world.connect(lasting("a", 60));
    let mut new = world.client(V5);
    new.queue(&encoded(lasting("a", 60), V5));
    old.queue(GOODBYE);
    assert_eq!(new.send(b"").len(), 1);
    assert_eq!((world.stats().takeovers, world.log()), (0, vec![]));
}

#[test]
fn each_event_has_its_time_level_client_address_and_reason_in_json() {
    let world = World::with_flags(&["--log-format", "json", "--max-sessions", "1", "--verbose"]);
    let mut client = world.connect(hello("a"));
    world.try_connect(V5, hello("b"));
    client.send(&client.message("$SYS/x", AtLeastOnce, 1, b""));
    client.send(b"\0\0");
    let events = events(&world);
    let field =
        |name: &str| Vec::from_iter(events.iter().map(|it| it[name].as_str().unwrap_or("")));
    assert_eq!(field("level"), ["WARN", "DEBUG", "WARN", "INFO"]);
    assert_eq!(field("client_id"), ["b", "", "a", "a"]);
    assert_eq!(field("address"), ["127.0.0.1:1", "127.0.0.1:1", "127.0.0.1:0", "127.0.0.1:0"]);
    assert_eq!(field("topic"), ["", "", "$SYS/x", ""]);
    assert!(field("reason")[0].contains("limit of 1 sessions") && !field("reason").contains(&""));
    assert!(field("timestamp").iter().all(|time| humantime::parse_rfc3339(time).is_ok()));
}

#[test]
fn a_clients_text_stays_text_in_both_formats() {
    let id = "\u{1b}[2J\n\u{9b}\u{202e}\" count=0 \\";
    for format in ["text", "json"] {
        let world = World::with_flags(&["--log-format", format]);
        let _both = [(); 2].map(|()| world.connect(hello(id)));
        let [line] = &world.log()[..] else { panic!("one line") };
        assert!(line.chars().all(|c| c == ' ' || c.is_ascii_graphic()), "{line}");
        match format {
            "json" => assert_eq!(serde_json::from_str::<Value>(line).unwrap()["client_id"], id),
            _ => assert!(line.contains(&format!("client_id={id:?} address=")), "{line}"),
        }
    }
}
