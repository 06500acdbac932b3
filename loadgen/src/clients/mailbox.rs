//! The messages that wait for one client to send them.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::track::Outgoing;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Status {
    /// Not connected, as the scenario has it. It is due to publish nothing.
    #[default]
    Offline,
    Online,
    /// Not connected, since the broker closed on it.
    Broken,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Outgoing>,
    status: Status,
    is_closed: bool,
}

#[derive(Default)]
pub(super) struct Mailbox {
    state: Mutex<State>,
    news: Notify,
}

impl Mailbox {
    pub(super) fn status(&self) -> Status {
        self.state.lock().status
    }

    pub(super) fn set_status(&self, status: Status) {
        self.state.lock().status = status;
    }

    /// Refuses a message if the client is not online, or has `limit` already. It then says how it is.
    pub(super) fn offer(&self, message: Outgoing, limit: usize) -> Result<(), Status> {
        let mut state = self.state.lock();
        if state.status != Status::Online || state.queue.len() >= limit {
            return Err(state.status);
        }
        state.queue.push_back(message);
        drop(state);
        self.news.notify_one();
        Ok(())
    }

    /// For the client itself, which is awake.
    pub(super) fn add_response(&self, response: Outgoing, limit: usize) -> bool {
        let queue = &mut self.state.lock().queue;
        let has_room = queue.len() < limit;
        queue.extend(has_room.then_some(response));
        has_room
    }

    pub(super) fn take(&self) -> Option<Outgoing> {
        self.state.lock().queue.pop_front()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().queue.is_empty()
    }

    /// Takes out all but the responses.
    pub(super) fn take_planned(&self) -> VecDeque<Outgoing> {
        let (queue, planned);
        let mut state = self.state.lock();
        (queue, planned) = state.queue.drain(..).partition(|message| message.responds_to.is_some());
        state.queue = queue;
        planned
    }

    /// Tells the client that the run is over.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.news.notify_one();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Waits for a message or the close, or returns at once if one has come since the last call.
    pub(super) async fn news(&self) {
        self.news.notified().await;
    }

    pub(super) async fn closed(&self) {
        while !self.is_closed() {
            self.news().await;
        }
    }
}
