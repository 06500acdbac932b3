//! Options, groups, retained messages, `$` names and the deny list.

use rumqttc_v5::{RetainForwardRule, UnsubAckReason, Unsubscribe};

use super::*;

#[test]
fn options_and_identifiers_reach_the_router() {
    let broker = Broker::start(&[]);
    let (mut client, mut other) = (broker.connect(V5, "a"), broker.connect(V5, "b"));
    other.publish(retained("chat", "stored"));
    let quiet = |path, qos| SubscribeFilter {
        nolocal: true,
        retain_forward_rule: RetainForwardRule::Never,
        ..SubscribeFilter::new(path, qos)
    };
    client.subscribe_with(
        SubscribeFilter { preserve_retain: true, ..quiet("chat", AtLeastOnce) },
        Some(268_435_455),
    );
    client.subscribe_with(quiet("+", AtMostOnce), Some(4));
    assert_eq!(client.publish(message("chat", "own", AtLeastOnce)), 0x10);

    other.publish(retained("chat", "new"));
    let copy = client.take();
    let mut ids = copy.properties.unwrap().subscription_identifiers;
    ids.sort();
    assert_eq!(
        (copy.payload, copy.qos, copy.retain, ids),
        ("new".into(), AtLeastOnce, true, vec![4, 268_435_455])
    );

    let once = SubscribeFilter {
        retain_forward_rule: RetainForwardRule::OnNewSubscribe,
        ..SubscribeFilter::new("#", AtMostOnce)
    };
    client.subscribe_with(once.clone(), None);
    assert!(client.take().retain);
    client.subscribe_with(once, None);
    client.expect_nothing();
    client.send(Packet::Subscribe(rumqttc_v5::Subscribe {
        pkid: 1,
        filters: vec![quiet("$share/g/x", AtMostOnce)],
        properties: None,
    }));
    client.expect_close(Reason::ProtocolError);
}

#[test]
fn retained_messages_are_replayed_cleared_and_unsubscribed_from() {
    for version in BOTH {
        let broker = Broker::start(&[]);
        let (mut publisher, mut client) =
            (broker.connect(version, "p"), broker.connect(version, "a"));
        for (topic, payload) in [("cfg", "old"), ("cfg", "new"), ("cfg/fan", "on"), ("cfg/fan", "")]
        {
            publisher.publish(retained(topic, payload));
        }
        client.subscribe("cfg/#", AtLeastOnce);
        let copy = client.take();
        assert_eq!((copy.payload, copy.retain), ("new".into(), true));

        let filters = ["cfg/#", "other"].map(str::to_owned).into();
        client.send(Packet::Unsubscribe(Unsubscribe { pkid: 5, filters, properties: None }));
        let Some(Packet::UnsubAck(ack)) = client.receive() else { panic!("no UNSUBACK") };
        assert!(
            version == V311
                || ack.reasons == [UnsubAckReason::Success, UnsubAckReason::NoSubscriptionExisted]
        );
        publisher.publish(retained("cfg", "unheard"));
        client.expect_nothing();
    }
}

#[test]
fn a_group_shares_out_and_takes_over_what_a_lost_member_left() {
    for version in BOTH {
        let broker = Broker::start(&[]);
        let [mut publisher, mut stayer, mut leaver] =
            ["p", "a", "b"].map(|id| broker.connect(version, id));
        stayer.subscribe("$share/g/jobs", AtLeastOnce);
        leaver.subscribe("$share/g/jobs", AtLeastOnce);
        (0..4).for_each(|n| _ = publisher.publish(message("jobs", &n.to_string(), AtLeastOnce)));
        assert_eq!([leaver.peek().payload, leaver.peek().payload], ["1", "3"]);
        drop(leaver);
        assert_eq!([(); 4].map(|()| stayer.take().payload), ["0", "2", "1", "3"]);
    }
}

#[test]
fn the_broker_has_sys_topics_and_a_client_cannot_publish_to_them() {
    let broker = Broker::start(&[]);
    for version in BOTH {
        let mut client = broker.connect(version, "a");
        client.subscribe("#", AtMostOnce);
        let refusal = if version == V5 { 0x90 } else { 0 };
        let answers = [AtMostOnce, AtLeastOnce, ExactlyOnce]
            .map(|qos| client.publish(message("$SYS/broker/uptime", "forged", qos)));
        assert_eq!(answers, [0, refusal, refusal]);

        client.subscribe("$SYS/broker/uptime", AtMostOnce);
        let [stored, live] = [(); 2].map(|()| client.take());
        assert!(stored.retain && !live.retain && live.payload.ends_with(b" seconds"));
    }
    broker.expect_metric("topicroute_refused_publishes_total{reason=\"reserved_topic\"} 6");
}

#[test]
fn denied_filters_are_refused_and_hidden_from_wider_ones() {
    let broker = Broker::start(&["--deny-subscribe", "secret/#", "--deny-subscribe", "+/key"]);
    let mut publisher = broker.connect(V5, "p");
    publisher.publish(retained("secret", "stored"));
    for version in BOTH {
        let mut client = broker.connect(version, "a");
        for filter in ["secret/+", "door/key", "$share/g/secret"] {
            assert_eq!(
                client.subscribe_with(SubscribeFilter::new(filter, AtMostOnce), None),
                SubscribeReasonCode::Unspecified
            );
        }
        client.subscribe("#", AtMostOnce);
        ["secret/plan", "door/key", "door/bell"]
            .iter()
            .for_each(|topic| _ = publisher.publish(message(topic, "", AtLeastOnce)));
        assert_eq!(client.take().topic, "door/bell");
    }
}

#[test]
fn an_invalid_filter_is_refused_alone() {
    let broker = Broker::start(&[]);
    let mut client = broker.connect(V5, "a");
    client.stream.write_all(b"\x82\x19\0\x01\0\0\x02a#\0\0\x09$share//a\0\0\x02a/\x01").unwrap();
    let Some(Packet::SubAck(ack)) = client.receive() else { panic!("no SUBACK") };
    use SubscribeReasonCode::*;
    assert_eq!(ack.return_codes, [TopicFilterInvalid, TopicFilterInvalid, Success(AtLeastOnce)]);
}
