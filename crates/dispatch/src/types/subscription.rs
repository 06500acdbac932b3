//! What a subscription asks for, besides its filter.

use std::num::NonZeroU32;

use super::message::QoS;

/// When subscribing replays the retained messages. It never does for a shared subscription.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum RetainHandling {
    /// On every subscribe.
    #[default]
    Always = 0,
    /// Only if the subscription is new.
    IfNew = 1,
    /// Never.
    Never = 2,
}

impl RetainHandling {
    /// The option with this number, if it is 0, 1 or 2.
    pub const fn new(number: u8) -> Option<Self> {
        match number {
            0 => Some(Self::Always),
            1 => Some(Self::IfNew),
            2 => Some(Self::Never),
            _ => None,
        }
    }
}

/// The options of one subscription. Each field has a method that sets it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriptionOptions {
    /// The granted QoS.
    pub qos: QoS,
    /// The Subscription Identifier.
    pub id: Option<SubscriptionId>,
    /// No Local.
    pub no_local: bool,
    /// Retain As Published.
    pub retain_as_published: bool,
    /// Retain Handling.
    pub retain_handling: RetainHandling,
}

impl SubscriptionOptions {
    /// What MQTT 3.1.1 has at QoS 0: no identifier, no flag, and a replay on every subscribe.
    pub const fn new() -> Self {
        Self {
            qos: QoS::AtMostOnce,
            id: None,
            no_local: false,
            retain_as_published: false,
            retain_handling: RetainHandling::Always,
        }
    }

    /// Sets the granted QoS, the highest at which this subscription's copies are delivered.
    #[must_use]
    pub const fn qos(mut self, qos: QoS) -> Self {
        self.qos = qos;
        self
    }

    /// Sets the identifier that this subscription's copies carry, or clears it.
    #[must_use]
    pub fn id(mut self, id: impl Into<Option<SubscriptionId>>) -> Self {
        self.id = id.into();
        self
    }

    /// Withholds messages whose [sender](crate::Message::sender) is this client, retained ones too.
    #[must_use]
    pub const fn no_local(mut self, no_local: bool) -> Self {
        self.no_local = no_local;
        self
    }

    /// Makes live copies keep the RETAIN flag that they were published with.
    #[must_use]
    pub const fn retain_as_published(mut self, keeps_flag: bool) -> Self {
        self.retain_as_published = keeps_flag;
        self
    }

    /// Sets when subscribing replays the retained messages.
    #[must_use]
    pub const fn retain_handling(mut self, handling: RetainHandling) -> Self {
        self.retain_handling = handling;
        self
    }
}

/// MQTT 5.0's Subscription Identifier, from 1 to 268,435,455.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubscriptionId(NonZeroU32);

impl SubscriptionId {
    pub(crate) const BITS: u32 = 28;

    /// The identifier with this number, if it is in range.
    pub fn new(number: u32) -> Option<Self> {
        NonZeroU32::new(number).filter(|_| number < 1 << Self::BITS).map(Self)
    }

    /// Its number.
    pub fn get(self) -> u32 {
        self.0.get()
    }
}

/// What [`Session::subscribe`](crate::Session::subscribe) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subscribed {
    /// The session had no subscription with this filter.
    New,
    /// It had one, whose options have been replaced.
    Replaced,
}

/// What [`Session::unsubscribe`](crate::Session::unsubscribe) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unsubscribed {
    /// The subscription has been removed.
    Removed,
    /// The session had no subscription with this filter (0x11).
    Absent,
}
