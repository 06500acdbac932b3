//! Opening and closing.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;
use std::{fmt, fs, io, thread};

use topicroute::{Confirmation, Journal, Portable, Recovered, Router};

use crate::database::Database;
use crate::error::{Fault, StoreError, StoreErrorKind};
use crate::folder::{Folder, create_private};
use crate::generation;
use crate::writer::{Disk, Status};

/// How long closing waits for the last commit, and then for a compaction.
const PATIENCE: Duration = Duration::from_secs(60);

/// How long it waits for the threads of a store that has failed, which may never end.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(2);

type Work = Box<dyn FnOnce(&Disk, &Status) + Send>;

/// A router's journal on disk. Keep it for as long as the router: dropping it [closes](Self::close) it.
#[must_use = "dropping it closes the store"]
pub struct Store {
    folder: PathBuf,
    status: Arc<Status>,
    confirmation: Box<dyn Fn() -> Confirmation + Send + Sync>,
    /// Disconnects once the threads have ended. `None` once it has been closed.
    threads: Mutex<Option<mpsc::Receiver<()>>>,
}

impl Store {
    /// Opens or makes the store in `folder`, [rebuilds](Router::recover) a new router from it, and
    /// writes that router's changes from now on. It blocks, for a time in proportion to the state.
    ///
    /// A last write that a crash tore is left out, since it was never confirmed. Anything else that
    /// is wrong is an error, which leaves the files as they were.
    pub fn open<P: Portable>(
        folder: impl AsRef<Path>,
        router: &Router<P>,
    ) -> Result<(Self, Recovered), StoreError> {
        Self::open_with(folder, router, Ok::<_, Infallible>)
    }

    /// [`open`](Self::open) for a broker that may refuse its own records. `take_up` runs before any
    /// file has changed, and what it does to the router goes into the first commit.
    pub fn open_with<P: Portable, T, E: fmt::Display>(
        folder: impl AsRef<Path>,
        router: &Router<P>,
        take_up: impl FnOnce(Recovered) -> Result<T, E>,
    ) -> Result<(Self, T), StoreError> {
        let path = folder.as_ref();
        let refuse = |cause: E| Fault(StoreErrorKind::Refused, cause.to_string());
        Self::start(path, router, |recovered| take_up(recovered).map_err(refuse))
            .map_err(|fault| fault.within(path))
    }

    fn start<P: Portable, T>(
        path: &Path,
        router: &Router<P>,
        take_up: impl FnOnce(Recovered) -> Result<T, Fault>,
    ) -> Result<(Self, T), Fault> {
        let mut folder = Folder::lock(path)?;
        let (current, next) =
            (folder.database(folder.generation), folder.database(folder.generation + 1));
        if folder.generation > 0 && !current.is_dir() {
            return Err(Fault::damaged(format!("its database {current:?} is missing")));
        }
        let opened =
            recover(&folder, &next, router).and_then(|(database, last, journal, recovered)| {
                Ok((database, last, journal, take_up(recovered)?))
            });
        let (database, last_commit, journal, taken) =
            opened.inspect_err(|_| _ = fs::remove_dir_all(&next))?;
        generation::sync_names(&next)?;
        folder.advance(last_commit)?;

        let (disk, status) = (Arc::new(Disk { database, folder }), Arc::<Status>::default());
        let ((alive, threads), confirming) = (mpsc::channel(), router.clone());
        let store = Self {
            folder: path.to_owned(),
            status: Arc::clone(&status),
            confirmation: Box::new(move || confirming.confirmation()),
            threads: Some(threads).into(),
        };
        let spawn = |name: &str, work: Work| {
            let (disk, status, alive) = (Arc::clone(&disk), Arc::clone(&status), alive.clone());
            thread::Builder::new().name(name.to_owned()).spawn(move || {
                work(&disk, &status);
                drop((disk, alive));
            })
        };
        let router = router.clone();
        spawn("store", Box::new(move |disk, status| disk.write(journal, last_commit, status)))?;
        spawn("store-tidy", Box::new(move |disk, status| disk.tidy(&router, status)))?;
        Ok((store, taken))
    }

    /// Why the router's confirmations fail, if they do. Nothing more is written after that, so the
    /// remedy is to mend the disk and start again with a new router.
    pub fn failure(&self) -> Option<StoreError> {
        let has_failed =
            matches!((self.confirmation)().blocking_wait(Duration::ZERO), Some(Err(_)));
        if has_failed && !self.status.is_closing.load(Relaxed) {
            self.blame_silence();
        }
        self.status.failure.get().cloned()
    }

    /// Writes what has changed so far, and lets go of the folder. Nothing later is confirmed.
    pub fn close(&self) -> Result<(), StoreError> {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(threads) = threads.take() {
            let is_written = (self.confirmation)().blocking_wait(PATIENCE) == Some(Ok(()));
            if !is_written {
                self.blame_silence();
            }
            self.status.is_closing.store(true, Relaxed);
            _ = threads.recv_timeout(if is_written { PATIENCE } else { PATIENCE_AFTER_FAILURE });
        }
        self.status.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// For a journal that has failed, unless the writer has said why.
    fn blame_silence(&self) {
        let fault = Fault(StoreErrorKind::Disk, "its writer has stopped answering".into());
        self.status.failure.get_or_init(|| fault.within(&self.folder));
    }
}

/// Opens a copy of the folder's database at `next`, and reads it into `router`.
fn recover<P: Portable>(
    folder: &Folder,
    next: &Path,
    router: &Router<P>,
) -> Result<(Database, u64, Journal<P>, Recovered), Fault> {
    let open = |drops_last_batch: bool| {
        if next.try_exists()? {
            fs::remove_dir_all(next)?;
        }
        match folder.generation {
            0 => create_private(next)?,
            generation => generation::copy(&folder.database(generation), next)?,
        }
        if drops_last_batch {
            generation::drop_last_batch(next)?;
        }
        // fjall takes some of what it reads on trust.
        let panicked = |_| Err(io::Error::other("it is not what fjall wrote").into());
        catch_unwind(AssertUnwindSafe(|| Database::open(next))).unwrap_or_else(panicked)
    };
    let database = match open(false) {
        Err(fjall::Error::JournalRecovery(_)) => open(true),
        opened => opened,
    }?;
    let last_commit = database.last_commit(folder.safe_commit)?;
    let (journal, recovered) = database.read(|records| router.recover(records))?;
    Ok((database, last_commit, journal, recovered))
}

impl Drop for Store {
    fn drop(&mut self) {
        _ = self.close();
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Store").field("folder", &self.folder).finish_non_exhaustive()
    }
}
