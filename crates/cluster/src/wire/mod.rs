//! Bytes between nodes, and in the journal. All but frames and batches are `postcard`'s, so add a
//! variant only at the end of its enum, and change no struct without a new format.

pub(crate) mod batch;
pub(crate) mod dialogue;
pub(crate) mod directory;
pub(crate) mod frame;
pub(crate) mod keys;
pub(crate) mod parcel;
pub(crate) mod records;
pub(crate) mod session;
