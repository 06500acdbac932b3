//! Ctrl-C.

use std::io;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on, Ctrl-C ends the publishing, and only a second one ends the process.
pub(crate) fn catch_interrupts() -> io::Result<()> {
    static CAUGHT: Once = Once::new();
    let mut outcome = Ok(());
    CAUGHT.call_once(|| {
        outcome = topicroute_cli::signals::on_stop(|| {
            if INTERRUPTED.swap(true, Relaxed) {
                std::process::exit(130);
            }
        });
    });
    outcome
}

pub(crate) fn is_interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}
