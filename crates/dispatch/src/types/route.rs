//! What the trie holds for each subscription.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::keys::{GroupKey, SessionKey};
use super::message::QoS;
use super::subscription::{SubscriptionId, SubscriptionOptions};

/// The matches of one message, or of each in a batch, one after another.
pub(crate) type Routes = SmallVec<[Route; 32]>;

/// A session and its options, or a group, in 12 bytes. Routes are equal when they lead to the same
/// place, so subscribing again replaces the options.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    generation: u32,
    slot: u32,
    /// The identifier or zero, and above it the QoS and the two flags.
    options: u32,
}

impl Route {
    /// Set in a group's slot, so that groups sort after sessions.
    const GROUP: u32 = 1 << 31;
    const NO_LOCAL: u32 = 1 << 30;
    const KEEPS_RETAIN: u32 = 1 << 31;

    pub(crate) fn new(session: SessionKey, options: SubscriptionOptions) -> Self {
        let options = options.id.map_or(0, SubscriptionId::get)
            | (options.qos as u32) << SubscriptionId::BITS
            | if options.no_local { Self::NO_LOCAL } else { 0 }
            | if options.retain_as_published { Self::KEEPS_RETAIN } else { 0 };
        Self { slot: session.slot, generation: session.generation, options }
    }

    pub(crate) fn to_group(group: GroupKey) -> Self {
        Self { slot: group.slot | Self::GROUP, generation: group.generation, options: 0 }
    }

    /// Where it leads, as one number to sort by.
    #[inline]
    pub(crate) fn target(self) -> u64 {
        u64::from(self.slot) << 32 | u64::from(self.generation)
    }

    #[inline]
    pub(crate) fn is_group(self) -> bool {
        self.slot & Self::GROUP != 0
    }

    #[inline]
    pub(crate) fn session(self) -> SessionKey {
        SessionKey { slot: self.slot, generation: self.generation }
    }

    pub(crate) fn group(self) -> GroupKey {
        GroupKey { slot: self.slot & !Self::GROUP, generation: self.generation }
    }

    #[inline]
    pub(crate) fn qos(self) -> QoS {
        QoS::new((self.options >> SubscriptionId::BITS & 3) as u8).unwrap_or(QoS::ExactlyOnce)
    }

    #[inline]
    pub(crate) fn id(self) -> Option<SubscriptionId> {
        SubscriptionId::new(self.options % (1 << SubscriptionId::BITS))
    }

    #[inline]
    pub(crate) fn is_no_local(self) -> bool {
        self.options & Self::NO_LOCAL != 0
    }

    #[inline]
    pub(crate) fn options(self) -> SubscriptionOptions {
        let options = SubscriptionOptions::new().qos(self.qos()).id(self.id());
        options.no_local(self.is_no_local()).retain_as_published(self.keeps_retain())
    }

    #[inline]
    pub(crate) fn keeps_retain(self) -> bool {
        self.options & Self::KEEPS_RETAIN != 0
    }
}

impl PartialEq for Route {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.target() == other.target()
    }
}

impl Eq for Route {}

impl Hash for Route {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.target().hash(state);
    }
}

/// Puts each session's routes side by side, and the groups last. Says whether any has several.
///
/// Sorting them all would cost about as much as the match. Overlap is rare, so a sieve on the low
/// bits of the slot finds the few routes that may share a session, and only those are sorted.
#[inline]
pub(crate) fn arrange(routes: &mut [Route]) -> bool {
    const WORDS: usize = 64;
    const FEW: usize = 6;
    let mut alone = 0;
    if (FEW..WORDS * 64).contains(&routes.len()) {
        let (mut seen, mut again) = ([0_u64; WORDS], [0_u64; WORDS]);
        let mesh = |route: Route| {
            let slot = route.session().index();
            (slot / 64 % WORDS, 1_u64 << (slot % 64))
        };
        let mut needs_sorting = false;
        for &route in &*routes {
            let (word, bit) = mesh(route);
            if seen[word] & bit != 0 || route.is_group() {
                again[word] |= bit;
                needs_sorting = true;
            }
            seen[word] |= bit;
        }
        if !needs_sorting {
            return false;
        }
        for position in 0..routes.len() {
            let (word, bit) = mesh(routes[position]);
            if again[word] & bit == 0 {
                if alone != position {
                    routes.swap(alone, position);
                }
                alone += 1;
            }
        }
    }
    routes[alone..].sort_unstable_by_key(|route| route.target());
    routes[alone..].array_windows().any(|[one, next]| one == next)
}
