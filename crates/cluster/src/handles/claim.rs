//! A connection's hold on its client id.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use topicroute::Portable;

use super::thread::Command;
use crate::clients::claims::Application;
use crate::node::lease::Lease;
use crate::node::state::Node;
use crate::types::claim::{Claimant, Recall, Standing};
use crate::types::error::{ClaimError, ForwardError};
use crate::wire::dialogue::{WillRecord, Wish};
use crate::wire::frame::Head;
use crate::wire::parcel::encode;

/// What a will's record needs beyond its own size, for its headers and its taker.
const WILL_MARGIN: usize = 128;

/// The right to serve a client id, which no other connection in the cluster has while this is
/// [held](Standing::Held). From [`Cluster::claim`](crate::Cluster::claim).
///
/// Drop it when the connection has closed and its session has been detached or ended. Its will is then
/// published, unless it has been [cancelled](Self::cancel_will).
pub struct Claim {
    token: u64,
    recall: Arc<Recall>,
    lease: Arc<Lease>,
    commands: UnboundedSender<Command>,
    will_delay: Option<Duration>,
    is_takeover: bool,
}

impl Claim {
    /// Whether the connection may be served at `now`. Ask before each turn of reading and writing.
    /// `context` is woken when it must close, or may go on after a pause.
    pub fn standing(&self, context: &Context<'_>, now: Instant) -> Standing {
        self.recall.waker.register(context.waker());
        match self.recall.get() {
            Standing::Held | Standing::Wanted if !self.lease.is_serving(now) => Standing::Paused,
            standing => standing,
        }
    }

    /// Whether another connection was closed for its sake, on any node.
    pub fn is_takeover(&self) -> bool {
        self.is_takeover
    }

    /// For a client that has said goodbye.
    pub fn cancel_will(&mut self) {
        self.will_delay = None;
    }

    /// Has its will wait no longer than this, as for a session that expires sooner.
    pub fn limit_will_delay(&mut self, longest: Duration) {
        self.will_delay = self.will_delay.map(|delay| delay.min(longest));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        _ = self.commands.send(Command::Close(self.token, self.will_delay));
    }
}

/// A [`Claim`] that has yet to be granted. Dropping it gives the id up, and publishes no will.
#[must_use = "await it"]
pub struct PendingClaim {
    /// Declared first, so that the node's thread sees it closed no later than the claim.
    outcome: oneshot::Receiver<Result<bool, ClaimError>>,
    claim: Option<Claim>,
    will_delay: Duration,
}

impl PendingClaim {
    pub(super) fn new<P: Portable>(
        node: &Node<P>,
        commands: &UnboundedSender<Command>,
        claimant: Claimant<'_, P>,
    ) -> Self {
        let ((sender, outcome), token, recall) =
            (oneshot::channel(), fastrand::u64(..), Arc::default());
        let will_delay = claimant.will.as_ref().map_or(Duration::ZERO, |(_, delay)| *delay);
        match will_record(node, &claimant) {
            Err(cause) => drop(sender.send(Err(ClaimError::Will(cause)))),
            Ok(_) if !node.is_serving() => drop(sender.send(Err(ClaimError::Unavailable))),
            Ok(will) => {
                let Claimant { client_id, resumes, principal, .. } = claimant;
                let wish =
                    if resumes { Wish::Resume(principal.map(str::to_owned)) } else { Wish::Clean };
                let (client_id, recall, will) =
                    (client_id.to_owned(), Arc::clone(&recall), will.map(Into::into));
                let application =
                    Application { client_id, token, wish, will, recall, outcome: sender };
                _ = commands.send(Command::Claim(application.into()));
            }
        }
        let (lease, commands) = (Arc::clone(&node.lease), commands.clone());
        let claim = Claim { token, recall, lease, commands, will_delay: None, is_takeover: false };
        Self { outcome, claim: Some(claim), will_delay }
    }
}

fn will_record<P: Portable>(
    node: &Node<P>,
    claimant: &Claimant<'_, P>,
) -> Result<Option<Vec<u8>>, ForwardError> {
    let Some((message, delay)) = &claimant.will else { return Ok(None) };
    let (parts, payload) = (message.parts(), &mut Vec::new());
    let crossing = node.encode(&parts, (parts.topic, Head::new(node.id, &parts)), payload)?;
    let (principal, is_by_broker) = (parts.principal.map(str::to_owned), parts.is_by_broker);
    let record = encode(&WillRecord {
        taker: None,
        delay: *delay,
        principal,
        is_by_broker,
        message: crossing.to_vec().into(),
    });
    // JetStream gives a record back in base 64.
    let (bytes, limit) = (record.len(), node.largest_frame() / 4 * 3 - 4 * WILL_MARGIN);
    if bytes > limit { Err(ForwardError::TooLarge { bytes, limit }) } else { Ok(Some(record)) }
}

impl Future for PendingClaim {
    type Output = Result<Claim, ClaimError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(Pin::new(&mut self.outcome).poll(context));
        let is_takeover = outcome.unwrap_or(Err(ClaimError::Unavailable))?;
        let mut claim = self.claim.take().ok_or(ClaimError::Unavailable)?;
        (claim.is_takeover, claim.will_delay) = (is_takeover, Some(self.will_delay));
        Poll::Ready(Ok(claim))
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Claim").field("standing", &self.recall.get()).finish_non_exhaustive()
    }
}

impl fmt::Debug for PendingClaim {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PendingClaim").finish_non_exhaustive()
    }
}
