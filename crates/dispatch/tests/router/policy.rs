//! Hooks, and names that start with `$`.

use super::*;

#[test]
fn the_dollar_policy_binds_clients_and_not_the_broker() {
    use DollarPolicy::*;
    for (policy, allowed) in
        [(Refuse, [false; 3]), (AllowExceptSys, [false, false, true]), (Allow, [true; 3])]
    {
        let router = Router::builder().dollar_policy(policy).build();
        for (topic, is_allowed) in ["$SYS", "$SYS/load", "$SYSTEM/x"].into_iter().zip(allowed) {
            let error = router.publish(message(topic, 1).retain(true)).err();
            assert_eq!(error, (!is_allowed).then_some(PublishError::ReservedTopic));
            assert_eq!(router.route(message(topic, 1), |_, _| ()).err(), error);
            router.publish(message(topic, 1).by_broker()).unwrap();
        }
        assert_eq!(router.stats().retained, allowed.iter().filter(|&&allowed| allowed).count());
    }
}

#[test]
fn a_refused_publish_is_neither_routed_nor_stored() {
    let own_topic =
        |request: &PublishRequest<Number>| request.sender == Some(request.topic.as_str());
    let router = Router::builder().authorize_publish(own_topic).build();
    let mut session = open(&router, "reader", &["#"]);
    let refused = router.publish(message("a", 1).sender("b").retain(true));
    assert_eq!(refused.unwrap_err(), PublishError::NotAuthorized);
    router.publish(message("a", 2).sender("a")).unwrap();
    router.publish(message("a", 3).by_broker()).unwrap();
    assert_eq!(
        (numbers(&mut session), router.stats().retained, router.stats().refused),
        (vec![2, 3], 0, 1)
    );
}

#[test]
fn an_access_rule_admits_only_the_filters_that_it_covers() {
    let rule = TopicFilter::new("org/+").unwrap();
    let router = Router::builder()
        .authorize_subscribe(|request| rule.covers(request.filter.filter()))
        .build();
    let session = open(&router, "a", &["org/+", "org/a", "$share/g/org/a"]);
    for text in ["org/#", "$share/g/org/#"] {
        assert_eq!(session.subscribe(filter(text), PLAIN), Err(SubscribeError::NotAuthorized));
    }
}

#[test]
fn the_delivery_hook_guards_live_copies_replays_groups_and_hand_backs() {
    let allows = |request: &DeliveryRequest<Number>| {
        request.client_id == "admin" || request.payload.0.is_multiple_of(2)
    };
    let router = Router::builder().authorize_delivery(allows).build();
    for (topic, n) in [("a", 1), ("b", 2)] {
        retain(&router, topic, n);
    }
    let mut guest = open(&router, "guest", &["+", "$share/g/jobs/x"]);
    router
        .publisher()
        .publish_batch([3, 4].map(|n| message("a", n)), |_, result| assert!(result.is_ok()));
    assert_eq!(router.route(message("a", 5), |_, _| panic!("it is refused")).unwrap().dropped, 1);
    assert_eq!(numbers(&mut guest), [2, 4]);

    let admin = open(&router, "admin", &["$share/g/jobs/x"]);
    send(&router, "jobs/x", [7, 9], AtMostOnce);
    assert_eq!(admin.queued(), Ok(2));
    admin.end();
    assert_eq!(
        (numbers(&mut guest), router.stats().dropped_for(DropReason::NotAuthorized)),
        (vec![], 5)
    );
    assert_balanced(&router);
}
