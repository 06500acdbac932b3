//! Client ids, sessions, keep-alive and wills.

use rumqttc_v5::{Disconnect, DisconnectProperties, LastWill, LastWillProperties};

use super::*;

fn will(delay: u32) -> Option<LastWill> {
    let properties = LastWillProperties {
        delay_interval: Some(delay),
        payload_format_indicator: None,
        message_expiry_interval: None,
        content_type: Some("text/plain".to_owned()),
        response_topic: None,
        correlation_data: None,
        user_properties: Vec::new(),
    };
    Some(LastWill::new("status", "gone", AtLeastOnce, true, Some(properties)))
}

fn watcher(broker: &Broker) -> Client {
    let mut watcher = broker.connect(V5, "watcher");
    watcher.subscribe("status", AtLeastOnce);
    watcher
}

#[test]
fn an_empty_client_id_gets_one_of_its_own() {
    let broker = Broker::start(&[]);
    let mut clients =
        [V5, V5, V311, V311].map(|version| broker.connect_with(version, connect(""), None));
    clients.iter_mut().for_each(|(client, _)| client.expect_nothing());
    let [first, second] = [0, 1]
        .map(|n| clients[n].1.properties.clone().unwrap().assigned_client_identifier.unwrap());
    assert_ne!(first, second);

    let mut lasting = broker.dial(V311);
    lasting.stream.write_all(b"\x10\x0c\0\x04MQTT\x04\0\0\0\0\0").unwrap();
    assert!(
        matches!(lasting.receive(), Some(Packet::ConnAck(ack)) if ack.code == ConnectReturnCode::BadClientId)
    );
}

#[test]
fn a_takeover_resumes_or_starts_clean_and_closes_the_older_connection() {
    for version in BOTH {
        let broker = Broker::start(&[]);
        let (mut publisher, mut brief) =
            (broker.connect(version, "p"), broker.connect(version, "a"));
        let (mut first, was_present) = broker.resume(version, "a");
        brief.expect_close(Reason::SessionTakenOver);
        first.subscribe("feed", AtMostOnce);

        let (mut second, is_present) = broker.resume(version, "a");
        first.expect_close(Reason::SessionTakenOver);
        publisher.publish(message("feed", "kept", AtMostOnce));
        assert_eq!((was_present, is_present, second.take().payload), (false, true, "kept".into()));

        let (mut third, ack) = broker.connect_with(version, connect("a"), None);
        publisher.publish(message("feed", "unheard", AtMostOnce));
        third.expect_nothing();
        assert!(!ack.session_present);
    }
}

#[test]
fn a_client_that_reconnects_with_no_pause_loses_nothing_and_leaves_no_will() {
    for version in BOTH {
        let broker = Broker::start(&[]);
        let mut watcher = watcher(&broker);
        for number in 0..1000 {
            let mut client = broker.connect_with(version, connect("a"), will(0)).0;
            client.send(Packet::Publish(message("status", &number.to_string(), AtMostOnce)));
            client.send(Packet::Disconnect(Disconnect::new(Reason::NormalDisconnection)));
        }
        (0..1000).for_each(|number| assert_eq!(watcher.take().payload, number.to_string()));
        broker.connect(version, "a").expect_nothing();
        watcher.expect_nothing();
    }
}

#[test]
fn a_session_expires_and_disconnect_can_change_when() {
    let broker = Broker::start(&[]);
    let goodbye = |seconds| {
        let properties = DisconnectProperties {
            session_expiry_interval: Some(seconds),
            reason_string: None,
            user_properties: Vec::new(),
            server_reference: None,
        };
        Packet::Disconnect(Disconnect::new_with_properties(Reason::NormalDisconnection, properties))
    };
    let (mut client, _) = broker.resume(V5, "a");
    broker.expect_metric("topicroute_sessions 1");
    client.send(goodbye(1));
    broker.expect_metric("topicroute_sessions 0");
    assert!(!broker.resume(V5, "a").1);

    let mut brief = broker.connect(V5, "b");
    brief.send(goodbye(60));
    brief.expect_close(Reason::ProtocolError);
}

#[test]
fn a_silent_client_is_closed_and_its_will_is_published() {
    let broker = Broker::start(&["--max-keep-alive", "1"]);
    let mut watcher = broker.connect(V311, "watcher");
    watcher.subscribe("status", AtMostOnce);
    let (mut old, _) =
        broker.connect_with(V311, Connect { keep_alive: 1, ..connect("old") }, will(0));
    let (mut new, ack) =
        broker.connect_with(V5, Connect { keep_alive: 600, ..connect("new") }, will(0));
    assert_eq!(ack.properties.unwrap().server_keep_alive, Some(1));
    for client in [&mut old, &mut new] {
        client.expect_close(Reason::KeepAliveTimeout);
        assert_eq!(watcher.take().payload, "gone");
    }
}

#[test]
fn a_will_follows_every_ending_but_a_normal_disconnect() {
    for version in BOTH {
        let broker = Broker::start(&[]);
        let (mut watcher, dying) =
            (watcher(&broker), || broker.connect_with(version, connect("a"), will(0)).0);
        dying().disconnect();
        watcher.expect_nothing();

        drop(dying());
        let copy = watcher.take();
        assert_eq!((copy.qos, copy.properties.is_some()), (AtLeastOnce, version == V5));
        let (_taken_over, mut last) = (dying(), dying());
        watcher.take();
        match version {
            V5 => last.send(Packet::Disconnect(Disconnect::new(Reason::DisconnectWithWillMessage))),
            V311 => last.stream.write_all(&[0xf0, 0]).unwrap(),
        }
        watcher.take();
        watcher.expect_nothing();
        watcher.subscribe("+", AtMostOnce);
        assert!(watcher.take().retain);
    }
}

#[test]
fn a_delayed_will_waits_and_a_resume_cancels_it() {
    let broker = Broker::start(&[]);
    let mut watcher = watcher(&broker);
    let lasting =
        || Connect { clean_start: false, ..with("a", |p| p.session_expiry_interval = Some(3600)) };
    drop(broker.connect_with(V5, lasting(), will(3000)));
    broker.expect_metric("topicroute_detached_sessions 1");
    let resumed = broker.connect_with(V5, lasting(), will(1));
    watcher.expect_nothing();
    drop(resumed);
    assert_eq!(watcher.take().payload, "gone");
    assert!(broker.resume(V5, "a").1);
    watcher.expect_nothing();
}
