//! SUBSCRIBE and UNSUBSCRIBE.

use topicroute::{
    RetainHandling, SubscribeError, SubscriptionFilter, SubscriptionId, SubscriptionOptions,
    Unsubscribed,
};
use topicroute_wire::v5::{self, SubscribeAckReason as Granted, UnsubscribeAckReason as Removed};
use topicroute_wire::{self as wire, Fault};

use super::state::{Ending, PacketContext};

impl PacketContext<'_> {
    pub(super) fn subscribe(&mut self, subscribe: v5::Subscribe) -> Result<(), Ending> {
        let v5::Subscribe { packet_id, id, topic_filters, .. } = subscribe;
        let ack = |status| v5::SubscribeAck {
            packet_id,
            status,
            properties: Vec::new(),
            reason_string: None,
        };
        self.peer
            .check_fit("SUBACK", || ack(vec![Granted::GrantedQos0; topic_filters.len()]).into())?;
        self.work += topic_filters.len();
        let id = id.and_then(|id| SubscriptionId::new(id.get()));
        let status = topic_filters.iter().map(|(text, asked)| {
            let options = SubscriptionOptions::new()
                .qos(wire::qos_from_codec(asked.qos))
                .id(id)
                .no_local(asked.no_local)
                .retain_as_published(asked.retain_as_published)
                .retain_handling(
                    RetainHandling::new(asked.retain_handling.into()).unwrap_or_default(),
                );
            self.subscribe_one(text, options)
        });
        let ack = ack(status.collect::<Result<_, _>>()?);
        if let (Some(cluster), Some(gates)) = (self.broker.cluster.get(), &mut self.peer.gates) {
            gates.subscribed = Some(cluster.subscribed());
        }
        self.peer.send(ack);
        Ok(())
    }

    fn subscribe_one(
        &self,
        text: &str,
        mut options: SubscriptionOptions,
    ) -> Result<Granted, Ending> {
        let Some(filter) = self.broker.topics.filter(text) else {
            return Ok(Granted::TopicFilterInvalid);
        };
        if self.peer.is_bridge {
            options = options.no_local(filter.share_name().is_none()).retain_as_published(true);
        }
        match self.client.session.subscribe(filter, options) {
            Ok(_) => Ok([Granted::GrantedQos0, Granted::GrantedQos1, Granted::GrantedQos2]
                [options.qos as usize]),
            Err(SubscribeError::Ended(ended)) => Err(ended.into()),
            Err(cause @ SubscribeError::NoLocalOnShared) => {
                Err(Fault::protocol(cause.to_string()).into())
            }
            // For `--deny-subscribe`, which answers 0x80 in both versions.
            Err(SubscribeError::NotAuthorized) => Ok(Granted::UnspecifiedError),
            Err(cause) => Ok(cause.reason_code().try_into().unwrap_or(Granted::UnspecifiedError)),
        }
    }

    pub(super) fn unsubscribe(&mut self, unsubscribe: v5::Unsubscribe) -> Result<(), Ending> {
        let v5::Unsubscribe { packet_id, topic_filters, .. } = unsubscribe;
        let ack = |status| v5::UnsubscribeAck {
            packet_id,
            status,
            properties: Vec::new(),
            reason_string: None,
        };
        self.peer
            .check_fit("UNSUBACK", || ack(vec![Removed::Success; topic_filters.len()]).into())?;
        self.work += topic_filters.len();
        let status = topic_filters.iter().map(|text| {
            let Ok(filter) = SubscriptionFilter::new(text) else {
                return Ok(Removed::TopicFilterInvalid);
            };
            self.client.session.unsubscribe(filter).map(|outcome| match outcome {
                Unsubscribed::Removed => Removed::Success,
                _ => Removed::NoSubscriptionExisted,
            })
        });
        let status = status.collect::<Result<_, _>>()?;
        self.peer.send(ack(status));
        Ok(())
    }
}
