//! The signals that ask a command to stop.

use std::io;

/// Calls `handler` on a thread of its own for each SIGINT, SIGTERM and SIGHUP. A SIGHUP that the
/// process was started to ignore, as by `nohup`, stays ignored.
#[cfg(unix)]
pub fn on_stop(mut handler: impl FnMut() + Send + 'static) -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

    let hang_up = (is_ignored(SIGHUP) == Some(false)).then_some(SIGHUP);
    let mut signals =
        signal_hook::iterator::Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    let listen = move || signals.forever().for_each(|_| handler());
    std::thread::Builder::new().name("signals".to_owned()).spawn(listen).map(drop)
}

/// Calls `handler` on a thread of its own for each Ctrl-C.
#[cfg(not(unix))]
pub fn on_stop(handler: impl FnMut() + Send + 'static) -> io::Result<()> {
    ctrlc::set_handler(handler).map_err(io::Error::other)
}

/// `None` on a system without Linux's `/proc`, where the signal is then left as it was inherited.
#[cfg(unix)]
fn is_ignored(signal: i32) -> Option<bool> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    Some(u128::from_str_radix(mask.trim(), 16).ok()? >> (signal - 1) & 1 != 0)
}
