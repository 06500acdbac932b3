//! Nearly all topics are ASCII, which is quicker to prove than UTF-8.

#![allow(unsafe_code)]

use super::{BLOCK, LANES, Vector, fold_block, load_short};

/// The bytes as text, if they are all ASCII.
#[inline(always)]
pub(crate) fn ascii(bytes: &[u8]) -> Option<&str> {
    let is_ascii = |lanes: Vector| {
        lanes.and_not(Vector::splat(0x7F)).equals(Vector::splat(0)).mask() == u16::MAX
    };
    let is_ascii = match bytes.len() {
        ..LANES => is_ascii(load_short(bytes)),
        LANES..=BLOCK => is_ascii(fold_block(bytes, Vector::splat(0), |all, _, next| all.or(next))),
        _ => bytes.is_ascii(),
    };
    // SAFETY: every byte has been seen to lack its top bit, and ASCII is UTF-8.
    is_ascii.then(|| unsafe { str::from_utf8_unchecked(bytes) })
}
