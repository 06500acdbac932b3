//! The C interface. It promises no Rust API: `include/topicroute.h` is generated from these items, and
//! `cbindgen.toml` has the rules that all of them share.

#![allow(unsafe_code)]
// Every function has the same contract, which opens the header.
#![allow(clippy::missing_safety_doc)]

mod pointer;
mod route;
mod router;
mod session;
mod status;
#[cfg(test)]
mod tests;
mod topic;
mod trie;

pub use pointer::Text;
pub use route::*;
pub use router::*;
pub use session::*;
pub use status::*;
pub use topic::*;
pub use trie::*;
