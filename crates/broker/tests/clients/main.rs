//! The broker over TCP, against the `rumqttc` clients, which share no code with it.

mod admin;
mod harness;
mod limits;
mod messages;
mod operation;
mod sessions;
mod subscriptions;
mod whole_clients;

use std::io::Write;

use harness::Version::{V5, V311};
use harness::*;
use rumqttc_v5::QoS::{AtLeastOnce, AtMostOnce, ExactlyOnce};
use rumqttc_v5::{
    Connect, ConnectReturnCode, DisconnectReasonCode as Reason, Packet, PubAck, PubComp, PubRec,
    PubRel, Publish, PublishProperties, SubscribeFilter, SubscribeReasonCode,
};

fn with_properties(publish: Publish, set: impl FnOnce(&mut PublishProperties)) -> Publish {
    let mut properties = PublishProperties::default();
    set(&mut properties);
    Publish { properties: Some(properties), ..publish }
}

fn retained(topic: &str, payload: &str) -> Publish {
    Publish { retain: true, ..message(topic, payload, AtLeastOnce) }
}
