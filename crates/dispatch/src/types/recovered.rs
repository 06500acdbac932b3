//! What comes of reading a journal back.

use std::error::Error;
use std::time::SystemTime;

/// What [`Router::recover`](crate::Router::recover) found for the broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovered {
    /// The key and value of each of its [own records](crate::Router::put_record).
    pub records: Vec<(Vec<u8>, Vec<u8>)>,
    /// When the sessions that were attached lost their connections, at most a second late.
    pub stopped_at: SystemTime,
}

/// Why a router could not be rebuilt from a journal.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecoveryError {
    /// The router has sessions, retained messages or a journal already.
    #[error("the router is in use already, and only a new one can be recovered")]
    InUse,
    /// The error that came in place of a record.
    #[error("the records could not be read: {0}")]
    Read(Box<dyn Error + Send + Sync>),
    /// A later release wrote the journal.
    #[error("the journal has format {found}, which is newer than this release's {known}")]
    #[non_exhaustive]
    NewerFormat {
        /// The journal's version.
        found: u64,
        /// The newest that this release reads.
        known: u64,
    },
    /// A record is malformed, missing or out of order.
    #[error("the journal is damaged at the key {}: {cause}", .key[..key.len().min(64)].escape_ascii())]
    #[non_exhaustive]
    Damaged {
        /// The key of the record at which that was found.
        key: Vec<u8>,
        /// What is wrong.
        cause: &'static str,
    },
    /// The router could not keep it all.
    #[error("what the journal holds does not fit {limit}: raise that")]
    #[non_exhaustive]
    DoesNotFit {
        /// The setting that is too low, and its value.
        limit: String,
    },
}
