//! One client's connection, to a broker or to a router in this process.

use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Result, ensure};
use topicroute::{QoS, Router};
use topicroute_wire::client::{Client, Connector, Event, Message, SessionState};
use topicroute_wire::{self as wire, Version, v5};

use super::router_link::{Letter, RouterLink};
use super::target::Broker;
use crate::scenario::Fleet;

/// MQTT 3.1.1 does not say how many QoS 2 handshakes a broker takes at once. This many is usual.
const LEGACY_QOS_2_WINDOW: u16 = 20;

pub(crate) enum Place {
    Broker(Broker),
    Router(Router<Letter>),
}

pub(super) enum Link {
    Wire(Client),
    Router(RouterLink),
}

/// What a connection was granted.
pub(super) struct Terms {
    pub(super) is_resumed: bool,
    pub(super) session_expiry: Duration,
    /// The most unacknowledged publishes, and whether that limit is the load generator's own.
    pub(super) window: usize,
    pub(super) is_our_window: bool,
}

impl Place {
    pub(super) fn broker(&self) -> Option<&Broker> {
        if let Self::Broker(broker) = self { Some(broker) } else { None }
    }

    /// For messages.
    pub(super) fn name(&self) -> String {
        self.broker().map_or("the router".to_owned(), |it| {
            format!("the broker at {}", it.connector.address())
        })
    }

    /// A broker needs the member's `connector`.
    pub(super) async fn connect(
        &self,
        (fleet, number): (&Fleet, usize),
        connector: Option<&Connector>,
        will: Option<Message<'_>>,
    ) -> Result<(Link, Terms)> {
        let (member, class) = (&fleet.members[number], fleet.class_of(number));
        let (conduct, seconds) =
            (&class.conduct, |seconds: u32| Duration::from_secs(seconds.into()));
        let (is_lasting, mut session_expiry) =
            (conduct.session_expiry > 0, seconds(conduct.session_expiry));
        let (broker, connector) = match self {
            Self::Broker(broker) => (broker, connector.expect("a broker has connectors")),
            Self::Router(router) => {
                let options = conduct.behavior.session_options().session_expiry(session_expiry);
                let (link, is_resumed) =
                    RouterLink::open(router, &member.client_id, options, is_lasting)?;
                let terms =
                    Terms { is_resumed, session_expiry, window: usize::MAX, is_our_window: false };
                return Ok((Link::Router(link), terms));
            }
        };
        let connect = v5::Connect {
            clean_start: !is_lasting,
            session_expiry_interval_secs: conduct.session_expiry,
            keep_alive: conduct.keep_alive,
            last_will: will
                .map(|will| wire::last_will(will.topic, will.payload, will.qos, will.retain)),
            ..Default::default()
        };
        let (client, ack) = broker.dial(connector, (number, member), connect).await?;
        ensure!(
            wire::qos_from_codec(ack.max_qos) >= class.highest_qos,
            "it takes at most QoS {}",
            ack.max_qos.value()
        );
        session_expiry = ack.session_expiry_interval_secs.map_or(session_expiry, seconds);
        let is_legacy_qos_2 =
            connector.version() == Version::V311 && class.highest_qos == QoS::ExactlyOnce;
        let ours = broker.max_inflight.or(is_legacy_qos_2.then_some(LEGACY_QOS_2_WINDOW));
        let ours = ours.filter(|&ours| ours < ack.receive_max.get());
        let window = ours.unwrap_or(ack.receive_max.get()).into();
        Ok((
            Link::Wire(client),
            Terms {
                is_resumed: ack.session_present,
                session_expiry,
                window,
                is_our_window: ours.is_some(),
            },
        ))
    }
}

impl Link {
    pub(super) fn subscribe(&mut self, filters: &[String], qos: QoS) -> Result<()> {
        match self {
            Self::Wire(client) => {
                let options =
                    v5::SubscriptionOptions { qos: wire::qos_for_codec(qos), ..Default::default() };
                client.subscribe(filters.iter().map(String::as_str), options).map(drop)
            }
            Self::Router(link) => link.subscribe(filters, qos),
        }
    }

    pub(super) fn unsubscribe(&mut self, filters: &[String]) -> Result<()> {
        match self {
            Self::Wire(client) => client.unsubscribe(filters.iter().map(String::as_str)),
            Self::Router(link) => link.unsubscribe(filters),
        }
    }

    pub(super) fn publish(&mut self, message: &Message<'_>) -> Option<NonZeroU16> {
        match self {
            Self::Wire(client) => client.publish(message),
            Self::Router(link) => link.publish(message),
        }
    }

    /// `None` in this process, where nothing waits to be read.
    pub(super) fn ping(&mut self) -> Option<u64> {
        if let Self::Wire(client) = self { Some(client.ping()) } else { None }
    }

    pub(super) fn queued_bytes(&self) -> usize {
        if let Self::Wire(client) = self { client.queued_bytes() } else { 0 }
    }

    pub(super) fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        match self {
            Self::Wire(client) => client.next_event(),
            Self::Router(link) => link.next_event(),
        }
    }

    /// Waits until there may be an event, or room to publish. Cancelling it loses nothing.
    pub(super) async fn transfer(&mut self, reads: bool) -> Result<()> {
        match self {
            Self::Wire(client) => Ok(client.transfer(reads).await?),
            Self::Router(link) => link.transfer(reads).await,
        }
    }

    pub(super) fn resume(&mut self, session: SessionState) {
        if let Self::Wire(client) = self {
            client.resume(session);
        }
    }

    pub(super) fn take_session(&mut self) -> SessionState {
        if let Self::Wire(client) = self { client.take_session() } else { SessionState::default() }
    }

    pub(super) async fn disconnect(self) {
        match self {
            Self::Wire(client) => client.disconnect().await,
            Self::Router(link) => link.close(None),
        }
    }

    /// Ends it as a failure would. A broker has the will already.
    pub(super) async fn cut(self, will: Option<Message<'_>>) {
        match self {
            Self::Wire(client) => client.cut().await,
            Self::Router(link) => link.close(will.as_ref()),
        }
    }
}
