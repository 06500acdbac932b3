//! Before a run, finds which of its retained topics others use. Afterwards, takes away what it made.

use std::sync::Arc;

use ahash::AHashMap;
use anyhow::{Context, Result, bail};
use tokio::time::timeout;
use topicroute::QoS;
use topicroute_cli::text::quoted;
use topicroute_wire::client::{Client, Event, Message};
use topicroute_wire::{self as wire, v5};

use super::shared::Shared;
use super::target::Broker;
use crate::track::{Probe, Probes};

/// How many topics are looked at, or cleared, at once. Their replays fit in any broker's queue.
const AT_ONCE: usize = 100;

const SILENCE: &str = "it did not answer";

/// Whose retained message a topic has.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Unknown,
    Nobody,
    ThisRun,
    Another,
}

/// A short connection as one member, which has the rights to its topics. It starts clean, and so
/// ends any session that the member has.
struct Errand<'a> {
    shared: &'a Shared,
    broker: &'a Broker,
    client: Client,
    probes: Probes,
    qos: QoS,
}

/// Marks those of a member's retained topics that hold another's value.
pub(super) async fn survey(shared: Arc<Shared>, member: usize) -> Result<()> {
    let mut errand = Errand::start(&shared, member).await?;
    for topics in shared.fleet.members[member].retained_topics.chunks(AT_ONCE) {
        for topic in errand.held_by(Holder::Another, topics).await? {
            shared.tracker.lock().mark_foreign(topic);
        }
    }
    errand.client.disconnect().await;
    Ok(())
}

/// Ends a member's session, and deletes this run's retained messages on its topics.
pub(super) async fn clean_up(shared: Arc<Shared>, member: usize) -> Result<()> {
    let mut errand = Errand::start(&shared, member).await?;
    for topics in shared.fleet.members[member].retained_topics.chunks(AT_ONCE) {
        let ours = match errand.broker.overwrites_retained {
            true => topics.iter().map(String::as_str).collect(),
            false => errand.held_by(Holder::ThisRun, topics).await?,
        };
        errand.delete(&ours).await?;
    }
    errand.client.disconnect().await;
    Ok(())
}

impl<'a> Errand<'a> {
    async fn start(shared: &'a Shared, number: usize) -> Result<Self> {
        let broker = shared.place.broker().expect("only a broker has other clients");
        let connect = v5::Connect { clean_start: true, keep_alive: 60, ..Default::default() };
        let dialing = broker.dial(
            &shared.connectors[number],
            (number, &shared.fleet.members[number]),
            connect,
        );
        let (client, ack) = timeout(shared.handshake_time(), dialing).await.context(SILENCE)??;
        let qos = wire::qos_from_codec(ack.max_qos).min(QoS::AtLeastOnce);
        Ok(Self { shared, broker, client, probes: Probes::new(&shared.fleet.namespace), qos })
    }

    /// No replay may mean no value, or no right to read. So a topic with none gets a message that is
    /// not retained, which has to come back.
    async fn held_by<'t>(&mut self, holder: Holder, topics: &'t [String]) -> Result<Vec<&'t str>> {
        let mut holders =
            AHashMap::from_iter(topics.iter().map(|topic| (&**topic, Holder::Unknown)));
        let (probes, filters) = (self.probes, || topics.iter().map(String::as_str));
        let note = |holders: &mut AHashMap<&str, Holder>, event: &Event<'_>| {
            let Event::Message(copy) = event else { return };
            let Some(holder) = holders.get_mut(copy.topic) else { return };
            match (copy.retain, probes.find(copy.payload)) {
                (true, probe) => {
                    *holder = if probe.is_some() { Holder::ThisRun } else { Holder::Another }
                }
                (false, Some(Probe::Echo)) if *holder == Holder::Unknown => {
                    *holder = Holder::Nobody
                }
                (false, _) => {}
            }
        };
        let options =
            v5::SubscriptionOptions { qos: wire::qos_for_codec(self.qos), ..Default::default() };
        self.client.subscribe(filters(), options)?;
        self.await_subscription(|event| note(&mut holders, event)).await?;

        let unknown = |holders: &AHashMap<&str, Holder>| {
            filters().find(|topic| holders[topic] == Holder::Unknown)
        };
        for topic in filters().filter(|topic| holders[topic] == Holder::Unknown) {
            self.client.publish(&Message {
                topic,
                payload: &probes.digits(Probe::Echo),
                ..Message::default()
            });
        }
        if unknown(&holders).is_some() {
            self.until(|event| {
                note(&mut holders, event);
                unknown(&holders).is_none()
            })
            .await?;
        }
        if let Some(topic) = unknown(&holders) {
            bail!(
                "it cannot both publish and read on {}, so there is no telling whether somebody has a \
                 retained value there; allow that, or pass --overwrite-retained",
                quoted(topic)
            );
        }
        self.client.unsubscribe(filters())?;
        Ok(filters().filter(|topic| holders[topic] == holder).collect())
    }

    /// At QoS 0, which no Receive Maximum holds back. A ping then shows that the broker has read them.
    async fn delete(&mut self, topics: &[&str]) -> Result<()> {
        for topic in topics {
            self.client.publish(&Message { topic, retain: true, ..Message::default() });
        }
        let ping = self.client.ping();
        self.until(|event| matches!(*event, Event::Pong(pong) if pong == ping))
            .await?
            .then_some(())
            .context(SILENCE)
    }

    /// Waits for the SUBACK, and for the replays that most brokers send before they answer a ping.
    async fn await_subscription(&mut self, mut visit: impl FnMut(&Event<'_>)) -> Result<()> {
        let (ping, mut has_suback, mut has_pong) = (self.client.ping(), false, false);
        let answered = self.until(|event| {
            visit(event);
            has_suback |= matches!(event, Event::Subscribed(..));
            has_pong |= matches!(*event, Event::Pong(pong) if pong == ping);
            has_suback && has_pong
        });
        answered.await?.then_some(()).context(SILENCE)
    }

    /// Says whether `is_done` came true within the run's patience.
    async fn until(&mut self, mut is_done: impl FnMut(&Event<'_>) -> bool) -> Result<bool> {
        let events = async {
            loop {
                while let Some(event) = self.client.next_event()? {
                    if is_done(&event) {
                        return Ok(true);
                    }
                }
                self.client.transfer(true).await?;
            }
        };
        timeout(self.shared.patience, events).await.unwrap_or(Ok(false))
    }
}
