//! What topicroute's commands share. It has no API of its own: depend on `topicroute` instead.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod address;
#[doc(hidden)]
pub mod document;
#[cfg(feature = "exporter")]
#[doc(hidden)]
pub mod exporter;
#[doc(hidden)]
pub mod list;
#[doc(hidden)]
pub mod output;
#[doc(hidden)]
pub mod progress;
#[doc(hidden)]
pub mod text;
#[cfg(feature = "wire")]
#[doc(hidden)]
pub mod wire;
