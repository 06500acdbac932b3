//! With a store, a packet that promises something goes out only once the journal would keep the
//! promise, and in a cluster a SUBACK only once the other nodes would. It waits in the output, and so
//! does all that comes after it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Buf;
use topicroute::{Confirmation, Router, Unconfirmed};
use topicroute_wire::{Fault, Reason};

use crate::content::Content;
use crate::output::Output;

/// Beyond this many, the last one takes on what comes.
const MOST_GATES: usize = 4;

/// A gate that has been shut for this long is the broker's delay, and not the client's.
const SLOW: Duration = Duration::from_millis(50);

/// How often that is looked for at least. It is well short of a stall.
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(400);

/// Places are counted in bytes from the start of the connection's output.
#[derive(Default)]
pub(super) struct Gates {
    shut: VecDeque<Gate>,
    /// The first such packet in this turn, whose changes may have yet to reach the journal.
    newest: Option<u64>,
    /// The cluster's word on the latest SUBSCRIBE in this turn, which covers the earlier ones.
    pub(super) subscribed: Option<Confirmation>,
    pub(super) written: u64,
}

struct Gate {
    place: u64,
    confirmation: Confirmation,
    subscribed: Option<Confirmation>,
    since: Instant,
}

/// The log has the cause, which is not the client's business.
pub(super) fn store_failed(_: Unconfirmed) -> Fault {
    Fault::new(Reason::ImplementationSpecificError, "the broker's store has failed")
}

impl Gate {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        if let Some(subscribed) = &mut self.subscribed {
            let has_left = |_| Fault::new(Reason::ServerBusy, "this node has left its cluster");
            ready!(Pin::new(subscribed).poll(context)).map_err(has_left)?;
            self.subscribed = None;
        }
        Pin::new(&mut self.confirmation).poll(context).map_err(store_failed)
    }
}

impl Gates {
    /// For the packet that is appended next.
    pub(super) fn withhold_next(&mut self, output: &Output) {
        self.newest.get_or_insert(self.written + output.remaining() as u64);
    }

    /// To be called once the turn's changes are in the journal.
    pub(super) fn end_turn(&mut self, router: &Router<Content>, now: Instant) {
        let Some(place) = self.newest.take() else { return };
        let (confirmation, subscribed) = (router.confirmation(), self.subscribed.take());
        match self.shut.get_mut(MOST_GATES - 1) {
            Some(last) => {
                (last.confirmation, last.subscribed) =
                    (confirmation, subscribed.or(last.subscribed.take()));
            }
            None => self.shut.push_back(Gate { place, confirmation, subscribed, since: now }),
        }
    }

    /// How many bytes may be written, unless all may. `context` is woken when more may. If the
    /// journal has failed, what waited is taken out of `output`.
    pub(super) fn poll(
        &mut self,
        output: &mut Output,
        context: &mut Context<'_>,
    ) -> Result<Option<usize>, Fault> {
        while let Some(gate) = self.shut.front_mut() {
            let free = (gate.place - self.written) as usize;
            match gate.poll(context) {
                Poll::Pending => return Ok(Some(free)),
                Poll::Ready(Ok(())) => _ = self.shut.pop_front(),
                Poll::Ready(Err(cause)) => {
                    // With its CONNACK gone, it must be sent nothing else.
                    self.newest = Some(0).filter(|_| gate.place == 0);
                    self.shut.clear();
                    output.truncate(free);
                    return Err(cause);
                }
            }
        }
        Ok(None)
    }

    /// Whether a gate has held the output up since the last time that this said so.
    pub(super) fn take_delay(&mut self, now: Instant) -> bool {
        let slow = self.shut.front_mut().filter(|gate| gate.since + SLOW <= now);
        slow.map(|gate| gate.since = now).is_some()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.shut.front().map(|gate| gate.since + LOOK_EVERY)
    }
}
