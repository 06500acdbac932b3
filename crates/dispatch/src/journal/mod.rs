//! Changes to lasting state, from the lock that orders each to the records of a commit.
//!
//! `docs/store.md` describes the records. `ops::recover` reads them back.

pub(crate) mod change;
pub(crate) mod codec;
pub(crate) mod key;
pub(crate) mod ledger;
pub(crate) mod log;
pub(crate) mod value;
pub(crate) mod writes;
