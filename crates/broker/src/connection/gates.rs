//! With a store, a packet that promises something goes out only once the journal would keep the
//! promise. It waits in the output, and so does all that comes after it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Buf;
use topicroute::{Confirmation, Router, Unconfirmed};

use crate::content::Content;
use crate::output::Output;

/// Beyond this many, the last one takes on what comes.
const MOST_GATES: usize = 4;

/// A gate that has been shut for this long is the disk's delay, and not the client's.
const SLOW: Duration = Duration::from_millis(50);

/// How often that is looked for at least. It is well short of a stall.
const LOOK_EVERY: Duration = Duration::from_millis(400);

/// Places are counted in bytes from the start of the connection's output.
#[derive(Default)]
pub(super) struct Gates {
    shut: VecDeque<Gate>,
    /// The first such packet in this turn, whose changes may have yet to reach the journal.
    newest: Option<u64>,
    pub(super) written: u64,
}

struct Gate {
    place: u64,
    confirmation: Confirmation,
    since: Instant,
}

impl Gates {
    /// For the packet that is appended next.
    pub(super) fn withhold_next(&mut self, output: &Output) {
        self.newest.get_or_insert(self.written + output.remaining() as u64);
    }

    /// To be called once the turn's changes are in the journal.
    pub(super) fn end_turn(&mut self, router: &Router<Content>, now: Instant) {
        let Some(place) = self.newest.take() else { return };
        let confirmation = router.confirmation();
        match self.shut.get_mut(MOST_GATES - 1) {
            Some(last) => last.confirmation = confirmation,
            None => self.shut.push_back(Gate { place, confirmation, since: now }),
        }
    }

    /// How many bytes may be written, unless all may. `context` is woken when more may. If the
    /// journal has failed, what waited is taken out of `output`.
    pub(super) fn poll(
        &mut self,
        output: &mut Output,
        context: &mut Context<'_>,
    ) -> Result<Option<usize>, Unconfirmed> {
        while let Some(Gate { place, confirmation, .. }) = self.shut.front_mut() {
            let free = (*place - self.written) as usize;
            match Pin::new(confirmation).poll(context) {
                Poll::Pending => return Ok(Some(free)),
                Poll::Ready(Ok(())) => _ = self.shut.pop_front(),
                Poll::Ready(Err(cause)) => {
                    // With its CONNACK gone, it must be sent nothing else.
                    self.newest = Some(0).filter(|_| *place == 0);
                    self.shut.clear();
                    output.truncate(free);
                    return Err(cause);
                }
            }
        }
        Ok(None)
    }

    /// Whether the disk has held the output up since the last time that this said so.
    pub(super) fn take_delay(&mut self, now: Instant) -> bool {
        let slow = self.shut.front_mut().filter(|gate| gate.since + SLOW <= now);
        slow.map(|gate| gate.since = now).is_some()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.shut.front().map(|gate| gate.since + LOOK_EVERY)
    }
}
