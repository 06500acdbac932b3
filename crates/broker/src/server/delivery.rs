//! Giving a turn to each socket whose session has copies, without waking its own task.

use std::future::poll_fn;
use std::sync::Arc;

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use tokio::task::yield_now;

use super::socket::SharedSocket;
use crate::broker::Broker;

/// The sockets that a worker's task serves before it lets the others read.
const TURN: usize = 8;

/// One worker's sockets, by their connections' numbers.
#[derive(Default)]
pub(super) struct Sockets(Mutex<AHashMap<usize, Arc<SharedSocket>>>);

impl Sockets {
    pub(super) fn insert(&self, number: usize, socket: Arc<SharedSocket>) {
        self.0.lock().insert(number, socket);
    }

    pub(super) fn remove(&self, number: usize) {
        let mut sockets = self.0.lock();
        sockets.remove(&number);
        if sockets.len() * 8 < sockets.capacity() {
            sockets.shrink_to_fit();
        }
    }

    /// Runs until the runtime stops.
    pub(super) async fn deliver(self: Arc<Self>, broker: Arc<Broker>, worker: usize) {
        // Tokio's own limit on a task's turn would make a socket look full.
        unconstrained(async {
            loop {
                for _ in 0..TURN {
                    let number =
                        poll_fn(|context| broker.workers.poll_ready(worker, context)).await;
                    let socket = self.0.lock().get(&number).cloned();
                    socket.inspect(|socket| socket.take_turn());
                }
                yield_now().await;
            }
        })
        .await
    }
}
