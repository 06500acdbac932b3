//! A session on its way here: collecting its messages, and then putting it in the router.

use std::time::{Duration, Instant};

use ahash::AHashMap;
use tokio::time::sleep;
use topicroute::{
    OpenError, Overflow, Portable, Router, SavedCopy, SavedSession, SessionOptions,
    SubscriptionFilterBuf,
};

use super::give::pass_on;
use crate::link::jetstream::RETRY;
use crate::link::state::Link;
use crate::link::sync;
use crate::node::state::Node;
use crate::node::view::{HERE, Here};
use crate::types::stats::Loss;
use crate::wire::batch::{Crossing, Lane};
use crate::wire::dialogue::Handover;
use crate::wire::parcel::encode;
use crate::wire::records::{Arrival, Key, Stashed};
use crate::wire::session;

/// How long a session that has come waits for room in the memory budget.
const BUDGET_PATIENCE: Duration = Duration::from_secs(30);

/// While this lasts, the other nodes send this one what matches the session's filters.
pub(crate) struct Expected<'a, P> {
    link: &'a Link<P>,
    token: u64,
    filters: Vec<SubscriptionFilterBuf>,
}

impl<'a, P: Portable> Expected<'a, P> {
    pub(crate) fn begin(link: &'a Link<P>, token: u64, arrival: &Arrival) -> Self {
        link.node.save(|| Key::Arrival(token), &encode(arrival));
        let expected = Self::again(link, token, arrival);
        expected.open(Vec::new());
        expected
    }

    /// For one that has been [opened](Self::open) already.
    pub(crate) fn again(link: &'a Link<P>, token: u64, arrival: &Arrival) -> Self {
        Self {
            link,
            token,
            filters: arrival.filters.iter().filter_map(|it| session::filter(it)).collect(),
        }
    }

    pub(crate) fn open(&self, so_far: Vec<Stashed>) {
        self.link.node.stash.open(self.token, &self.filters, so_far);
        self.pin(true);
    }

    fn pin(&self, is_pinned: bool) {
        let pins = self.filters.iter().map(|filter| (filter.clone(), is_pinned));
        self.link.agenda.borrow_mut().pins.extend(pins);
        self.link.node.has_news.notify_one();
    }

    /// Says whether the session is now in the router.
    pub(crate) async fn restore(self, handover: &Handover) -> bool {
        let (node, began) = (&*self.link.node, Instant::now());
        sync::with_all(self.link).await;
        let Some(saved) = handover.session.unpack::<P>() else {
            node.count_loss(Loss::Malformed, 1);
            self.end();
            return false;
        };
        loop {
            let is_last_try = began.elapsed() > BUDGET_PATIENCE;
            let outcome = node.pause.between(|| {
                let attempt = || {
                    node.router.together(|| self.try_restore(saved.clone(), handover, is_last_try))
                };
                (!node.has_deferred()).then(attempt).flatten()
            });
            match outcome {
                Some(is_restored) => return is_restored,
                None => sleep(RETRY).await,
            }
        }
    }

    /// `None` if it is to be tried again.
    fn try_restore(
        &self,
        mut saved: SavedSession<P>,
        handover: &Handover,
        is_last_try: bool,
    ) -> Option<bool> {
        let (node, mut outcome) = (&*self.link.node, None);
        let later = later_copies(&saved, &node.stash.read(self.token), &handover.positions);
        saved.copies.extend(later);
        let options = node.settings.host.options().detach_on_drop(true);
        node.router
            .restore_sessions([(saved, options)], |saved, result| outcome = Some((saved, result)));
        let (saved, result) = outcome?;
        match (&result, node.router.session_key(&saved.client_id)) {
            (Err(OpenError::OverBudget { .. }), _) if !is_last_try => return None,
            (Ok(_), Some(key)) => {
                node.settings.host.put_state(&saved.client_id, key, &handover.state);
                node.stats.lock().sessions_received += 1;
            }
            _ => lose(node, &saved),
        }
        self.end();
        Some(result.is_ok())
    }

    /// The copies that were stashed for its groups go to whichever members there are now.
    pub(crate) fn end(&self) {
        let (node, token) = (&*self.link.node, self.token);
        node.router.together(|| {
            for (number, stashed) in (1..).zip(node.stash.close(token, &self.filters)) {
                if stashed.lane == Lane::Stream {
                    node.erase(|| Key::Stashed(token, number));
                }
                if let Some(Crossing { head, .. }) =
                    Crossing::parse(&stashed.body).filter(|it| it.head.is_only)
                {
                    let has_place = |id| node.view.read().choose(id, Here::Equal).is_some();
                    match head.groups.iter().all(has_place) {
                        true => {
                            node.send_item(HERE, None, &stashed.body, stashed.lane == Lane::Stream)
                        }
                        false => node.count_loss(Loss::NoMember, 1),
                    }
                }
            }
            node.erase(|| Key::Arrival(token));
            node.erase(|| Key::Handover(token));
        });
        self.pin(false);
    }
}

/// For a session that has come, and cannot be restored.
pub(crate) fn lose<P: Portable>(node: &Node<P>, saved: &SavedSession<P>) {
    let lost = saved.copies.iter().filter(|copy| !pass_on(node, copy)).count();
    node.count_loss(Loss::Handover, lost as u64);
}

/// What the session's plain subscriptions make of the stashed messages that its old node had not
/// given it. A router of its own works that out, by the same rules as any other.
fn later_copies<P: Portable>(
    saved: &SavedSession<P>,
    stashed: &[Stashed],
    positions: &[(String, [u64; 2])],
) -> Vec<SavedCopy<P>> {
    let positions = AHashMap::from_iter(positions.iter().map(|(name, stamps)| (name, stamps)));
    let is_later =
        |it: &&Stashed| positions.get(&it.origin).is_none_or(|at| it.stamp > at[it.lane as usize]);
    let messages = stashed.iter().filter(is_later).filter_map(|it| Crossing::parse(&it.body));
    let mut messages = messages.filter(|it| !it.head.is_only).peekable();
    if messages.peek().is_none() {
        return Vec::new();
    }
    let router = Router::builder().memory_budget(usize::MAX / 4).sample_one_in(0).build();
    let options = SessionOptions::new().max_inbox_messages(1 << 31).max_inbox_bytes(usize::MAX / 4);
    let Ok(session) = router.open(&saved.client_id, options.overflow(Overflow::DropOldest)) else {
        return Vec::new();
    };
    saved
        .subscriptions
        .iter()
        .for_each(|(filter, options)| _ = session.subscribe(filter, *options));
    for Crossing { topic, head, payload } in messages {
        P::decode(payload).map(|payload| router.publish(head.message(topic, payload)));
    }
    router.export_session(&saved.client_id).map(|it| it.copies).unwrap_or_default()
}
