//! What topicroute's commands share. It has no API of its own: depend on `topicroute` instead.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod exporter;
#[doc(hidden)]
pub mod wire;
