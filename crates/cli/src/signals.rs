//! The signals that ask a command to stop, or to read its files again.

use std::io;

#[cfg(unix)]
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Calls `handler` on a thread of its own for each SIGINT, SIGTERM and SIGHUP. A SIGHUP that the
/// process was started to ignore, as by `nohup`, stays ignored.
#[cfg(unix)]
pub fn on_stop(handler: impl FnMut() + Send + 'static) -> io::Result<()> {
    let hang_up = (is_ignored(SIGHUP) == Some(false)).then_some(SIGHUP);
    listen([SIGINT, SIGTERM].into_iter().chain(hang_up), handler)
}

/// Calls `handler` on a thread of its own for each Ctrl-C.
#[cfg(not(unix))]
pub fn on_stop(handler: impl FnMut() + Send + 'static) -> io::Result<()> {
    ctrlc::set_handler(handler).map_err(io::Error::other)
}

/// As [`on_stop`], but each SIGHUP calls `reload`, on another thread. Only Unix has that signal.
pub fn on_stop_or_reload(
    stop: impl FnMut() + Send + 'static,
    reload: impl FnMut() + Send + 'static,
) -> io::Result<()> {
    #[cfg(unix)]
    return listen([SIGINT, SIGTERM], stop).and_then(|()| listen([SIGHUP], reload));
    #[cfg(not(unix))]
    on_stop(stop).map(|()| drop(reload))
}

#[cfg(unix)]
fn listen(
    signals: impl IntoIterator<Item = i32>,
    mut handler: impl FnMut() + Send + 'static,
) -> io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new(signals)?;
    let listen = move || signals.forever().for_each(|_| handler());
    std::thread::Builder::new().name("signals".to_owned()).spawn(listen).map(drop)
}

/// `None` on a system without Linux's `/proc`, where the signal is then left as it was inherited.
#[cfg(unix)]
fn is_ignored(signal: i32) -> Option<bool> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    Some(u128::from_str_radix(mask.trim(), 16).ok()? >> (signal - 1) & 1 != 0)
}
