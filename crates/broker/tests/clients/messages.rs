//! QoS, properties, expiry and aliases.

use super::*;

#[test]
fn every_qos_crosses_between_the_versions_at_the_lower_of_the_two() {
    let broker = Broker::start(&[]);
    let levels = [AtMostOnce, AtLeastOnce, ExactlyOnce];
    for (from, to) in BOTH.into_iter().flat_map(|from| BOTH.map(|to| (from, to))) {
        let (mut publisher, mut subscriber) = (broker.connect(from, "p"), broker.connect(to, "s"));
        for granted in levels {
            subscriber.subscribe("lab/+", granted);
            for (published, payload) in
                levels.into_iter().zip(["", "small", &"large".repeat(100_000)])
            {
                assert_eq!(publisher.publish(message("lab/ü", payload, published)), 0);
                let copy = subscriber.take();
                assert_eq!(
                    (copy.qos as u8, &*copy.topic),
                    ((granted as u8).min(published as u8), "lab/ü".as_bytes())
                );
                assert!(copy.payload == payload && !copy.dup && !copy.retain);
            }
        }
        subscriber.expect_nothing();
    }
}

#[test]
fn unfinished_deliveries_are_sent_again_with_their_packet_ids() {
    for version in BOTH {
        let broker = Broker::start(&[]);
        let (mut publisher, (mut old, _)) =
            (broker.connect(version, "p"), broker.resume(version, "s"));
        old.subscribe("feed", ExactlyOnce);
        for (payload, qos) in
            [("released", ExactlyOnce), ("one", AtLeastOnce), ("two", ExactlyOnce)]
        {
            publisher.publish(message("feed", payload, qos));
        }
        let [released, one, two] = [(); 3].map(|()| old.peek());
        old.send(Packet::PubRec(PubRec::new(released.pkid, None)));
        assert!(matches!(old.receive(), Some(Packet::PubRel(_))));
        drop(old);
        publisher.publish(message("feed", "later", AtLeastOnce));

        let (mut new, is_present) = broker.resume(version, "s");
        assert_eq!(
            (is_present, new.receive()),
            (true, Some(Packet::PubRel(PubRel::new(released.pkid, None))))
        );
        assert_eq!(
            [new.peek(), new.peek()],
            [one, two].map(|first| Publish { dup: true, ..first })
        );
        assert_eq!(new.peek().payload, "later");
    }
}

#[test]
fn a_qos_2_message_sent_twice_is_routed_once_even_across_connections() {
    for version in BOTH {
        let broker = Broker::start(&[]);
        let mut subscriber = broker.connect(version, "s");
        subscriber.subscribe("feed", AtMostOnce);
        let once = message("feed", "once", ExactlyOnce);
        let mut old = broker.resume(version, "p").0;
        old.send(Packet::Publish(once.clone()));
        assert!(matches!(old.receive(), Some(Packet::PubRec(_))));

        let mut new = broker.resume(version, "p").0;
        new.publish(Publish { dup: true, ..once });
        new.publish(message("feed", "next", ExactlyOnce));
        assert_eq!([subscriber.take().payload, subscriber.take().payload], ["once", "next"]);
    }
}

#[test]
fn reason_codes_tell_of_no_subscriber_and_of_an_unknown_packet_id() {
    let broker = Broker::start(&[]);
    let mut client = broker.connect(V5, "a");
    assert_eq!(
        [AtLeastOnce, ExactlyOnce].map(|qos| client.publish(message("void", "", qos))),
        [0x10; 2]
    );
    client.send(Packet::PubRel(PubRel::new(9, None)));
    assert!(
        matches!(client.receive(), Some(Packet::PubComp(PubComp { reason, .. })) if reason as u8 == 0x92)
    );
    client.send(Packet::PubRec(PubRec::new(9, None)));
    assert!(
        matches!(client.receive(), Some(Packet::PubRel(PubRel { reason, .. })) if reason as u8 == 0x92)
    );
}

#[test]
fn properties_are_forwarded_unchanged_live_and_retained() {
    let broker = Broker::start(&[]);
    let sent = with_properties(retained("rpc", "{}"), |properties| {
        properties.payload_format_indicator = Some(0);
        properties.content_type = Some("application/json".to_owned());
        properties.response_topic = Some("rpc/reply".to_owned());
        properties.correlation_data = Some(vec![0, 255].into());
        properties.user_properties =
            [("k", "2"), ("a", ""), ("k", "1")].map(|(k, v)| (k.to_owned(), v.to_owned())).into();
    });
    let [mut live, mut late] = ["live", "late"].map(|id| broker.connect(V5, id));
    live.subscribe("rpc", AtMostOnce);
    broker.connect(V5, "p").publish(sent.clone());
    late.subscribe("rpc", AtMostOnce);
    assert_eq!(
        [live.take().properties, late.take().properties],
        [sent.properties.clone(), sent.properties]
    );
}

#[test]
fn a_waiting_message_expires_or_arrives_with_what_is_left() {
    let broker = Broker::start(&[]);
    let (mut publisher, (mut subscriber, _)) = (broker.connect(V5, "p"), broker.resume(V5, "s"));
    subscriber.subscribe("feed", AtLeastOnce);
    subscriber.disconnect();
    for seconds in [1000, 0, 1] {
        let sent = with_properties(message("feed", "", AtLeastOnce), |p| {
            p.message_expiry_interval = Some(seconds)
        });
        assert_eq!(publisher.publish(sent), 0);
    }
    broker.expect_metric("topicroute_dropped_total{reason=\"expired\"} 2");
    let mut subscriber = broker.resume(V5, "s").0;
    assert!(
        (800..1000)
            .contains(&subscriber.take().properties.unwrap().message_expiry_interval.unwrap())
    );
    subscriber.expect_nothing();
}

#[test]
fn aliases_work_in_both_directions_and_stay_on_their_connection() {
    let broker = Broker::start(&[]);
    let (mut publisher, ack) = broker.connect_with(V5, connect("p"), None);
    let maximum = ack.properties.unwrap().topic_alias_max.unwrap();
    let mut plain = broker.connect(V5, "plain");
    let mut terse = broker.connect_with(V5, with("terse", |p| p.topic_alias_max = Some(1)), None).0;
    plain.subscribe("+", AtMostOnce);
    terse.subscribe("+", AtMostOnce);

    let aliased = |topic, alias| {
        with_properties(message(topic, "", AtLeastOnce), |p| p.topic_alias = Some(alias))
    };
    let seen =
        |copy: Publish| (copy.topic, copy.properties.and_then(|properties| properties.topic_alias));
    for (spelled, meant) in [("gps", "gps"), ("", "gps"), ("fuel", "fuel"), ("", "fuel")] {
        publisher.publish(aliased(spelled, maximum));
        assert_eq!(
            [seen(plain.take()), seen(terse.take())],
            [(meant.into(), None), (spelled.into(), Some(1))]
        );
    }
    for (topic, alias, reason) in
        [("", maximum, Reason::ProtocolError), ("x", maximum + 1, Reason::TopicAliasInvalid)]
    {
        let mut publisher = broker.connect(V5, "p");
        publisher.send(Packet::Publish(aliased(topic, alias)));
        publisher.expect_close(reason);
    }
}
