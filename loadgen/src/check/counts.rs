//! What publishers and consumers count, and the faults that follow from it.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

macro_rules! counts {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default)]
        pub(crate) struct Counts {
            $($(#[$doc])* pub(crate) $field: u64,)*
        }

        impl AddAssign for Counts {
            fn add_assign(&mut self, other: Self) {
                $(self.$field = self.$field.wrapping_add(other.$field);)*
            }
        }
    };
}

counts! {
    publishes,
    matches,
    unmatched,
    /// Publishes that the naive matcher has an answer for.
    checked,
    /// Copies that have to arrive, or be dropped with a counted reason.
    owed,
    /// Live copies.
received,
    /// Copies whose sequence equalled the highest from their publisher.
    repeated,
    /// Copies whose sequence was below it.
    late,
    /// Each copy adds its fingerprint when it is owed, and takes it off when it arrives.
    balance,
    /// Copies and replays that the naive matcher objects to.
    strays,
    replays,
    resubscribes,
    reconnects,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Faults {
    pub(crate) lost: u64,
    pub(crate) duplicated: u64,
    pub(crate) reordered: u64,
    #[serde(default)]
    pub(crate) mismatched: u64,
}

impl Counts {
    pub(crate) fn deliveries(&self) -> u64 {
        self.received + self.replays
    }

    fn accounted(&self, dropped: u64) -> u64 {
        self.received - self.repeated + dropped
    }

    /// Copies that have yet to come.
    pub(crate) fn outstanding(&self, dropped: u64) -> u64 {
        self.owed.saturating_sub(self.accounted(dropped))
    }

    /// The verdict, once all that is coming has come.
    pub(crate) fn faults(&self, dropped: u64) -> Faults {
        let (lost, surplus) =
            (self.outstanding(dropped), self.accounted(dropped).saturating_sub(self.owed));
        // If the count is right and the copies are not, one was lost and another came instead.
        let hidden = u64::from(lost + surplus + dropped == 0 && self.balance != 0);
        Faults {
            lost: lost + hidden,
            duplicated: self.repeated + surplus + hidden,
            // An old message that comes again looks late.
            reordered: self.late.saturating_sub(surplus + hidden),
            mismatched: self.strays,
        }
    }
}

impl Faults {
    pub(crate) fn by_kind(&self) -> [(&'static str, u64); 4] {
        let Self { lost, duplicated, reordered, mismatched } = *self;
        [
            ("lost", lost),
            ("duplicated", duplicated),
            ("reordered", reordered),
            ("mismatched", mismatched),
        ]
    }
}
