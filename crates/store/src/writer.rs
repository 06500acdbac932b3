//! The store's two threads: one writes commits, and one keeps the size on disk near the live state.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use topicroute::{Journal, Portable, Router};

use crate::database::Database;
use crate::error::{Fault, StoreError};
use crate::folder::Folder;

/// How soon an idle thread sees that the store is closing.
const POLL: Duration = Duration::from_millis(50);

/// The size on disk is looked at once in this many of those.
const POLLS_FOR_A_LOOK: u32 = 20;

/// The tables are compacted once they have this much more than twice the live state.
const SLACK_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Status {
    pub(crate) is_closing: AtomicBool,
    pub(crate) failure: OnceLock<StoreError>,
}

/// The folder is declared last, so that it stays locked until the database has closed.
pub(crate) struct Disk {
    pub(crate) database: Database,
    pub(crate) folder: Folder,
}

impl Disk {
    /// Until the store closes or fails. The failure is known before any confirmation fails.
    pub(crate) fn write<P: Portable>(
        &self,
        mut journal: Journal<P>,
        mut last: u64,
        status: &Status,
    ) {
        while !status.is_closing.load(Relaxed) {
            let Some(commit) = journal.next_commit(POLL) else { continue };
            // The header stays one behind, since only the last write can be torn.
            let recorded = self.folder.record(last).map_err(Fault::from);
            last += 1;
            match recorded.and_then(|()| Ok(self.database.write(last, commit.changes())?)) {
                Ok(()) if status.failure.get().is_none() => commit.confirm(),
                outcome => return self.report(outcome, status),
            }
        }
        self.report(self.folder.record_durably(last).map_err(Fault::from), status);
    }

    /// Until the store closes or fails.
    pub(crate) fn tidy<P: Portable>(&self, router: &Router<P>, status: &Status) {
        let is_running = || !status.is_closing.load(Relaxed) && status.failure.get().is_none();
        // What the last compaction left beyond the estimate, such as the broker's records.
        let mut beyond = 0;
        while (0..POLLS_FOR_A_LOOK).map(|_| thread::sleep(POLL)).all(|()| is_running()) {
            let before = live_bytes(router);
            if self.database.table_bytes() > 2 * (before + beyond) + SLACK_BYTES {
                self.report(self.database.compact().map_err(Fault::from), status);
                beyond = self.database.table_bytes().saturating_sub(before.max(live_bytes(router)));
            }
        }
    }

    fn report(&self, outcome: Result<(), Fault>, status: &Status) {
        if let Err(fault) = outcome {
            status.failure.get_or_init(|| fault.within(&self.folder.path));
        }
    }
}

/// Roughly, and on the high side.
fn live_bytes<P: Portable>(router: &Router<P>) -> u64 {
    let stats = router.stats();
    let records = stats.sessions + stats.subscriptions + stats.retained;
    (stats.queued_bytes + stats.retained_bytes + 64 * records) as u64
}
