//! Between the codec's QoS and the router's.

use rmqtt_codec::v5;
use topicroute::QoS;

/// The router's type for the codec's QoS.
pub fn qos_from_codec(qos: v5::QoS) -> QoS {
    QoS::new(qos.value()).expect("both have the same three")
}

/// The codec's type for the router's QoS.
pub fn qos_for_codec(qos: QoS) -> v5::QoS {
    v5::QoS::try_from(qos as u8).expect("both have the same three")
}
