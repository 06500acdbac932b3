use std::io;
use std::path::PathBuf;

use topicroute::RecoveryError;

/// Why a store could not be opened, or has stopped. One that was refused is as it was before.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the store in {folder:?} {}: {detail}", kind.summary())]
pub struct StoreError {
    folder: PathBuf,
    kind: StoreErrorKind,
    detail: String,
}

/// The cause of a [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// Another process has the folder, or the router is not a new one.
    InUse,
    /// A later release wrote it.
    NewerFormat,
    /// Something other than its last write is wrong or missing.
    Damaged,
    /// The router's budget or limits have no room for all that it holds.
    DoesNotFit,
    /// The broker [refused](crate::Store::open_with) its own records.
    Refused,
    /// The system refused a read, a write or a sync, as when the disk is full, or did not answer.
    Disk,
}

impl StoreError {
    /// What kind of cause it has.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl StoreErrorKind {
    fn summary(self) -> &'static str {
        match self {
            Self::InUse | Self::Refused => "cannot be opened",
            Self::NewerFormat => "is from a later release",
            Self::Damaged => "is damaged",
            Self::DoesNotFit => "is too large",
            Self::Disk => "has failed",
        }
    }
}

/// An error that has yet to be told its folder.
pub(crate) struct Fault(pub(crate) StoreErrorKind, pub(crate) String);

impl Fault {
    pub(crate) fn damaged(detail: impl Into<String>) -> Self {
        Self(StoreErrorKind::Damaged, detail.into())
    }

    pub(crate) fn within(self, folder: impl Into<PathBuf>) -> StoreError {
        StoreError { folder: folder.into(), kind: self.0, detail: self.1 }
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self(StoreErrorKind::Disk, cause.to_string())
    }
}

impl From<fjall::Error> for Fault {
    fn from(cause: fjall::Error) -> Self {
        use fjall::Error::{Io, Poisoned, Storage};
        match cause {
            Io(cause) | Storage(fjall::LsmError::Io(cause))
                if cause.raw_os_error().is_some()
                    && !matches!(
                        cause.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists
                    ) =>
            {
                cause.into()
            }
            Poisoned => {
                let detail = "a write in the background failed: is the disk full?";
                Self(StoreErrorKind::Disk, detail.into())
            }
            cause => Self::damaged(format!("its database cannot be read ({cause:?})")),
        }
    }
}

impl From<RecoveryError> for Fault {
    fn from(cause: RecoveryError) -> Self {
        let kind = match cause {
            RecoveryError::Read(cause) => {
                return cause
                    .downcast::<fjall::Error>()
                    .map_or_else(|other| Self::damaged(other.to_string()), |it| (*it).into());
            }
            RecoveryError::InUse => StoreErrorKind::InUse,
            RecoveryError::NewerFormat { .. } => StoreErrorKind::NewerFormat,
            RecoveryError::DoesNotFit { .. } => StoreErrorKind::DoesNotFit,
            _ => StoreErrorKind::Damaged,
        };
        Self(kind, cause.to_string())
    }
}
