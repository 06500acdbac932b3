//! MQTT 3.1.1's control packets, to and from those of 5.0.

use rmqtt_codec::v3::{self, ConnectAckReason as Old, Packet as Legacy, SubscribeReturnCode};
use rmqtt_codec::v5::ConnectAckReason as New;
use rmqtt_codec::v5::{self, Packet as Control};

use super::connect;
use super::qos::qos_from_codec;

/// What means the same in both. Any other refusal is "service unavailable" in 3.1.1.
const CONNACK_CODES: [(Old, New); 5] = [
    (Old::ConnectionAccepted, New::Success),
    (Old::UnacceptableProtocolVersion, New::UnsupportedProtocolVersion),
    (Old::IdentifierRejected, New::ClientIdentifierNotValid),
    (Old::BadUserNameOrPassword, New::BadUserNameOrPassword),
    (Old::NotAuthorized, New::NotAuthorized),
];

pub(super) fn upgrade(packet: Legacy) -> Control {
    let ack = |packet_id| v5::PublishAck { packet_id, ..Default::default() };
    let ack2 = |packet_id| v5::PublishAck2 { packet_id, ..Default::default() };
    match packet {
        Legacy::Connect(connect) => upgrade_connect(*connect).into(),
        Legacy::ConnectAck(v3::ConnectAck { return_code, session_present }) => {
            let known = CONNACK_CODES.iter().find(|(old, _)| *old == return_code);
            let reason_code = known.map_or(New::ServerUnavailable, |&(_, new)| new);
            v5::ConnectAck { reason_code, session_present, ..Default::default() }.into()
        }
        Legacy::Publish(publish) => Control::Publish(publish),
        Legacy::PublishAck { packet_id } => Control::PublishAck(ack(packet_id)),
        Legacy::PublishReceived { packet_id } => Control::PublishReceived(ack(packet_id)),
        Legacy::PublishRelease { packet_id } => Control::PublishRelease(ack2(packet_id)),
        Legacy::PublishComplete { packet_id } => Control::PublishComplete(ack2(packet_id)),
        Legacy::Subscribe { packet_id, topic_filters } => {
            let options = |qos| v5::SubscriptionOptions { qos, ..Default::default() };
            let topic_filters =
                topic_filters.into_iter().map(|(filter, qos)| (filter, options(qos))).collect();
            v5::Subscribe { packet_id, id: None, user_properties: Vec::new(), topic_filters }.into()
        }
        Legacy::SubscribeAck { packet_id, status } => {
            let reason = |code| match code {
                SubscribeReturnCode::Success(qos) => {
                    qos.value().try_into().expect("a QoS is a reason")
                }
                SubscribeReturnCode::Failure => v5::SubscribeAckReason::UnspecifiedError,
            };
            let status = status.into_iter().map(reason).collect();
            v5::SubscribeAck { packet_id, properties: Vec::new(), reason_string: None, status }
                .into()
        }
        Legacy::Unsubscribe { packet_id, topic_filters } => {
            v5::Unsubscribe { packet_id, user_properties: Vec::new(), topic_filters }.into()
        }
        Legacy::UnsubscribeAck { packet_id } => v5::UnsubscribeAck {
            packet_id,
            properties: Vec::new(),
            reason_string: None,
            status: Vec::new(),
        }
        .into(),
        Legacy::PingRequest => Control::PingRequest,
        Legacy::PingResponse => Control::PingResponse,
        Legacy::Disconnect => v5::Disconnect::default().into(),
    }
}

/// Clean Session is Clean Start with a session that ends with its connection, or else never.
fn upgrade_connect(connect: v3::Connect) -> v5::Connect {
    let v3::Connect { clean_session, keep_alive, last_will, client_id, username, password, .. } =
        connect;
    let last_will = last_will.map(|v3::LastWill { qos, retain, topic, message }| {
        connect::last_will(&topic, &message, qos_from_codec(qos), retain)
    });
    v5::Connect {
        clean_start: clean_session,
        session_expiry_interval_secs: if clean_session { 0 } else { u32::MAX },
        keep_alive,
        last_will,
        client_id,
        username,
        password,
        ..Default::default()
    }
}

/// `None` for what 3.1.1 has no packet for, and for what our commands never send.
pub(super) fn downgrade(packet: Control) -> Option<Legacy> {
    Some(match packet {
        Control::Connect(connect) => {
            let v5::Connect {
                clean_start,
                keep_alive,
                last_will,
                client_id,
                username,
                password,
                ..
            } = *connect;
            let last_will =
                last_will.map(|v5::LastWill { qos, retain, topic, message, .. }| v3::LastWill {
                    qos,
                    retain,
                    topic,
                    message,
                });
            v3::Connect {
                clean_session: clean_start,
                last_will,
                keep_alive,
                client_id,
                username,
                password,
                ..Default::default()
            }
            .into()
        }
        Control::ConnectAck(ack) => {
            let known = CONNACK_CODES.iter().find(|(_, new)| *new == ack.reason_code);
            let return_code = known.map_or(Old::ServiceUnavailable, |&(old, _)| old);
            Legacy::ConnectAck(v3::ConnectAck { return_code, session_present: ack.session_present })
        }
        Control::PublishAck(ack) => Legacy::PublishAck { packet_id: ack.packet_id },
        Control::PublishReceived(ack) => Legacy::PublishReceived { packet_id: ack.packet_id },
        Control::PublishRelease(ack) => Legacy::PublishRelease { packet_id: ack.packet_id },
        Control::PublishComplete(ack) => Legacy::PublishComplete { packet_id: ack.packet_id },
        Control::Subscribe(v5::Subscribe { packet_id, topic_filters, .. }) => {
            let topic_filters =
                topic_filters.into_iter().map(|(filter, options)| (filter, options.qos));
            Legacy::Subscribe { packet_id, topic_filters: topic_filters.collect() }
        }
        Control::SubscribeAck(v5::SubscribeAck { packet_id, status, .. }) => {
            let code = |reason| {
                u8::from(reason)
                    .try_into()
                    .map_or(SubscribeReturnCode::Failure, SubscribeReturnCode::Success)
            };
            Legacy::SubscribeAck { packet_id, status: status.into_iter().map(code).collect() }
        }
        Control::Unsubscribe(v5::Unsubscribe { packet_id, topic_filters, .. }) => {
            Legacy::Unsubscribe { packet_id, topic_filters }
        }
        Control::UnsubscribeAck(ack) => Legacy::UnsubscribeAck { packet_id: ack.packet_id },
        Control::PingRequest => Legacy::PingRequest,
        Control::PingResponse => Legacy::PingResponse,
        Control::Disconnect(disconnect) if u8::from(disconnect.reason_code) == 0 => {
            Legacy::Disconnect
        }
        _ => return None,
    })
}
