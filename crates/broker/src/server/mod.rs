//! Starting and stopping.

mod delivery;
mod listener;
mod origin;
mod socket;
mod stream;
mod timers;
mod upgrade;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;
use topicroute::Recovered;
use topicroute_cli::exporter::{self, Announcement};
use topicroute_cli::text::counted;
use topicroute_cli::{note, signals};
use topicroute_store::Store;

use crate::access::Access;
use crate::admin::Admin;
use crate::args::Args;
use crate::broker::Broker;
use crate::log::Log;
use crate::{metrics, nats, recovery, status};

const METRICS_PORT: u16 = 9465;

pub(crate) fn run(args: Args) -> ExitCode {
    let (log, lines) = Log::new(&args, Instant::now());
    let (log, thread) = (Arc::new(log), std::thread::Builder::new().name("log".to_owned()));
    let writer = Arc::clone(&log);
    if let Err(error) = thread.spawn(move || writer.write_all(lines)) {
        note!("error: {error}");
        return ExitCode::from(2);
    }
    let outcome = serve(args, &log).inspect_err(|error| log.error(format_args!("{error:#}")));
    log.flush();
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::from(2) }
}

fn serve(args: Args, log: &Arc<Log>) -> Result<()> {
    args.check_exposure()?;
    let access = Access::read(&args.access)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let _entered = runtime.enter();
    let mut listeners = Vec::new();
    for (address, layers) in args.listeners() {
        let listener =
            listener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        listeners.push((listener, layers));
        if access.passwords.is_some() && !layers.has_tls && !address.ip().is_loopback() {
            log.warn(format_args!("passwords reach {address} in the clear, since it has no TLS"));
        }
    }
    let admin = Admin::serve(&args.admin)?;
    match exporter::serve(args.metrics_addr, METRICS_PORT)? {
        Announcement::Serving(place) => log.info(place),
        Announcement::Warning(cause) => log.warn(cause),
    }
    admin.iter().for_each(|(_, address)| log.info(format_args!("Admin API at http://{address}")));
    metrics::describe();
    // If the limit stays low, a refusal says so when it is reached.
    _ = rlimit::increase_nofile_limit(u64::MAX);

    let mut broker = Broker::new(args, access, Instant::now, Arc::clone(log));
    let recovered;
    (broker.store, recovered) = open_store(&broker)?.unzip();
    let broker = Arc::new(broker);
    runtime.block_on(nats::join(&broker, listeners[0].0.local_addr()?, recovered))?;

    let (signalled, stop) = (CancellationToken::new(), CancellationToken::new());
    let on_signal = signalled.clone();
    if broker.access.has_files() {
        let broker = Arc::clone(&broker);
        signals::on_stop_or_reload(move || on_signal.cancel(), move || broker.reload())?;
    } else {
        signals::on_stop(move || on_signal.cancel())?;
    }
    if broker.access.passwords.is_some() {
        start_hashers(&broker)?;
    }
    let storage = describe_storage(&broker);
    status::report(&broker, Instant::now());
    broker.tick(Instant::now());
    admin.iter().for_each(|(admin, _)| admin.attach(&broker));
    for (listener, layers) in &listeners {
        log.info(format_args!("Listening on {}://{}", layers.scheme(), listener.local_addr()?));
    }
    log.info(storage);
    let serving = tokio::spawn(listener::accept(listeners, Arc::clone(&broker), stop.clone()));
    timers::run(&broker, || signalled.is_cancelled() || serving.is_finished());
    broker.is_stopping.store(true, Relaxed);

    // If every session ends with the process, nothing need be queued for any from here on. Otherwise a
    // publish that the shutdown overtook would be kept and yet be sent again.
    if broker.store.is_none() && broker.cluster.get().is_none() {
        broker.router.shut_down();
    }
    stop.cancel();
    runtime.block_on(serving)?;
    if let Some(kept @ 1..) = broker.cluster.get().map(|cluster| runtime.block_on(cluster.leave()))
    {
        let fate = if broker.store.is_some() { "kept in the store" } else { "lost" };
        log.warn(format_args!("{fate}: {} that no other node took", counted(kept, "session")));
    }
    broker.router.shut_down();
    let closed = broker.store.as_ref().map_or(Ok(()), Store::close);
    // The system takes the memory back much sooner than each message could be freed.
    std::mem::forget(broker);
    Ok(closed?)
}

fn open_store(broker: &Broker) -> Result<Option<(Store, Recovered)>> {
    let Some(folder) = &broker.args.data_dir else { return Ok(None) };
    #[cfg(unix)]
    rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    let take_up = |recovered| {
        recovery::recover(broker, &recovered, (Instant::now(), SystemTime::now()))
            .map(|()| recovered)
    };
    Ok(Some(Store::open_with(folder, &broker.router, take_up)?))
}

fn describe_storage(broker: &Broker) -> String {
    let Some(folder) = &broker.args.data_dir else {
        let end =
            if broker.cluster.get().is_some() { "if it is killed" } else { "with the process" };
        let place = if broker.cluster.get().is_some() { "this node's memory" } else { "memory" };
        return format!("sessions are kept in {place}, and end {end}; --data-dir keeps them");
    };
    let stats = broker.router.stats();
    format!(
        "the store in {folder:?} has {}, {} and {}",
        counted(stats.sessions, "session"),
        counted(stats.queued, "queued message"),
        counted(stats.retained, "retained message")
    )
}

/// Two at least, so that one slow hash holds up no other login, and on a large machine few enough
/// to leave most cores to the connections.
fn start_hashers(broker: &Arc<Broker>) -> std::io::Result<()> {
    (0..(broker.workers.count() / 4).clamp(2, 8)).try_for_each(|_| {
        let broker = Arc::clone(broker);
        let thread = std::thread::Builder::new().name("passwords".to_owned());
        thread.spawn(move || broker.access.hashers.run()).map(drop)
    })
}
