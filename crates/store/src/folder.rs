//! The store's folder, and the one line in it that says where the database is and how far it had come.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use crate::error::{Fault, StoreErrorKind};

const HEADER: &str = "store";
const MAGIC: &str = "topicroute-store";
const VERSION: u64 = 1;

pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// Locked. Its line has one length, and lies within one sector, so it is rewritten in place.
    header: File,
    /// The database's number, or 0 before there is one.
    pub(crate) generation: u64,
    /// When it was opened, the database could not lack a commit up to this one.
    pub(crate) safe_commit: u64,
}

impl Folder {
    /// Makes it if need be.
    pub(crate) fn lock(path: &Path) -> Result<Self, Fault> {
        create_private(path).map_err(|cause| {
            Fault(StoreErrorKind::Disk, format!("it cannot be made a folder: {cause}"))
        })?;
        let has_database = !generations(path)?.is_empty();
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let header = options.read(true).write(true).create(!has_database).open(path.join(HEADER));
        let header = header.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Fault::damaged(format!("its file {HEADER:?} is missing")),
            _ => cause.into(),
        })?;
        header.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => {
                Fault(StoreErrorKind::InUse, "another process has it".into())
            }
            TryLockError::Error(cause) => cause.into(),
        })?;
        let mut line = Vec::new();
        (&header).take(512).read_to_end(&mut line)?;
        let is_new = line.is_empty() && !has_database;
        let (generation, safe_commit) = if is_new { (0, 0) } else { parse(&line)? };
        let folder = Self { path: path.to_owned(), header, generation, safe_commit };
        if is_new {
            folder.record_durably(0)?;
            path.canonicalize()?.ancestors().take(2).try_for_each(sync_folder)?;
        }
        Ok(folder)
    }

    pub(crate) fn database(&self, generation: u64) -> PathBuf {
        self.path.join(format!("db-{generation}"))
    }

    /// Says that the database has every commit up to this one. A crash may lose that, which is safe.
    pub(crate) fn record(&self, safe_commit: u64) -> io::Result<()> {
        let line = format!("{MAGIC} {VERSION} {:020} {safe_commit:020}\n", self.generation);
        (&self.header).rewind()?;
        (&self.header).write_all(line.as_bytes())
    }

    pub(crate) fn record_durably(&self, safe_commit: u64) -> io::Result<()> {
        self.record(safe_commit).and_then(|()| self.header.sync_all())
    }

    /// Makes the next database the store's, whose commits are all on the disk, and deletes the others.
    pub(crate) fn advance(&mut self, last_commit: u64) -> io::Result<()> {
        sync_folder(&self.path)?;
        self.generation += 1;
        self.record_durably(last_commit)?;
        let others = generations(&self.path)?.into_iter().filter(|&it| it != self.generation);
        others.map(|it| self.database(it)).try_for_each(fs::remove_dir_all)?;
        sync_folder(&self.path)
    }
}

fn parse(line: &[u8]) -> Result<(u64, u64), Fault> {
    let line = String::from_utf8_lossy(line);
    let words = line.strip_prefix(MAGIC).unwrap_or_default().split_ascii_whitespace();
    match Vec::from_iter(words.map(str::parse::<i64>).map(|it| it.ok()?.try_into().ok()))[..] {
        [Some(VERSION), Some(generation), Some(safe_commit)] if line.ends_with('\n') => {
            Ok((generation, safe_commit))
        }
        [Some(found), ..] if found > VERSION => {
            let detail = format!("it has format {found}, and this release reads up to {VERSION}");
            Err(Fault(StoreErrorKind::NewerFormat, detail))
        }
        _ => Err(Fault::damaged(format!("its file {HEADER:?} is not a store's header"))),
    }
}

fn generations(path: &Path) -> io::Result<Vec<u64>> {
    let number =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("db-")?.parse().ok();
    fs::read_dir(path)?.filter_map(|entry| entry.map(number).transpose()).collect()
}

/// A folder that only its owner can enter, unless it exists.
pub(crate) fn create_private(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Makes its list of names durable, which Windows does by itself.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}
