//! The ways to point at a session, a connection and a group.

/// Names one session of one router, from its opening to its end, resumes included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey {
    pub(crate) slot: u32,
    /// Keeps a late copy from the slot's next session.
    pub(crate) generation: u32,
}

impl SessionKey {
    /// A small number that no other session has while this one lasts, fit to index a `Vec`. A later
    /// session reuses it, so keep the whole key beside the value and compare that.
    pub fn index(self) -> usize {
        self.slot as usize
    }

    /// Tells it from the other sessions that have had its [index](Self::index).
    pub fn generation(self) -> u32 {
        self.generation
    }
}

/// One attachment to the session in a slot. Each open and resume there takes a new number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Connection {
    pub(crate) slot: u32,
    pub(crate) number: u32,
}

/// Names one period of a session's being detached, for
/// [`Router::end_detached`](crate::Router::end_detached).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Detached(pub(crate) Connection);

/// Names a shared group, from when its first member joins until its last one leaves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupKey {
    pub(crate) slot: u32,
    pub(crate) generation: u32,
}
