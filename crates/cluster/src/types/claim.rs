//! What a broker says and hears about a client id.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use topicroute::{Message, SessionKey, SessionOptions};

/// A connection that wants a client id, for [`Cluster::claim`](crate::Cluster::claim).
#[derive(Debug)]
#[must_use]
pub struct Claimant<'a, P = Bytes> {
    pub(crate) client_id: &'a str,
    pub(crate) resumes: bool,
    pub(crate) principal: Option<&'a str>,
    pub(crate) will: Option<(Message<'a, P>, Duration)>,
}

impl<'a, P> Claimant<'a, P> {
    /// With Clean Start, so the id's session ends, wherever it is.
    pub fn clean(client_id: &'a str) -> Self {
        Self { client_id, resumes: false, principal: None, will: None }
    }

    /// Without it, so the id's session comes to this node, if it is the same principal's.
    pub fn resuming(client_id: &'a str) -> Self {
        Self { resumes: true, ..Self::clean(client_id) }
    }

    /// Says who the client has proved to be, as for [`SessionOptions::principal`].
    pub fn principal(self, principal: impl Into<Option<&'a str>>) -> Self {
        Self { principal: principal.into(), ..self }
    }

    /// Has the cluster publish `message` once, `delay` after the claim is dropped or its node dies.
    /// A resume on any node cancels a will that is still delayed, and a clean start ends the delay.
    /// Give no longer a delay than the session's expiry.
    pub fn will(self, message: Message<'a, P>, delay: Duration) -> Self {
        Self { will: Some((message, delay)), ..self }
    }
}

/// Whether a connection may be served, from [`Claim::standing`](crate::Claim::standing).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Standing {
    /// It may.
    Held,
    /// The node has been out of touch for so long that the others may take it for dead. Neither read
    /// from the connection nor write to it, until that changes.
    Paused,
    /// A newer connection waits for the id. Handle what has arrived, and close (0x8E).
    Wanted,
    /// The id has gone to another node, which took this one for dead. Close at once (0x8E).
    TakenOver,
    /// The node was taken for dead, or has left, and any will is the cluster's. Close at once (0x89).
    CutOff,
}

/// How the node's thread tells a claim's owner that it must close.
#[derive(Default)]
pub(crate) struct Recall {
    standing: AtomicU8,
    pub(crate) waker: AtomicWaker,
}

impl Recall {
    pub(crate) fn set(&self, standing: Standing) {
        self.standing.fetch_max(standing as u8, Release);
        self.waker.wake();
    }

    pub(crate) fn get(&self) -> Standing {
        use Standing::{CutOff, Held, Paused, TakenOver, Wanted};
        [Held, Paused, Wanted, TakenOver, CutOff][usize::from(self.standing.load(Acquire))]
    }
}

/// The broker's part in moving a session between nodes. It is called on the node's thread while
/// publishers wait, so be quick. With a journal, what it changes is in the same commit as the move.
pub trait SessionHost: Send + Sync + 'static {
    /// The options of a session that has come from another node, until its client resumes it.
    fn options(&self) -> SessionOptions {
        SessionOptions::new()
    }

    /// Gives up what the broker keeps for a session that has just left this router, such as its
    /// packet ids. The session has moved, or another node has ended it.
    fn take_state(&self, client_id: &str, session: SessionKey) -> Vec<u8> {
        _ = (client_id, session);
        Vec::new()
    }

    /// Takes what another node's [`take_state`](Self::take_state) gave, for a session that has just
    /// come to this router.
    fn put_state(&self, client_id: &str, session: SessionKey, state: &[u8]) {
        _ = (client_id, session, state);
    }
}
