//! A connection that is up: what its client sends, and what it makes of the broker's packets.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::yield_now;
use topicroute::QoS;
use topicroute_cli::text::quoted;
use topicroute_wire::client::{Event, Message};

use super::link::{Link, Terms};
use super::shared::Shared;
use crate::behavior::Behavior;
use crate::clock::{Nanos, nanos};
use crate::track::{Outgoing, Presence, Request, Sent, Tally, Tracker, Will};

/// A publisher takes no more messages while it has this many bytes to write.
const ENOUGH_OUTPUT: usize = 64 << 10;

/// The most packets that a client reads, or writes, before the others have a turn.
const TURN: usize = 256;

/// A broker may be slow to read acknowledgements, and keeps those copies queued meanwhile. So after
/// this many a subscriber pings, and the answer shows that they have been read.
const ACKS_A_PING: u64 = 256;

/// A ping's number, and whether it follows PUBRECs. Their PUBCOMPs then need one more.
type AckPing = (u64, bool);

/// A slow reader's timer is late by a little each time. It makes up for this much.
const LATENESS: Nanos = 20_000_000;

pub(super) struct Exchange {
    pub(super) link: Link,
    pub(super) terms: Terms,
    pub(super) will: Option<Will>,
    member: usize,
    pub(super) is_subscribing: bool,
    unacknowledged: VecDeque<(NonZeroU16, Arc<Sent>)>,
    acks: u64,
    ack_pings: VecDeque<AckPing>,

    /// A slow subscriber reads no more until then.
    busy_until: Nanos,
}

impl Exchange {
    pub(super) fn new(member: usize, link: Link, terms: Terms, will: Option<Will>) -> Self {
        let (unacknowledged, ack_pings) = Default::default();
        Self {
            link,
            terms,
            will,
            member,
            is_subscribing: false,
            unacknowledged,
            acks: 0,
            ack_pings,

            busy_until: 0,
        }
    }

    pub(super) fn subscribe(&mut self, shared: &Shared) -> Result<()> {
        shared.tracker.lock().expect_replays(self.member);
        self.is_subscribing = true;
        self.link.subscribe(
            &shared.fleet.members[self.member].filters,
            shared.fleet.class_of(self.member).qos,
        )
    }

    /// Whether the broker has taken all that this client had to send.
    pub(super) fn is_settled(&self, shared: &Shared) -> bool {
        self.unacknowledged.is_empty() && shared.mailboxes[self.member].is_empty()
    }

    /// Sends and receives until `end` comes, which it then gives, or until `is_done`, or the run is over.
    pub(super) async fn run<T>(
        &mut self,
        shared: &Shared,
        end: impl Future<Output = T>,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<Option<T>> {
        let (mut end, mailbox) = (pin!(end), &shared.mailboxes[self.member]);
        loop {
            let has_more = self.take_turn(shared)?;
            if is_done(self) || mailbox.is_closed() {
                return Ok(None);
            }
            let busy = self.busy_for(shared, || shared.clock.now());
            // `end` has to be polled for the client to notice it, and the link for it to write.
            tokio::select! {
                biased;
                ended = &mut end => return Ok(Some(ended)),
                moved = self.link.transfer(busy.is_none() && !has_more) => moved?,
                () = yield_now(), if has_more => {}
                () = mailbox.news() => {}
                () = shared.publishing.pause(busy.unwrap_or_default()), if busy.is_some() => {}
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn busy_for(&self, shared: &Shared, now: impl FnOnce() -> Nanos) -> Option<Duration> {
        let is_slowed = self.busy_until > 0 && shared.publishing.is_on();
        is_slowed.then(|| self.busy_until.checked_sub(now()))?.map(Duration::from_nanos)
    }

    /// Handles the packets that have come, and sends what is waiting. Says whether there may be more of either.
    fn take_turn(&mut self, shared: &Shared) -> Result<bool> {
        let (mut tracker, now) = (shared.tracker.lock(), shared.clock.now());
        let mut read = 0;
        while read < TURN
            && self.busy_for(shared, || now).is_none()
            && self.read(shared, &mut tracker, now)?
        {
            read += 1;
        }
        let (mailbox, mut payload, mut written) = (&shared.mailboxes[self.member], Vec::new(), 0);
        while written < TURN && self.link.queued_bytes() < ENOUGH_OUTPUT {
            if self.unacknowledged.len() >= self.terms.window {
                shared
                    .has_waited_on_us
                    .fetch_or(self.terms.is_our_window && !mailbox.is_empty(), Relaxed);
                break;
            }
            let Some(outgoing) = mailbox.take() else { break };
            if outgoing.responds_to.is_none() {
                shared.sent.fetch_add(1, Relaxed);
                shared.last_sent.store(now, Relaxed);
            }
            let sent = tracker.publish(self.member, outgoing, now, &mut payload);
            let (response_topic, correlation) = sent.properties();
            let Sent { ref topic, qos, retain, .. } = *sent;
            let message = Message {
                topic,
                qos,
                retain,
                response_topic,
                correlation,
                payload: &payload,
                expiry: None,
            };
            self.unacknowledged
                .extend(self.link.publish(&message).map(|id| (id, Arc::clone(&sent))));
            written += 1;
        }
        Ok(read == TURN || written == TURN)
    }

    /// Handles one packet, if there is one.
    fn read(&mut self, shared: &Shared, tracker: &mut Tracker, now: Nanos) -> Result<bool> {
        let (member, class) =
            (&shared.fleet.members[self.member], shared.fleet.class_of(self.member));
        match self.link.next_event()? {
            None => return Ok(false),
            Some(Event::Message(copy)) => {
                let (request, qos) = (tracker.receive(self.member, &copy, now), copy.qos);
                if let Some(request) = request {
                    self.respond(shared, tracker, request);
                }
                match class.conduct.behavior {
                    Behavior::Slow(slow) => {
                        self.busy_until =
                            self.busy_until.max(now.saturating_sub(LATENESS)) + nanos(slow.gap())
                    }
                    _ if qos != QoS::AtMostOnce => self.count_ack(qos, &mut tracker.tally),
                    _ => {}
                }
            }
            Some(Event::Published(id, reason)) => {
                let at = self.unacknowledged.iter().position(|&(known, _)| known == id);
                let Some((_, message)) = at.and_then(|at| self.unacknowledged.remove(at)) else {
                    return Ok(true);
                };
                if let code @ 0x80.. = u8::from(reason) {
                    let (id, topic) = (quoted(&member.client_id), quoted(&message.topic));
                    tracker
                        .tally
                        .refusals
                        .add(1, || format!("{id} on {topic}: {reason:?} ({code:#04x})"));
                    tracker.withdraw(&message);
                } else {
                    tracker.acknowledge(&message);
                }
            }
            Some(Event::Subscribed(_, codes)) => {
                ensure!(
                    codes.len() == member.filters.len(),
                    "its SUBACK has the wrong number of codes"
                );
                for (filter, code) in member.filters.iter().zip(codes) {
                    let number = u8::from(code);
                    ensure!(
                        number == class.qos as u8,
                        "it answered {code:?} ({number:#04x}) to {}",
                        quoted(filter)
                    );
                }
                tracker.set_presence(self.member, Presence::Subscribed);
                self.is_subscribing = false;
            }
            Some(Event::Pong(number)) => {
                let answered = self.ack_pings.iter().take_while(|&&(ping, _)| ping <= number);
                let again =
                    answered.filter(|(_, is_halfway)| *is_halfway).filter_map(|_| self.link.ping());
                let again = Vec::from_iter(again.map(|ping| (ping, false)));
                self.change_ack_pings(&mut tracker.tally, |pings| {
                    pings.retain(|&(ping, _)| ping > number);
                    pings.extend(again);
                });
            }
            Some(Event::Handled) => {}
        }
        Ok(true)
    }

    fn respond(&self, shared: &Shared, tracker: &mut Tracker, request: Arc<Request>) {
        let draft = shared.drafter.lock().respond(
            &shared.fleet,
            self.member,
            request.response_topic.as_deref(),
        );
        let Ok(Some(draft)) = draft.map_err(|failure| shared.failure.set(failure)) else { return };
        let response = Outgoing { draft, planned: None, responds_to: Some(request) };
        if shared.mailboxes[self.member].add_response(response, shared.mailbox_limit) {
            tracker.tally.start(self.member);
        }
    }

    fn count_ack(&mut self, qos: QoS, tally: &mut Tally) {
        self.acks += 1;
        if self.acks.is_multiple_of(ACKS_A_PING)
            && let Some(ping) = self.link.ping()
        {
            self.change_ack_pings(tally, |pings| pings.push_back((ping, qos == QoS::ExactlyOnce)));
        }
    }

    fn change_ack_pings(&mut self, tally: &mut Tally, change: impl FnOnce(&mut VecDeque<AckPing>)) {
        let before = self.ack_pings.len() as u64 * ACKS_A_PING;
        change(&mut self.ack_pings);
        tally.change_unread_acks(before, self.ack_pings.len() as u64 * ACKS_A_PING);
    }

    /// Gives up what the broker has not answered, since the connection is about to go.
    pub(super) fn abandon(&mut self, tracker: &mut Tracker) {
        self.unacknowledged.drain(..).for_each(|(_, message)| tracker.withdraw(&message));
        self.change_ack_pings(&mut tracker.tally, VecDeque::clear);
    }
}
