//! From a connection to a member of the cluster.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};
use topicroute::Portable;

use super::recovered::LastRun;
use crate::clients::caretaker;
use crate::clients::state::Clients;
use crate::link::bucket::Bucket;
use crate::link::connection::{CONTROL_PINGS, Connection, DATA_PINGS, Errors, PATIENCE};
use crate::link::jetstream::{Failure, RETRY, code};
use crate::link::receive::{self, Receiver};
use crate::link::state::{Link, REGISTRY_TURNS};
use crate::link::streams::{Opened, Stream, Streams};
use crate::link::{announce, directory, inbox, send, upkeep};
use crate::node::outbox::Route;
use crate::node::state::Node;
use crate::node::view::HERE;
use crate::types::error::JoinError;
use crate::types::metrics::Reporter;
use crate::wire::batch::Lane;
use crate::wire::dialogue::Line;
use crate::wire::frame;
use crate::wire::records::Key;

/// How long JetStream has to elect its leaders, and make the streams.
const JOIN_PATIENCE: Duration = Duration::from_secs(30);

/// JetStream's own answers need this much.
const LEAST_PAYLOAD: usize = 4096;

/// More stamps than a node can use between two of its records.
const STAMP_MARGIN: u64 = 1 << 32;

pub(super) fn cannot_connect(cause: impl ToString) -> JoinError {
    JoinError::Connect(cause.to_string())
}

pub(super) async fn connect<P: Portable>(
    node: &Arc<Node<P>>,
    (servers, options): (Vec<ServerAddr>, ConnectOptions),
    dialogue: UnboundedSender<(String, Line)>,
) -> Result<Rc<Link<P>>, JoinError> {
    let (errors, prefix) = (Errors::new(&node.settings), &*node.settings.prefix);
    let open_both = async |options: ConnectOptions| {
        let name = |(role, pings)| (prefix, format!("{prefix} {} {role}", node.name), pings);
        let open = |role| Connection::open((&servers, options.clone()), name(role), &errors);
        tokio::try_join!(open(("control", CONTROL_PINGS)), open(("data", DATA_PINGS)))
    };
    let is_unanswered = |cause: &ConnectError| {
        matches!(cause.kind(), ConnectErrorKind::TimedOut | ConnectErrorKind::Io)
    };
    let (control, data) = match open_both(options.clone()).await {
        // A server with `handshake_first` says nothing until TLS has begun.
        Err(cause) if is_unanswered(&cause) => {
            let opened = open_both(options.tls_first()).await;
            opened.map_err(|other| {
                cannot_connect(if is_unanswered(&other) { cause } else { other })
            })?
        }
        opened => opened.map_err(cannot_connect)?,
    };
    let (epoch, peers, agenda, records, changed, origins, recalls) = Default::default();
    let (doubts_claims, last_registered, directories, has_left) = Default::default();
    let (node, streams) = (Arc::clone(node), Streams::new(&node.settings, &node.name));
    Ok(Rc::new(Link {
        node,
        control,
        data,
        streams,
        epoch,
        peers,
        agenda,
        records,
        changed,
        origins,
        recalls,
        dialogue,
        doubts_claims,
        last_registered,
        registry_turns: Semaphore::new(REGISTRY_TURNS),
        directories,
        has_left,
    }))
}

/// Starts the node's tasks in `tasks`, and ends once it is in the directory. None of them ends by itself
/// unless the node must stop.
pub(super) async fn enter<P: Portable>(
    clients: &Rc<Clients<P>>,
    last_run: LastRun,
    tasks: &mut JoinSet<()>,
) -> Result<(), JoinError> {
    let (link, began) = (&clients.link, Instant::now());
    let refused = async {
        // A refusal is only an error on the side, and the request is never answered.
        while link.data.errors.denial().is_none() && began.elapsed() < JOIN_PATIENCE {
            sleep(RETRY).await;
        }
        let prefix = &link.node.settings.prefix;
        match (link.data.errors.denial(), link.data.errors.last()) {
            (Some(cause), _) => JoinError::Setting(format!(
                "NATS says \"{cause}\": allow this user 8 subscriptions on {prefix}.>, and to publish to that, $JS.> and $KV.{prefix}_retained.>"
            )),
            (None, cause) => cannot_connect(
                cause
                    .unwrap_or("JetStream does not answer; are most of its servers up?".to_owned()),
            ),
        }
    };
    tokio::select! {
        entered = try_enter(clients, last_run, tasks) => entered,
        error = refused => Err(error),
    }
}

async fn try_enter<P: Portable>(
    clients: &Rc<Clients<P>>,
    last_run: LastRun,
    tasks: &mut JoinSet<()>,
) -> Result<(), JoinError> {
    let (link, node) = (&clients.link, &clients.link.node);
    check_server(link).await?;
    check_name(link).await?;
    let subscribe = |kind| link.data.client.subscribe(link.streams.subject(kind, &node.name));
    let (notes, core) = tokio::try_join!(subscribe('n'), subscribe('c')).map_err(cannot_connect)?;
    tasks.spawn_local(receive::notes(Rc::clone(link), notes));
    let own = loop {
        match make_streams(link).await {
            Err(failure) if failure.is_passing() => sleep(RETRY).await,
            made => {
                break made.map_err(|cause| {
                    JoinError::Setting(format!(
                        "JetStream cannot make the cluster's streams: {cause}"
                    ))
                })?;
            }
        }
    };

    let (read_all, has_read_all) = oneshot::channel();
    tasks.spawn_local(directory::run(Rc::clone(link), read_all));
    let last_stamp = has_read_all.await.map_err(cannot_connect)?.max(last_run.last_stamp());
    let epoch = frame::now().max(last_stamp + STAMP_MARGIN * u64::from(last_stamp > frame::now()));
    link.epoch.set(epoch);
    link.records.written.set(epoch);
    node.outbox.lock().stamp = epoch;
    node.outbox.lock().routes.insert(HERE, Route::new(&node.name));
    send::start(link, HERE, Lane::Stream);

    let cursor = last_run.cursor.clone();
    let repeats_until = if cursor.is_some() { 0 } else { own.last_sequence };
    link.doubts_claims.set(cursor.is_none() && node.router.stats().detached_sessions > 0);
    node.save(|| Key::Name, node.name.as_bytes());
    node.adopt_retained();
    last_run.take_up(clients);
    hook_into_router(node);
    tasks.spawn_local(announce::run(Rc::clone(link)));
    link.announce(|_| ()).await;

    let untold = Rc::default();
    let [core_receiver, stream_receiver] =
        Lane::BOTH.map(|lane| Receiver::new(link, &untold, lane));
    tasks.spawn_local(receive::core_lane(core_receiver, core));
    tasks.spawn_local(receive::tell_progress(Rc::clone(link), untold));
    tasks.spawn_local(inbox::run(
        Rc::clone(link),
        stream_receiver,
        cursor.unwrap_or_default(),
        repeats_until,
    ));
    tasks.spawn_local(send::decide_deferred(Rc::clone(link)));
    for is_control in [true, false] {
        let link = Rc::clone(link);
        spawn_local(async move {
            if is_control { &link.control } else { &link.data }.resubscribe_when_denied().await
        });
    }
    Ok(())
}

/// Routes what waited in the node's stream, and then reads the retained messages. The other way round,
/// subscribers would get a topic's last value before its earlier ones.
pub(super) async fn catch_up<P: Portable>(clients: &Rc<Clients<P>>) {
    let (link, node) = (&clients.link, &*clients.link.node);
    let mut reporter = Reporter::default();
    upkeep::review_link(link);
    reporter.report(node.stats());
    spawn_local(upkeep::run(Rc::clone(link), reporter));
    _ = node.when_caught_up().await;
    let (is_settled, mut settled) = watch::channel(false);
    spawn_local(Bucket::new(Rc::clone(link), is_settled).follow());
    while timeout(PATIENCE, settled.wait_for(|is| *is)).await.is_err() {
        if !node.is_link_up.load(Relaxed) {
            break;
        }
    }
    _ = node.when_subscribed().and(node.router.confirmation()).await;
    clients.has_joined.set(true);
    link.changed.raise();
    spawn_local(caretaker::run(Rc::clone(clients)));
}

async fn check_server<P: Portable>(link: &Link<P>) -> Result<(), JoinError> {
    let began = Instant::now();
    loop {
        let is_off = match link.control.ask::<Value>("INFO".to_owned(), &json!(null)).await {
            Ok(_) => break,
            Err(failure) if failure.is(&code::NOT_ENABLED) => true,
            Err(failure) => {
                let is_starting =
                    link.control.client.server_info().jetstream && began.elapsed() < 5 * PATIENCE;
                failure.1.contains("no responders") && !is_starting
            }
        };
        if is_off {
            let cause = "the NATS server has no JetStream for this account: start it with --jetstream, or enable it for the account";
            return Err(JoinError::Setting(cause.to_owned()));
        }
        sleep(RETRY).await;
    }
    upkeep::review_link(link);
    match link.node.max_payload.load(Relaxed) {
        limit @ ..LEAST_PAYLOAD => Err(JoinError::Setting(format!(
            "NATS takes messages of only {limit} bytes: raise max_payload to {LEAST_PAYLOAD} or more"
        ))),
        _ => Ok(()),
    }
}

async fn check_name<P: Portable>(link: &Link<P>) -> Result<(), JoinError> {
    let name = &link.node.name;
    match timeout(
        PATIENCE / 2,
        link.data.client.request(link.streams.subject('n', name), "".into()),
    )
    .await
    {
        Ok(Ok(_)) => Err(JoinError::Setting(format!(
            "a node called {name} is running already: give each a name of its own"
        ))),
        _ => Ok(()),
    }
}

/// Gives this node's own.
async fn make_streams<P: Portable>(link: &Link<P>) -> Result<Opened, Failure> {
    let (streams, nats) = (&link.streams, &link.control);
    let directory = streams.open(Stream::Directory, nats).await?;
    let (_, own) =
        tokio::try_join!(streams.open(Stream::Clients, nats), streams.open(Stream::Own, nats))?;
    let (granted, left) = streams.limit_own(&own, nats).await?;
    if let Some(left) = left {
        let held =
            granted.map_or("what the server has room for".to_owned(), |it| format!("{it} bytes"));
        nats.errors.tell(format_args!(
            "JetStream has little room, so this node's stream holds only {held}"
        ));
        if directory.last_sequence == 0 {
            streams.limit_bucket(left, nats).await?;
        }
    } else if own.is_new && own.replicas() < directory.replicas() {
        nats.errors.tell(format_args!(
            "too few servers are up, so this node's stream has {} replicas",
            own.replicas()
        ));
    }
    Ok(own)
}

fn hook_into_router<P: Portable>(node: &Arc<Node<P>>) {
    let (passing, attending) = (Arc::downgrade(node), Arc::downgrade(node));
    node.router
        .on_no_member(move |copy| passing.upgrade().is_some_and(|it| it.pass_on_unserved(&copy)));
    node.router.on_attendance(move |group| {
        attending
            .upgrade()
            .inspect(|node| _ = node.with_news(|news| news.groups.insert(group.to_owned())));
    });
}
