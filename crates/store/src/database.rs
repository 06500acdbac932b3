//! The journal's records in fjall.
//!
//! Each commit also puts a key with its number, and deletes the one before. So a database that lacks
//! a commit in the middle has two such keys, and one that lacks its end has too low a number.

use std::error::Error;
use std::path::Path;

use fjall::config::FilterPolicy;
use fjall::{Keyspace, KeyspaceCreateOptions, PersistMode, Slice};

use crate::error::Fault;
use crate::long_keys::{restored, stored_key, stored_value};

/// No key of the journal's starts with it.
const COMMITS: u8 = u8::MAX;

/// Up to five of these are in memory while the disk is behind.
const MEMTABLE_BYTES: u64 = 8 << 20;

pub(crate) struct Database {
    records: Keyspace,
    database: fjall::Database,
}

fn commit_key(number: u64) -> Vec<u8> {
    [&[COMMITS][..], &number.to_be_bytes()].concat()
}

impl Database {
    pub(crate) fn open(path: &Path) -> fjall::Result<Self> {
        let database =
            fjall::Database::builder(path).cache_size(1 << 20).worker_threads(2).open()?;
        // It is read only from end to end, which needs no filter.
        let options = KeyspaceCreateOptions::default()
            .max_memtable_size(MEMTABLE_BYTES)
            .filter_policy(FilterPolicy::disabled());
        Ok(Self { records: database.keyspace("records", || options)?, database })
    }

    /// The number of the last commit, if it has all of them up to `safe_commit` or beyond.
    pub(crate) fn last_commit(&self, safe_commit: u64) -> Result<u64, Fault> {
        let keys: fjall::Result<Vec<_>> =
            self.records.prefix([COMMITS]).map(|it| it.key()).collect();
        let numbers = keys?.into_iter().map(|key| key[1..].try_into().ok().map(u64::from_be_bytes));
        let last = match Vec::from_iter(numbers)[..] {
            [] => 0,
            [Some(last)] => last,
            _ => return Err(Fault::damaged("a commit is missing from the middle of its database")),
        };
        let detail = || format!("its database ends at commit {last}, but once had {safe_commit}");
        if last < safe_commit { Err(Fault::damaged(detail())) } else { Ok(last) }
    }

    pub(crate) fn read(
        &self,
    ) -> impl Iterator<Item = Result<(Slice, Slice), Box<dyn Error + Send + Sync>>> + use<> {
        restored(self.records.range(..[COMMITS]).map(fjall::Guard::into_inner))
    }

    /// Returns once the disk has it.
    pub(crate) fn write<'a>(
        &self,
        number: u64,
        changes: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) -> fjall::Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        for (key, value) in changes {
            match value {
                Some(value) => {
                    batch.insert(&self.records, stored_key(key), stored_value(key, value))
                }
                None => batch.remove(&self.records, stored_key(key)),
            }
        }
        batch.remove(&self.records, commit_key(number - 1));
        batch.insert(&self.records, commit_key(number), []);
        batch.commit()
    }

    /// All but the log.
    pub(crate) fn table_bytes(&self) -> u64 {
        self.records.disk_space()
    }

    /// Rewrites the tables without what has been deleted. fjall does so by itself only as more comes.
    pub(crate) fn compact(&self) -> fjall::Result<()> {
        // The old tables are deleted at the flush after, which needs something to flush.
        let flush = || {
            self.records.remove(commit_key(0))?;
            self.records.rotate_memtable_and_wait()
        };
        flush().and_then(|()| self.records.major_compact()).and_then(|()| flush())
    }
}
