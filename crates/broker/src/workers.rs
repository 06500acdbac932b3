//! The router's workers, which say which connections have copies to send.

use std::task::{Context, Poll};
use std::thread::available_parallelism;

use parking_lot::Mutex;
use topicroute::{Router, Session, SessionEnded, Worker};

use crate::content::Content;

/// One for each core. A connection's number decides its worker, and is its token there.
pub(crate) struct Workers(Vec<Mutex<Worker<Content>>>);

impl Workers {
    pub(crate) fn new(router: &Router<Content>) -> Self {
        let count = available_parallelism().map_or(1, usize::from);
        Self((0..count).map(|_| router.worker().into()).collect())
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// The worker of the connection with this number.
    pub(crate) fn of(&self, number: usize) -> usize {
        number % self.0.len()
    }

    pub(crate) fn add(
        &self,
        session: &mut Session<Content>,
        number: usize,
    ) -> Result<(), SessionEnded> {
        self.0[self.of(number)].lock().add(session, number)
    }

    /// The number of a connection that needs a turn.
    pub(crate) fn poll_ready(&self, worker: usize, context: &mut Context<'_>) -> Poll<usize> {
        self.0[worker].lock().poll_ready(context)
    }

    /// The numbers of all that need one now.
    pub(crate) fn take_ready(&self, worker: usize) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || self.0[worker].lock().try_ready())
    }
}
