//! Sharing out the process's limit on open files, so that a full broker can still refuse a client
//! properly, answer a scrape and write its store.

use crate::args::Args;

/// The most sockets beyond the limit on connections or the memory budget, for clients that are
/// connecting or being refused.
pub(crate) const MOST_SPARE_SOCKETS: usize = 4096;

/// The most that the store's database keeps open.
const STORE_FILES: usize = 1024;

pub(crate) struct SocketLimits {
    /// Those whose CONNECT is accepted.
    pub(crate) connections: usize,
    /// Those and the spare ones.
    pub(crate) sockets: usize,
}

impl SocketLimits {
    /// The limit is read each time, since it can be changed from outside.
    pub(crate) fn now(args: &Args) -> Self {
        #[cfg(unix)]
        let files = rlimit::Resource::NOFILE.get_soft().ok().and_then(|it| it.try_into().ok());
        #[cfg(not(unix))]
        let files = None;
        Self::within(files.unwrap_or(usize::MAX), args)
    }

    fn within(files: usize, args: &Args) -> Self {
        let for_store = args.data_dir.as_ref().map_or(0, |_| (files / 8).min(STORE_FILES));
        let sockets = files.saturating_sub((files / 8).clamp(32, 128) + for_store);
        let spare = (sockets / 64).clamp(4, MOST_SPARE_SOCKETS);
        Self { connections: sockets.saturating_sub(spare).min(args.max_connections), sockets }
    }
}
