//! One connection, which asks one thing at a time. No wait in it is endless.

use std::num::NonZeroU32;

use anyhow::{Result, anyhow, bail};
use tokio::time::{Instant, timeout};
use topicroute::QoS;
use topicroute_wire::client::{Client, Closed, Event, Message};
use topicroute_wire::{Publish, v5};

use super::answer::Answer;
use super::target::Target;
use crate::contract::Options;

const KEEP_ALIVE: u16 = 60;

/// Other clients' messages come too. An MQTT 5.0 broker is asked to leave out those over the first
/// size, and any over the second is an error.
const LARGEST_WANTED: u32 = 256 << 10;
const LARGEST_TAKEN: usize = 64 << 20;

/// So that a probe does not wait in an absent device's session.
const EXPIRY_SECONDS: u32 = 60;

pub(super) struct Connection<'a, F> {
    target: &'a Target,
    client: Client,
    on_message: F,
    has_seen_retained: bool,
    has_qos_1: bool,
}

impl<'a, F: FnMut(&Publish<'_>)> Connection<'a, F> {
    /// The session is clean, ends with the connection, and has no will.
    pub(super) async fn open(target: &'a Target, client_id: String, on_message: F) -> Result<Self> {
        let connect = v5::Connect {
            clean_start: true,
            keep_alive: KEEP_ALIVE,
            client_id: client_id.into(),
            username: target.login.username.clone().map(Into::into),
            password: target.login.password.clone().map(Into::into),
            max_packet_size: NonZeroU32::new(LARGEST_WANTED),
            ..Default::default()
        };
        let connecting = timeout(target.timeout, Client::connect(&target.connector, None, connect));
        let hint =
            "check --protocol, the port, and whether the broker allows as many --connections";
        let (mut client, ack) =
            connecting.await.map_err(|_| silence(target, "CONNACK").context(hint))??;
        client.limit_packets(LARGEST_TAKEN);
        let has_qos_1 = ack.max_qos != v5::QoS::AtMostOnce;
        Ok(Self { target, client, on_message, has_seen_retained: false, has_qos_1 })
    }

    pub(super) async fn subscribe(&mut self, filter: &str, options: Options) -> Result<Answer> {
        let options = v5::SubscriptionOptions {
            qos: options.qos.try_into()?,
            no_local: options.no_local,
            retain_as_published: options.retain_as_published,
            retain_handling: options.retain_handling.try_into()?,
        };
        let asked = self.client.subscribe([filter], options)?;
        let answer = self.answer("SUBACK", |event| match event {
            Event::Subscribed(id, codes) if *id == asked && codes.len() == 1 => {
                Some(Answer::new(codes[0]))
            }
            _ => None,
        });
        let answer = answer.await;
        self.settle(answer).await
    }

    pub(super) async fn publish(&mut self, topic: &str, payload: &str) -> Result<Answer> {
        let asked = self.client.publish(&Message {
            topic,
            qos: if self.has_qos_1 { QoS::AtLeastOnce } else { QoS::AtMostOnce },
            expiry: Some(EXPIRY_SECONDS),
            payload: payload.as_bytes(),
            ..Message::default()
        });
        let Some(asked) = asked else {
            let sent = Answer { code: None, reason: "sent at QoS 0".to_owned(), closed: false };
            return self.settle(Ok(sent)).await;
        };
        let answer = self.answer("PUBACK", |event| match *event {
            Event::Published(id, code) if id == asked => Some(Answer::new(code)),
            _ => None,
        });
        let answer = answer.await;
        self.settle(answer).await
    }

    /// Takes in what the broker has written so far. Retained messages come a few at a time, and
    /// could crowd a probe out of its queue, so it goes on while they do, up to the timeout.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        let start = Instant::now();
        self.round_trip().await?;
        while std::mem::take(&mut self.has_seen_retained) && start.elapsed() < self.target.timeout {
            self.round_trip().await?;
        }
        Ok(())
    }

    /// A broker may close the connection in place of an answer, or after one. The next request is
    /// not to blame for that.
    async fn settle(&mut self, answer: Result<Answer>) -> Result<Answer> {
        let closing = |error: anyhow::Error| error.downcast::<Closed>().map(Answer::from);
        let answer = match answer {
            Ok(answer) => answer,
            Err(error) => return closing(error),
        };
        let Err(error) = self.round_trip().await else { return Ok(answer) };
        let closing = closing(error)?;
        Ok(if answer.is_refusal() { Answer { closed: true, ..answer } } else { closing })
    }

    async fn round_trip(&mut self) -> Result<()> {
        let ping = self.client.ping();
        self.answer("PINGRESP", |event| {
            matches!(*event, Event::Pong(pong) if pong == ping).then_some(())
        })
        .await
    }

    /// Takes in messages until it is cancelled, which loses nothing.
    pub(super) async fn listen(&mut self) -> anyhow::Error {
        let Err(error) = self.until(|_| None::<std::convert::Infallible>).await;
        error
    }

    pub(super) async fn close(self) {
        self.client.disconnect().await;
    }

    async fn answer<T>(&mut self, name: &str, pick: impl Fn(&Event<'_>) -> Option<T>) -> Result<T> {
        let target = self.target;
        timeout(target.timeout, self.until(pick)).await.map_err(|_| silence(target, name))?
    }

    /// Takes in messages, up to the event that `pick` wants.
    async fn until<T>(&mut self, pick: impl Fn(&Event<'_>) -> Option<T>) -> Result<T> {
        loop {
            while let Some(event) = self.client.next_event()? {
                if let Some(picked) = pick(&event) {
                    return Ok(picked);
                }
                match event {
                    Event::Message(publish) => {
                        (self.on_message)(&publish);
                        self.has_seen_retained |= publish.retain;
                    }
                    Event::Pong(_) | Event::Handled => {}
                    _ => bail!("it sent an acknowledgement that answers nothing"),
                }
            }
            self.client.transfer(true).await?;
        }
    }
}

fn silence(target: &Target, awaited: &str) -> anyhow::Error {
    anyhow!("no {awaited} came within {}", humantime::format_duration(target.timeout))
}
