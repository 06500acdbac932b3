//! Copying a database before it is opened.
//!
//! fjall cuts its log short at the first entry that it cannot read, and deletes files that it does
//! not expect. So it is given a copy, and the original goes only once the copy has proved whole.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::folder::{create_private, sync_folder};

/// Tables never change, and are nearly all of a large database, so they are linked.
pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    create_private(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy(&source, &target)?;
        } else if !(from.ends_with("tables") && fs::hard_link(&source, &target).is_ok()) {
            let mut file = File::open(&source)?;
            let length = if log_number(&source).is_some() { written(&mut file)? } else { u64::MAX };
            let mut copy = File::create_new(target)?;
            io::copy(&mut file.take(length), &mut copy)?;
            copy.sync_all()?;
        }
    }
    Ok(())
}

/// Makes every name in a database durable. fjall does not, for a keyspace that it has just made.
pub(crate) fn sync_names(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_names(&entry.path())?;
        }
    }
    sync_folder(folder)
}

/// Cuts the last byte off a copy's newest log, so that fjall sees its last batch as unfinished. It
/// refuses one that has its end but lacks a sector before that, as a power cut can leave.
pub(crate) fn drop_last_batch(database: &Path) -> io::Result<()> {
    let paths: io::Result<Vec<PathBuf>> =
        fs::read_dir(database)?.map(|it| Ok(it?.path())).collect();
    let logs = paths?.into_iter().filter_map(|path| Some((log_number(&path)?, path)));
    let Some((_, newest)) = logs.max() else { return Ok(()) };
    let file = File::options().write(true).open(newest)?;
    file.set_len(file.metadata()?.len().saturating_sub(1))
}

fn log_number(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_suffix(".jnl")?.parse().ok()
}

/// A log starts as 64 MiB of zeros, and no batch ends in one. Leaves the file at its start.
fn written(log: &mut File) -> io::Result<u64> {
    const BLOCK: usize = 1 << 16;
    let (mut end, mut block) = (log.metadata()?.len(), vec![0; BLOCK]);
    while end > 0 {
        let block = &mut block[..end.min(BLOCK as u64) as usize];
        end = log.seek(SeekFrom::Start(end - block.len() as u64))?;
        log.read_exact(block)?;
        if *block != [0; BLOCK][..block.len()] {
            end += block.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1);
            break;
        }
    }
    log.rewind().map(|()| end)
}
