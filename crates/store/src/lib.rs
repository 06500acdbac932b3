//! Keeps a [router](topicroute::Router)'s lasting sessions and retained messages in a folder, so
//! that what has been acknowledged survives a crash or a power cut.
//!
//! Open the [`Store`] before the router does anything else, and wait for a
//! [confirmation](topicroute::Router::confirmation) before each acknowledgement.
//!
//! ```
//! use topicroute::{Message, Router, TopicName};
//! use topicroute_store::Store;
//!
//! # let folder = tempfile::tempdir()?;
//! for found in [0, 1] {
//!     let router: Router = Router::new();
//!     let (_store, _) = Store::open(&folder, &router)?;
//!     assert_eq!(router.stats().retained, found);
//!
//!     router.publish(Message::new(TopicName::new("door")?, "open".into()).retain(true))?;
//!     // A task would await it.
//!     router.confirmation().blocking_wait(std::time::Duration::MAX).unwrap()?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [The guide](topicroute#surviving-a-crash) goes on from there.
//!
//! One thread writes all that has changed since its last sync, and syncs once for it. The database
//! is [fjall](https://docs.rs/fjall), which has up to five 8 MiB buffers beside the memory budget.

#![forbid(unsafe_code)]

mod database;
mod error;
mod folder;
mod generation;
mod long_keys;
mod store;
mod writer;

pub use error::{StoreError, StoreErrorKind};
pub use store::Store;
