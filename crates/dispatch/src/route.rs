//! What the trie holds for each subscription.

use std::hash::{Hash, Hasher};

use crate::{QoS, SubscriptionId, SubscriptionOptions};

/// Where a session's inbox is. The generation keeps a late copy from the slot's next session.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub(crate) slot: u32,
    pub(crate) generation: u32,
}

/// An address and options in 12 bytes. Routes are equal when they lead to the same session, so
/// subscribing again replaces the options.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) address: Address,
    /// The identifier or zero, and the QoS above it.
    options: u32,
}

impl Route {
    pub(crate) fn new(address: Address, options: SubscriptionOptions) -> Self {
        let id = options.id.map_or(0, SubscriptionId::get);
        Self { address, options: (options.qos as u32) << SubscriptionId::BITS | id }
    }

    pub(crate) fn qos(self) -> QoS {
        QoS::new((self.options >> SubscriptionId::BITS) as u8).expect("it was packed from a QoS")
    }

    pub(crate) fn id(self) -> Option<SubscriptionId> {
        SubscriptionId::new(self.options % (1 << SubscriptionId::BITS))
    }
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl Eq for Route {}

impl Hash for Route {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address.hash(state);
    }
}
