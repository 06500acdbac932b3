//! Messages to the client.

use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use bytes::Buf;
use topicroute::{Alias, Delivery, Payload};
use topicroute_wire::{Control, Outbound, v5};

use super::publish::second_ack;
use super::state::{Ending, PacketContext};
use crate::content::Content;
use crate::handshakes::Awaits;

/// Copies stay in the inbox, where they are counted and can expire, while this much is unwritten.
const ENOUGH_OUTPUT: usize = 64 << 10;

/// The same, while unwritten output crowds the memory budget.
const SCARCE_OUTPUT: usize = 4 << 10;

/// The most copies taken from the inbox at once.
const BATCH: usize = 64;

/// The most unacknowledged messages to a client, whatever it allows.
const USUAL_WINDOW: usize = 1024;

/// The same, while its acknowledgements may be stuck behind its own publishes.
const WIDE_WINDOW: usize = 1 << 15;

/// A client that takes a copy this often is busy reading. It is well short of a stall.
const BUSY_FOR: Duration = Duration::from_millis(250);

impl PacketContext<'_> {
    /// Moves copies from the inbox to the output. Says whether there may be more when that has
    /// been written; if not, its worker yields the connection for the next.
    pub(super) fn deliver(&mut self, has_parked: bool, now: Instant) -> Result<bool, Ending> {
        let in_flight = self.client.handshakes.in_flight();
        let most = if has_parked && self.client.is_held_up() { WIDE_WINDOW } else { USUAL_WINDOW };
        let has_more = self.deliver_within(self.client.window.min(most), now)?;
        if self.client.handshakes.in_flight() > in_flight {
            self.client.busy_until = Some(now + BUSY_FOR);
        }
        self.client.busy_until.take_if(|until| !has_more || *until <= now);
        Ok(has_more)
    }

    #[inline]
    fn deliver_within(&mut self, window: usize, now: Instant) -> Result<bool, Ending> {
        let mut batch = Vec::new();
        let enough = if self.broker.buffers.is_exhausted_by_output() {
            SCARCE_OUTPUT
        } else {
            ENOUGH_OUTPUT
        };
        // What a closing connection took would be lost, or sent twice.
        let is_closing = self.client.takeover.is_some();
        loop {
            let is_full = self.peer.output.remaining() >= enough || self.work >= super::TURN;
            let room = window.saturating_sub(self.client.handshakes.in_flight());
            let credit = if is_full || is_closing { 0 } else { room.min(self.client.batch) };
            let received = self.client.session.try_recv_batch(&mut batch, credit)?;
            if received == 0 {
                return Ok(is_full);
            }
            self.work += received;
            // The next batch is sized for copies like these, so that large ones go few at a time.
            let sizes =
                batch.iter().map(|copy| copy.topic().as_str().len() + copy.payload().size());
            self.client.batch = (enough / sizes.max().unwrap_or(1)).clamp(1, BATCH);
            for delivery in batch.drain(..) {
                self.send_publish(delivery, now)?;
            }
            if received < credit {
                return Ok(false);
            }
        }
    }

    fn send_publish(&mut self, delivery: Delivery<Content>, now: Instant) -> Result<(), Ending> {
        if !delivery.is_redelivery() {
            self.client
                .handshakes
                .abandon_unsent()
                .into_iter()
                .for_each(|id| self.send_release(id, true));
        }
        let (content, version, largest) =
            (delivery.payload(), self.peer.version, self.peer.largest_packet);
        let mut packet = Outbound {
            topic: delivery.topic().as_str(),
            qos: delivery.qos(),
            retain: delivery.retain(),
            is_duplicate: delivery.is_redelivery(),
            expiry: delivery.time_left(now).map(|left| left.as_secs_f64().ceil() as u32),
            subscription_ids: delivery.subscription_ids(),
            forwarded_size: content.properties_size(),
            payload_size: content.payload_size(),
            ..Outbound::default()
        };
        // Another node, or the bucket, may have accepted a name that this broker would not.
        let is_refused =
            self.broker.cluster.get().is_some() && !self.broker.topics.allows(packet.topic);
        if is_refused {
            return Ok(self.client.session.discard(delivery)?);
        } else if packet.size(version) > largest {
            // Another member of its group may take larger packets [MQTT-3.1.2-25].
            let unmoved = self.broker.router.hand_back(delivery).err();
            return Ok(unmoved.map_or(Ok(()), |error| self.client.session.discard(error.delivery))?);
        }
        // Nothing can drop the packet from here on, so the client is sure to learn a new alias.
        if (Outbound { alias: Some(1), ..packet }).size(version) <= largest {
            match self.client.outbound_aliases.assign(delivery.topic()) {
                Alias::Unused => {}
                Alias::New(alias) => packet.alias = Some(alias),
                Alias::Known(alias) => (packet.topic, packet.alias) = ("", Some(alias)),
            }
        }
        if let Some(receipt) = delivery.receipt() {
            packet.packet_id = self.client.handshakes.send(receipt, packet.qos).get();
            if self.client.handshakes.is_stored() {
                self.peer.withhold_next();
            }
        }
        packet.write(version, self.peer.output.tail());
        self.peer.output.put(content.for_version(version));
        Ok(())
    }

    /// PUBACK.
    pub(super) fn acknowledged(&mut self, packet_id: NonZeroU16) {
        if let Some(receipt) = self.client.handshakes.finish(packet_id, Awaits::Ack) {
            self.acknowledged.push(receipt);
        }
    }

    /// Lets go of the copies that have been acknowledged.
    pub(super) fn settle(&mut self) -> Result<(), Ending> {
        if !self.acknowledged.is_empty() {
            self.with_handshakes(|it| it.client.session.settle_all(&it.acknowledged))?;
            self.acknowledged.clear();
        }
        Ok(())
    }

    /// PUBREC, which ends the handshake if it is a refusal.
    pub(super) fn received(&mut self, ack: &v5::PublishAck) {
        let receipt = if u8::from(ack.reason_code) >= 0x80 {
            self.client.handshakes.finish(ack.packet_id, Awaits::Rec)
        } else {
            let receipt = self.client.handshakes.release(ack.packet_id);
            self.send_release(ack.packet_id, receipt.is_some());
            receipt
        };
        self.acknowledged.extend(receipt);
    }

    /// PUBCOMP.
    pub(super) fn completed(&mut self, packet_id: NonZeroU16) {
        self.client.handshakes.finish(packet_id, Awaits::Comp);
    }

    pub(super) fn send_release(&mut self, packet_id: NonZeroU16, is_known: bool) {
        self.peer.send(Control::PublishRelease(second_ack(packet_id, is_known)));
    }
}
