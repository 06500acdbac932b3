//! A connection's place among the connected, and in a cluster its hold on its client id.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use topicroute::SessionEnded;
use topicroute_cluster::{Claim, ClaimError, Claimant, Cluster, Standing};
use topicroute_wire::v5::ConnectAckReason as Code;
use topicroute_wire::{Fault, Reason};

use super::state::{Claiming, Ending, Refusal, Request, State};
use super::{Connection, EXCUSED_BYTES};
use crate::clients;
use crate::content::Content;
use crate::open_files::SocketLimits;

impl Connection {
    /// Adds `more` to the number connected, if there is room for this one.
    pub(super) fn count_in(&self, claim: &clients::Claim, more: usize) -> Result<(), Fault> {
        let broker = &*self.broker;
        let limit = SocketLimits::now(&broker.args).connections;
        let add = |count| (count < limit || claim.is_takeover()).then_some(count + more);
        broker.connected.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| {
            let cause =
                if limit < broker.args.max_connections { ", by its open files" } else { "" };
            let detail = format!("the broker has reached its limit of {limit} connections{cause}");
            Fault::new(Reason::QuotaExceeded, detail)
        })
    }

    /// For a connection that has the id on this node. The cluster keeps its will from here on.
    pub(super) fn poll_cluster_claim(
        &self,
        cluster: &Cluster<Content>,
        Claiming { request, claim, pending }: &mut Claiming,
        context: &mut Context<'_>,
    ) -> Poll<Result<Claim, Refusal>> {
        let pending = match pending {
            Some(pending) => pending,
            None => {
                // A node that is full must not take the client from one that serves it.
                self.count_in(claim, 0)?;
                pending.insert(cluster.claim(self.claimant(request)))
            }
        };
        request.will = None;
        Pin::new(pending).poll(context).map_err(|cause| {
            let (code, reason) = match cause {
                ClaimError::Unavailable => (Code::ServerUnavailable, Reason::ServerBusy),
                _ => (Code::QuotaExceeded, Reason::QuotaExceeded),
            };
            Refusal(code, Fault::new(reason, cause.to_string()))
        })
    }

    fn claimant<'a>(&self, request: &'a Request) -> Claimant<'a, Content> {
        let claimant = match request.clean_start {
            true => Claimant::clean(&request.client_id),
            false => Claimant::resuming(&request.client_id),
        };
        let claimant = claimant.principal(request.login.principal.as_deref());
        let expiry = self.broker.args.max_session_expiry.limit(request.expiry).duration();
        match &request.will {
            Some(will) => claimant.will(will.message(&self.broker.access), will.delay.min(expiry)),
            None => claimant,
        }
    }

    /// `Paused` if this turn must neither handle packets nor write.
    pub(super) fn standing(
        &mut self,
        context: &Context<'_>,
        now: Instant,
    ) -> Result<Standing, Ending> {
        let State::Connected(client) = &mut self.state else { return Ok(Standing::Held) };
        let Some(claim) = &client.cluster_claim else { return Ok(Standing::Held) };
        // The process may have been frozen between `now` and this turn's read.
        let standing = claim.standing(context, Instant::now());
        let was_paused = std::mem::replace(&mut client.is_paused, standing == Standing::Paused);
        if was_paused || client.is_paused {
            self.last_heard = now;
            self.progress = None;
            client.session.report_progress(EXCUSED_BYTES);
        }
        match standing {
            Standing::Held | Standing::Paused | Standing::Wanted => Ok(standing),
            Standing::TakenOver => Err(SessionEnded::TakenOver.into()),
            _ => {
                Err(Fault::new(Reason::ServerBusy, "this node was cut off from its cluster").into())
            }
        }
    }
}
