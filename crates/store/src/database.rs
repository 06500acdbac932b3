//! The journal's records in fjall.
//!
//! Each commit also puts a key with its number, and deletes the one before. So a database that lacks
//! a commit in the middle has two such keys, and one that lacks its end has too low a number.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;

use fjall::compaction::Leveled;
use fjall::config::{BlockSizePolicy, FilterPolicy, RestartIntervalPolicy};
use fjall::{Guard, Keyspace, KeyspaceCreateOptions, PersistMode};

use crate::error::Fault;
use crate::long_keys::{Read, restored, stored_key, stored_value};

/// No key of the journal's starts with it.
const COMMITS: u8 = u8::MAX;

/// Up to five of these are in memory while the disk is behind.
const MEMTABLE_BYTES: u64 = 8 << 20;

/// What the reading thread hands over at once.
const PAGE_BYTES: usize = 128 << 10;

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
        // It is read only once, from end to end. So it needs no aid to lookups, and is compacted lazily.
        let lazily = Leveled::default()
            .with_l0_threshold(16)
            .with_table_target_size(8 << 20)
            .with_level_ratio_policy(vec![4.0]);
        let options = KeyspaceCreateOptions::default()
            .compaction_strategy(Arc::new(lazily))
            .data_block_size_policy(BlockSizePolicy::all(32 << 10))
            .data_block_restart_interval_policy(RestartIntervalPolicy::all(128))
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

    /// Gives `take` the journal's records in order, while another thread reads ahead.
    pub(crate) fn read<T>(&self, take: impl FnOnce(&mut dyn Iterator<Item = Read>) -> T) -> T {
        let (sender, pages) = mpsc::sync_channel::<Vec<Read>>(2);
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut records = restored(self.records.range(..[COMMITS]).map(Guard::into_inner));
                let mut next_page = || {
                    let (mut page, mut bytes) = (Vec::new(), 0);
                    while bytes < PAGE_BYTES
                        && let Some(record) = records.next()
                    {
                        bytes += record
                            .as_ref()
                            .map_or(PAGE_BYTES, |(key, value)| key.len() + value.len());
                        page.push(record);
                    }
                    Some(page).filter(|page| !page.is_empty())
                };
                while next_page().is_some_and(|page| sender.send(page).is_ok()) {}
            });
            take(&mut pages.into_iter().flatten())
        })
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
