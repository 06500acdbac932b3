//! The node's thread, and what its handles tell it.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, LocalSet, spawn_local};
use tokio::time::timeout;
use topicroute::Portable;

use super::join::{self, cannot_connect};
use super::recovered::LastRun;
use crate::clients::claims::{self, Application};
use crate::clients::state::Clients;
use crate::clients::{caretaker, give, leave, restore, tenure};
use crate::link::connection::PATIENCE;
use crate::link::state::Link;
use crate::node::state::Node;
use crate::types::error::JoinError;
use crate::wire::dialogue::{Line, Reply};
use crate::wire::records::Key;

/// There is one at most for each connection and each session that has ended.
pub(super) enum Command {
    Claim(Box<Application>),
    /// The claim with this token has been dropped, and its will is due after this long.
    Close(u64, Option<Duration>),
    Forget(String),
    /// It is told how many sessions are still here.
    Leave(oneshot::Sender<usize>),
    /// The last handle has been dropped.
    Stop,
}

/// Ends once the node has joined.
pub(super) async fn start<P: Portable>(
    node: &Arc<Node<P>>,
    nats: (Vec<ServerAddr>, ConnectOptions),
    last_run: LastRun,
) -> Result<UnboundedSender<Command>, JoinError> {
    let ((commands, received), (joined, outcome)) = (unbounded_channel(), oneshot::channel());
    let ending = Ending(Arc::clone(node));
    let thread = move || {
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(cause) => return drop(joined.send(Err(cannot_connect(cause)))),
        };
        LocalSet::new().block_on(&runtime, run(&ending.0, (nats, last_run), joined, received));
        drop(ending);
    };
    std::thread::Builder::new()
        .name("topicroute-link".to_owned())
        .spawn(thread)
        .map_err(cannot_connect)?;
    outcome.await.map_err(|_| cannot_connect("the node's thread has ended"))?.map(|()| commands)
}

/// Leaves nobody waiting when the thread ends, even by a panic in the embedder's code.
struct Ending<P>(Arc<Node<P>>);

impl<P> Drop for Ending<P> {
    fn drop(&mut self) {
        let (node, mut outbox) = (&*self.0, self.0.outbox.lock());
        outbox.is_closed = true;
        let unsent = (std::mem::take(&mut outbox.routes), std::mem::take(&mut outbox.undecided));
        outbox.undecided_bytes = 0;
        outbox.relief.notify(usize::MAX);
        drop((outbox, unsent));
        let news = node.news.lock().take();
        drop(news);
        node.is_link_up.store(false, Relaxed);
        node.retained.close_bucket();
    }
}

/// Likewise for the claims.
struct Recalling<P>(Rc<Link<P>>);

impl<P> Drop for Recalling<P> {
    fn drop(&mut self) {
        self.0.cut_off_all();
    }
}

async fn run<P: Portable>(
    node: &Arc<Node<P>>,
    (nats, last_run): ((Vec<ServerAddr>, ConnectOptions), LastRun),
    mut joined: oneshot::Sender<Result<(), JoinError>>,
    commands: UnboundedReceiver<Command>,
) {
    let ((dialogue, lines), mut tasks) = (unbounded_channel(), JoinSet::new());
    let join = async {
        let clients = Clients::new(join::connect(node, nats, dialogue).await?);
        tasks.spawn_local(converse(Rc::clone(&clients), lines));
        join::enter(&clients, last_run, &mut tasks).await?;
        join::catch_up(&clients).await;
        Ok(clients)
    };
    let clients = tokio::select! {
        clients = join => clients,
        () = joined.closed() => return,
    };
    let clients = match clients {
        Ok(clients) => clients,
        Err(error) => return drop(joined.send(Err(error))),
    };
    let _recalling = Recalling(Rc::clone(&clients.link));
    _ = joined.send(Ok(()));
    tokio::select! {
        () = obey(&clients, commands) => {}
        _ = tasks.join_next() => {}
    }
}

async fn obey<P: Portable>(clients: &Rc<Clients<P>>, mut commands: UnboundedReceiver<Command>) {
    let node = &clients.link.node;
    let mut leaving = JoinSet::new();
    loop {
        let command = tokio::select! {
            Some(command) = commands.recv() => command,
            Some(_) = leaving.join_next() => return,
            else => Command::Stop,
        };
        match command {
            Command::Claim(application) => {
                drop(spawn_local(claims::claim(Rc::clone(clients), *application)))
            }
            Command::Close(token, delay) => tenure::close(clients, token, delay),
            Command::Forget(client_id) => {
                drop(spawn_local(caretaker::forget(Rc::clone(clients), client_id)))
            }
            Command::Leave(done) => {
                let (clients, patience) =
                    (Rc::clone(clients), node.settings.failure_timeout + 2 * PATIENCE);
                leaving
                    .spawn_local(async move { done.send(leave::leave(&clients, patience).await) });
            }
            // With no journal it cannot come back, so the others need keep nothing for it.
            Command::Stop if !node.has_journal => {
                return drop(timeout(PATIENCE, leave::withdraw(&clients.link)).await);
            }
            Command::Stop => return,
        }
    }
}

/// Gives what other nodes say of clients to the tasks that deal with it.
async fn converse<P: Portable>(
    clients: Rc<Clients<P>>,
    mut lines: UnboundedReceiver<(String, Line)>,
) {
    while let Some((from, line)) = lines.recv().await {
        match line {
            Line::Request(request) => {
                drop(spawn_local(give::answer(Rc::clone(&clients), from, request)))
            }
            Line::Offer(client_id) => {
                drop(spawn_local(claims::adopt(Rc::clone(&clients), from, client_id)))
            }
            Line::Reply(token, reply) => match (clients.listeners.borrow().get(&token), reply) {
                (Some(listener), reply) => _ = listener.send((from, reply)),
                // Its client has been given a new session meanwhile.
                (None, Reply::Session(handover)) => clients.link.node.router.together(|| {
                    handover
                        .session
                        .unpack()
                        .inspect(|saved| restore::lose(&clients.link.node, saved));
                    clients.link.node.erase(|| Key::Handover(token));
                }),
                (None, _) => {}
            },
        }
    }
}
