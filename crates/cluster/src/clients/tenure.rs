//! The end of a claim.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::timeout;
use topicroute::{DisconnectReason, Portable};

use super::state::{Clients, Fate, Phase, Tenure};
use super::{ownership, registry, wills};
use crate::link::sync;
use crate::types::claim::Standing;
use crate::wire::dialogue::Found;

/// How long a broker has to close a connection whose id is wanted.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);

/// For a claim whose connection has closed. Its will is due after `delay`, or with none is cancelled.
pub(crate) fn close<P: Portable>(clients: &Rc<Clients<P>>, token: u64, delay: Option<Duration>) {
    if let Some(tenure) = clients.tenure(token).filter(|it| it.phase.get() == Phase::Open) {
        clients.set_phase(&tenure, Phase::Closing);
        spawn_local(finish(Rc::clone(clients), tenure, delay));
    }
}

async fn finish<P: Portable>(clients: Rc<Clients<P>>, tenure: Rc<Tenure>, delay: Option<Duration>) {
    let link = &*clients.link;
    if tenure.has_will.get() {
        let fate = match delay {
            None => Fate::Cancel,
            Some(Duration::ZERO) => Fate::Publish,
            Some(delay) => {
                clients.set_phase(&tenure, Phase::Delaying);
                _ = timeout(delay, tenure.changed.until(|| tenure.fate.get().is_some())).await;
                clients.set_phase(&tenure, Phase::Closing);
                tenure.fate.get().unwrap_or(Fate::Publish)
            }
        };
        let subject = wills::subject(link, &clients.holder(tenure.token, true));
        match fate {
            Fate::Cancel => registry::delete(link, &subject, None).await,
            Fate::Publish => wills::execute(link, &subject, |_| true).await,
            Fate::Bequeath => {}
        }
    }
    let is_needed = || {
        tenure.fate.get().is_some()
            || link.node.router.session_key(&tenure.seat.client_id).is_some()
    };
    if tenure.record.get() > 0 && !is_needed() {
        sync::settle(link).await;
        if !is_needed() {
            ownership::delete(link, &tenure.seat.client_id, tenure.record.get()).await;
        }
    }
    clients.set_phase(&tenure, Phase::Over);
}

/// Has its connection closed, and then its will dealt with as `fate` says.
pub(crate) async fn vacate<P: Portable>(
    clients: &Rc<Clients<P>>,
    tenure: &Tenure,
    fate: impl FnOnce() -> Fate,
) -> Found {
    let found = if tenure.phase.get() == Phase::Open { Found::Connection } else { Found::Remains };
    // The id's record is the next claim's now.
    tenure.record.set(0);
    tenure.recall.set(Standing::Wanted);
    if timeout(CLOSE_PATIENCE, tenure.changed.until(|| tenure.phase.get() > Phase::Open))
        .await
        .is_err()
    {
        tenure.recall.set(Standing::TakenOver);
        clients
            .link
            .node
            .router
            .disconnect(&tenure.seat.client_id, DisconnectReason::UseAnotherServer);
        close(clients, tenure.token, Some(Duration::ZERO));
    }
    tenure.fate.set(Some(fate()));
    tenure.changed.raise();
    tenure.changed.until(|| tenure.phase.get() == Phase::Over).await;
    found
}
