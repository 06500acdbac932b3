//! What each admin route asks the router, and the JSON that it answers with.

use std::net::SocketAddr;

use serde_json::{Value, json};
use topicroute::{
    DisconnectReason, DropReason, MatchingSubscription, Page, SessionOrder, SessionQuery,
    SessionSummary, SubscriptionFilterBuf, SubscriptionQuery, TopicFilterBuf, TopicNameBuf,
};
use topicroute_cli::acl::Client;
use topicroute_cli::http::StatusCode;
use topicroute_cli::text::quoted;

use super::query::{Failure, Query, bad_request};
use crate::broker::Broker;
use crate::log::About;
use crate::policy;

type Answer = Result<Value, Failure>;

pub(super) fn sessions(broker: &Broker, mut query: Query<'_>) -> Answer {
    let order = match query.take::<String>("sort")?.as_deref() {
        None => SessionOrder::Any,
        Some("queued") => SessionOrder::Queued,
        Some("bytes") => SessionOrder::Bytes,
        Some("age") => SessionOrder::Age,
        Some("dropped") => SessionOrder::Dropped,
        Some(_) => return Err(bad_request("sort is queued, bytes, age or dropped".to_owned())),
    };
    let wanted = SessionQuery::by(order).attached(query.take::<bool>("attached")?);
    let (from, limit) = query.page()?;
    let page = broker.router.sessions(wanted, from, limit);
    Ok(paged(json!({}), "sessions", page, |session| describe_session(broker, session)))
}

pub(super) fn session(broker: &Broker, client_id: &str, query: Query<'_>) -> Answer {
    let (from, limit) = query.page()?;
    let session = broker.router.session(client_id).ok_or_else(|| no_session(client_id))?;
    let page = broker.router.subscriptions(SubscriptionQuery::Of(client_id), from, limit);
    Ok(paged(describe_session(broker, session), "subscriptions", page, describe_options))
}

pub(super) fn subscriptions(broker: &Broker, mut query: Query<'_>) -> Answer {
    let filter = query.take::<SubscriptionFilterBuf>("filter")?;
    let within = query.take::<TopicFilterBuf>("within")?;
    let wanted = match (&filter, &within) {
        (None, None) => SubscriptionQuery::All,
        (Some(filter), None) => SubscriptionQuery::Filter(filter),
        (None, Some(outer)) => SubscriptionQuery::Within(outer),
        _ => return Err(bad_request("give filter or within, and not both".to_owned())),
    };
    let (from, limit) = query.page()?;
    let page = broker.router.subscriptions(wanted, from, limit);
    Ok(paged(json!({}), "subscriptions", page, describe_subscription))
}

pub(super) fn route(broker: &Broker, mut query: Query<'_>) -> Answer {
    let topic = query.require::<TopicNameBuf>("topic")?;
    let (from, limit) = query.page()?;
    let page = broker.router.subscriptions(SubscriptionQuery::Matching(&topic), from, limit);
    let acl = broker.access.acl.as_ref().map(|acl| acl.load_full());
    Ok(paged(json!({ "topic": topic.as_str() }), "subscribers", page, |found| {
        let reader = Client { id: &found.client_id, user: found.principal.as_deref() };
        let may_read =
            policy::may_read(&broker.args.deny_subscribe, acl.as_deref(), reader, &topic);
        let why = match (found.filter.share_name(), found.is_attached) {
            _ if !may_read => "its filter matches, but the rules keep this topic from it",
            (Some(_), true) => "its group's filter matches, and one member gets each message",
            (Some(_), false) => "its group's filter matches, but attached members come first",
            (None, _) if found.options.no_local => "its filter matches, unless it is the publisher",
            (None, true) => "its filter matches",
            (None, false) => "its filter matches, and the message waits for its return",
        };
        extended(describe_subscription(found), json!({ "allowed": may_read, "why": why }))
    }))
}

pub(super) fn groups(broker: &Broker, query: Query<'_>) -> Answer {
    let (from, limit) = query.page()?;
    Ok(paged(json!({}), "groups", broker.router.groups(from, limit), |group| {
        let (members, attached) = (group.members, group.attached_members);
        json!({ "name": group.name.as_str(), "members": members, "attached_members": attached })
    }))
}

pub(super) fn unserved_groups(broker: &Broker, query: Query<'_>) -> Answer {
    let groups = broker.router.unserved_groups().into_iter().take(query.limit()?).map(|group| {
        let seconds = group.unserved_for.as_secs();
        json!({ "name": group.name.as_str(), "members": group.members, "unserved_seconds": seconds })
    });
    Ok(json!({ "groups": Value::from_iter(groups) }))
}

pub(super) fn unmatched(broker: &Broker, query: Query<'_>) -> Answer {
    let topics = broker.router.unmatched_topics().into_iter().take(query.limit()?);
    let topics = topics.map(|it| json!({ "topic": it.topic.as_str(), "publishes": it.publishes }));
    Ok(json!({ "topics": Value::from_iter(topics) }))
}

pub(super) fn takeovers(broker: &Broker, query: Query<'_>) -> Answer {
    let ids = broker.router.takeovers().into_iter().take(query.limit()?).map(|it| {
        json!({
            "client_id": it.client_id,
            "address": broker.clients.address(&it.client_id),
            "count": it.count,
            "seconds_since_last": it.since_last.as_secs(),
        })
    });
    Ok(json!({ "takeovers": Value::from_iter(ids) }))
}

pub(super) fn disconnect(
    broker: &Broker,
    client_id: &str,
    query: Query<'_>,
    operator: SocketAddr,
) -> Answer {
    query.finish()?;
    let about = about(broker, client_id, operator);
    let was_connected = broker.router.disconnect(client_id, DisconnectReason::Administrative);
    if was_connected {
        broker.log.action("an operator disconnected a client", about);
    } else if broker.router.session_key(client_id).is_none() {
        return Err(no_session(client_id));
    }
    Ok(json!({ "client_id": client_id, "disconnected": was_connected }))
}

pub(super) fn end(
    broker: &Broker,
    client_id: &str,
    query: Query<'_>,
    operator: SocketAddr,
) -> Answer {
    query.finish()?;
    let about = about(broker, client_id, operator);
    broker.end_session(client_id).then_some(()).ok_or_else(|| no_session(client_id))?;
    broker.log.action("an operator ended a session", about);
    Ok(json!({ "client_id": client_id, "ended": true }))
}

pub(super) fn retire_group(broker: &Broker, mut query: Query<'_>) -> Answer {
    let name = query.require::<SubscriptionFilterBuf>("name")?;
    query.finish()?;
    if !broker.router.retire_group(&name) {
        let cause = format!("no group {} has lost its members", quoted(name.as_str()));
        return Err(Failure(StatusCode::NOT_FOUND, cause));
    }
    Ok(json!({ "name": name.as_str(), "retired": true }))
}

fn about<'a>(broker: &Broker, client_id: &'a str, operator: SocketAddr) -> About<'a> {
    let address = broker.clients.address(client_id);
    About { client_id: Some(client_id), address, by: Some(operator), ..About::default() }
}

fn no_session(client_id: &str) -> Failure {
    Failure(StatusCode::NOT_FOUND, format!("no session has the client id {}", quoted(client_id)))
}

/// Adds the page's items to `object` under `name`, and where the next page starts.
fn paged<T>(object: Value, name: &str, page: Page<T>, describe: impl Fn(T) -> Value) -> Value {
    let items = Value::from_iter(page.items.into_iter().map(describe));
    extended(object, json!({ name: items, "next": page.next.map(|token| token.to_string()) }))
}

fn extended(mut object: Value, mut more: Value) -> Value {
    if let (Some(object), Some(more)) = (object.as_object_mut(), more.as_object_mut()) {
        object.append(more);
    }
    object
}

fn describe_session(broker: &Broker, session: SessionSummary) -> Value {
    json!({
        "client_id": session.client_id,
        "user": session.principal,
        "address": broker.clients.address(&session.client_id),
        "attached": session.is_attached,
        "stalled": session.is_stalled,
        "slows_publishers": session.slows_publishers,
        "subscription_count": session.subscriptions,
        "queued": session.queued,
        "queued_bytes": session.queued_bytes,
        "unacknowledged": session.held,
        "age_seconds": session.age.as_secs(),
        "dropped": session.dropped,
        "last_drop": session.last_drop.map(DropReason::as_str),
    })
}

fn describe_subscription(found: MatchingSubscription) -> Value {
    let session = json!({
        "client_id": found.client_id,
        "user": found.principal,
        "attached": found.is_attached,
        "queued": found.queued,
    });
    extended(session, describe_options(found))
}

fn describe_options(MatchingSubscription { filter, options, .. }: MatchingSubscription) -> Value {
    json!({
        "filter": filter.as_str(),
        "qos": options.qos as u8,
        "no_local": options.no_local,
        "retain_as_published": options.retain_as_published,
        "subscription_id": options.id.map(|id| id.get()),
    })
}
