//! A subscriber's end of its session, which checks and counts what arrives.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use anyhow::Result;
use parking_lot::MutexGuard;
use smallvec::SmallVec;
use topicroute::{
    Delivery, RetainHandling, Session, SessionEnded, SubscriptionFilter, SubscriptionOptions,
};

use super::shared::{Parcel, Shared};
use crate::check::{Highest, Ledger, Whom};
use crate::clock::Nanos;
use crate::run::Settings;

/// The most copies that a consumer takes at once.
pub(super) const BATCH: usize = 64;

thread_local! {
    /// A million consumers need not have a buffer each.
    static COPIES: RefCell<Vec<Delivery<Parcel>>> = const { RefCell::new(Vec::new()) };
}

/// Where one thread's consumers of one class count what they get.
pub(super) struct WorkerChecks {
    pub(super) shared: Arc<Shared>,
    pub(super) ledger: usize,
    pub(super) has_received: AtomicBool,
}

impl WorkerChecks {
    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.shared.ledgers.lock(self.ledger)
    }
}

pub(super) struct Consumer {
    pub(super) session: Session<Parcel>,
    pub(super) state: ConsumerState,
}

/// What outlives a consumer's sessions.
pub(super) struct ConsumerState {
    pub(super) checks: Arc<WorkerChecks>,
    pub(super) number: usize,
    highest: Highest,
}

pub(super) fn subscribe(
    session: &Session<Parcel>,
    filter: &str,
    settings: &Settings,
    replay: RetainHandling,
) -> Result<()> {
    let options = SubscriptionOptions::new().qos(settings.qos).retain_handling(replay);
    session.subscribe(SubscriptionFilter::new(filter)?, options)?;
    Ok(())
}

impl Consumer {
    pub(super) fn new(session: Session<Parcel>, number: usize, checks: Arc<WorkerChecks>) -> Self {
        Self { session, state: ConsumerState { checks, number, highest: Highest::default() } }
    }

    /// Takes all that is waiting.
    #[inline]
    pub(super) fn read_steadily(&mut self) {
        loop {
            let taken = self.poll_take(None, BATCH, |state, ledger, copy, now| {
                state.record(ledger, copy, true);
                ledger.time_delivery(&copy.payload().probe, now);
            });
            match taken {
                Poll::Ready(Ok(BATCH)) => {}
                Poll::Ready(Err(ended)) => {
                    _ = self.state.checks.shared.failure.set(ended.into());
                    return;
                }
                _ => return,
            }
        }
    }

    /// Hands up to `credit` copies to `visit`, settles them, and says how many. With no `context`
    /// it does not wait for any.
    #[inline]
    pub(super) fn poll_take(
        &mut self,
        context: Option<&mut Context<'_>>,
        credit: usize,
        mut visit: impl FnMut(&mut Recorder<'_>, &mut Ledger, &Delivery<Parcel>, Nanos),
    ) -> Poll<Result<usize, SessionEnded>> {
        COPIES.with_borrow_mut(|copies| {
            let count = match context {
                Some(context) => ready!(self.session.poll_recv_batch(context, copies, credit))?,
                None => self.session.try_recv_batch(copies, credit)?,
            };
            let ConsumerState { checks, number, highest } = &mut self.state;
            let now = checks.shared.ledgers.clock.now();
            let receipts =
                SmallVec::<[_; BATCH]>::from_iter(copies.iter().filter_map(Delivery::receipt));
            self.session.settle_all(&receipts)?;
            let (mut ledger, mut recorder) =
                (checks.ledger(), Recorder { shared: &checks.shared, number: *number, highest });
            copies.iter().for_each(|copy| visit(&mut recorder, &mut ledger, copy, now));
            if count > 0 {
                ledger.last_receipt = now;
                checks.has_received.store(true, Relaxed);
            }
            drop(ledger);
            copies.clear();
            Poll::Ready(Ok(count))
        })
    }
}

pub(super) struct Recorder<'a> {
    shared: &'a Shared,
    number: usize,
    highest: &'a mut Highest,
}

impl Recorder<'_> {
    /// Counts a live copy. `is_sure` says whether its subscriber has to get every message.
    #[inline]
    pub(super) fn record(&mut self, ledger: &mut Ledger, copy: &Delivery<Parcel>, is_sure: bool) {
        let Parcel { probe, sample, .. } = copy.payload();
        let whom = Whom::new(self.number, copy.group().map(SubscriptionFilter::as_str));
        // The copies of a member that ends go to the others, out of turn.
        let is_orderly = !self.shared.ledgers.samples.has_unsure_member(whom);
        ledger.receive(probe, is_orderly.then(|| self.highest.of(probe, whom)));
        if let Some(sample) = sample.filter(|_| is_sure && is_orderly) {
            ledger.witness(sample, whom);
        }
    }
}
