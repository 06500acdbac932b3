//! Subscription options, between rmqtt's form and ours.

use std::num::NonZeroU32;

use rmqtt::codec::v5::RetainHandling;
use rmqtt::types::{QoS, SharedGroup, SubOptionsV5, SubscriptionOptions};
use topicroute::SubscriptionId;

/// rmqtt replays retained messages itself.
pub(crate) fn ours(options: &SubscriptionOptions) -> topicroute::SubscriptionOptions {
    topicroute::SubscriptionOptions::new()
        .qos(topicroute::QoS::new(options.qos_value()).unwrap_or_default())
        .id(options.subscription_identifier().and_then(|id| SubscriptionId::new(id.get())))
        .no_local(options.no_local().unwrap_or(false))
        .retain_as_published(options.retain_as_published().unwrap_or(false))
        .retain_handling(topicroute::RetainHandling::Never)
}

pub(crate) fn theirs(
    options: topicroute::SubscriptionOptions,
    group: Option<&str>,
) -> SubscriptionOptions {
    SubscriptionOptions::V5(SubOptionsV5 {
        qos: [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce][options.qos as usize],
        shared_group: group.map(SharedGroup::from),
        no_local: options.no_local,
        retain_as_published: options.retain_as_published,
        retain_handling: RetainHandling::AtSubscribe,
        id: options.id.and_then(|id| NonZeroU32::new(id.get())),
    })
}
