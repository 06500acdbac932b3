//! The access rules and `--deny-subscribe`, as the router's hooks.

use std::sync::Arc;

use topicroute::{DollarPolicy, Message, MessageParts, RouterBuilder, TopicFilterBuf, TopicName};
use topicroute_cli::acl::{
    self,
    Access::{Read, Write},
    Acl, Client,
};

use crate::access::Access;
use crate::args::Args;
use crate::content::Content;

/// A hook that is not set costs nothing, so each is set only if it has work.
pub(crate) fn with_hooks(
    mut router: RouterBuilder<Content>,
    args: &Args,
    access: &Access,
) -> RouterBuilder<Content> {
    let denied: Arc<[TopicFilterBuf]> = args.deny_subscribe.clone().into();
    if !denied.is_empty() || access.acl.is_some() {
        let (hidden, acl) = (Arc::clone(&denied), access.acl.clone());
        let (exempt_hidden, exempt_acl) = (Arc::clone(&hidden), acl.clone());
        router = router.exempt_subscriptions(move |asked| {
            let (reader, filter) =
                (Client { id: asked.client_id, user: asked.principal }, asked.filter.filter());
            !exempt_hidden.iter().any(|rule| acl::overlap(rule, filter))
                && exempt_acl
                    .as_ref()
                    .is_none_or(|acl| acl.load().allows_reading_all(reader, filter))
        });
        router = router.authorize_delivery(move |copy| {
            let reader = Client { id: copy.client_id, user: copy.principal };
            let acl = acl.as_ref().map(|acl| acl.load());
            may_read(&hidden, acl.as_ref().map(|acl| &***acl), reader, copy.topic)
        });
    }
    if !denied.is_empty() {
        router = router.authorize_subscribe(move |asked| {
            !denied.iter().any(|rule| rule.covers(asked.filter.filter()))
        });
    }
    let Some(acl) = access.acl.clone() else { return router };
    router.dollar_policy(DollarPolicy::Allow).authorize_publish(move |message| {
        let writer = |id| Client { id, user: message.principal };
        message.sender.is_some_and(|id| acl.load().allows(writer(id), Write, message.topic))
    })
}

pub(crate) fn may_read(
    denied: &[TopicFilterBuf],
    acl: Option<&Acl>,
    reader: Client<'_>,
    topic: &TopicName,
) -> bool {
    !denied.iter().any(|rule| rule.matches(topic))
        && acl.is_none_or(|acl| acl.allows(reader, Read, topic))
}

/// Says whose a client's message is. A bridge's state is below `$SYS`, so where no rules decide, the
/// broker vouches for the one with the client's own id.
#[inline]
pub(crate) fn signed<'a>(
    message: Message<'a, Content>,
    client: Client<'a>,
    access: &Access,
) -> Message<'a, Content> {
    let MessageParts { topic, .. } = message.parts();
    let is_state = topic.starts_with_dollar()
        && acl::bridge_states().matches(topic)
        && access.acl.is_none()
        && topic.levels().nth(3) == Some(client.id);
    let message = message.sender(client.id).principal(client.user);
    if is_state { message.by_broker() } else { message }
}
