//! Finds and counts bytes 16 at a time.
//!
//! The searches are written once, over a `Vector` that has the same methods in each of its three
//! forms: SSE2, NEON, and a portable twin for other processors.

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[path = "sse2.rs"]
mod native;

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
#[path = "neon.rs"]
mod native;

#[cfg(not(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
)))]
#[path = "portable.rs"]
mod native;

#[cfg(test)]
mod tests;

use self::native::Vector;

/// The most bytes that one mask describes.
pub(crate) const BLOCK: usize = 64;

const LANES: usize = 16;

/// Sets bit `i` where `block[i]` is one of `needles`. The block has at most [`BLOCK`] bytes.
#[inline(always)]
pub(crate) fn positions<const N: usize>(block: &[u8], needles: [u8; N]) -> u64 {
    let find = |lanes: Vector| {
        let equal = |found: Vector, &needle| found.or(lanes.equals(Vector::splat(needle)));
        needles.iter().fold(Vector::splat(0), equal)
    };
    if block.len() < LANES {
        return short_positions(block, find);
    }
    fold_block(block, 0, |found, start, lanes| found | u64::from(find(lanes).mask()) << start)
}

/// The bytes as text, if they are all ASCII. Nearly all topics are, and it is quicker to prove than UTF-8.
#[inline(always)]
#[allow(unsafe_code)]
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

/// Whether there is a `+`, a `#` or a zero byte.
#[inline(always)]
pub(crate) fn has_wildcard_or_nul(bytes: &[u8]) -> bool {
    match bytes.len() {
        ..LANES => short_positions(bytes, wildcard_or_nul) != 0,
        LANES..=BLOCK => wildcard_or_nul_in_block(bytes).any(),
        _ => long_has_wildcard_or_nul(bytes),
    }
}

/// Out of line, to keep the check of a short name small enough to inline.
#[inline(never)]
fn long_has_wildcard_or_nul(bytes: &[u8]) -> bool {
    // The last block overlaps the one before it, so that every block is whole.
    let last = wildcard_or_nul_in_block(&bytes[bytes.len() - BLOCK..]);
    let (blocks, _) = bytes[..bytes.len() - 1].as_chunks::<BLOCK>();
    blocks.iter().fold(last, |found, block| found.or(wildcard_or_nul_in_block(block))).any()
}

#[inline(always)]
fn wildcard_or_nul_in_block(block: &[u8]) -> Vector {
    fold_block(block, Vector::splat(0), |found, _, lanes| found.or(wildcard_or_nul(lanes)))
}

#[inline(always)]
fn wildcard_or_nul(lanes: Vector) -> Vector {
    wildcard(lanes).or(lanes.equals(Vector::splat(0)))
}

#[inline(always)]
fn wildcard(lanes: Vector) -> Vector {
    // `+` is `#` with one more bit set, so setting that bit lets one comparison find both.
    lanes.or(Vector::splat(b'+' ^ b'#')).equals(Vector::splat(b'+'))
}

/// Whether there is a zero byte, a wildcard that is not a whole level, or a `#` before the end.
pub(crate) fn has_stray_wildcard_or_nul(bytes: &[u8]) -> bool {
    // Each of those shows in some byte and the one after it, unless it is a final zero.
    let faults = |bytes: Vector, next: Vector| {
        let is = |lanes: Vector, byte| lanes.equals(Vector::splat(byte));
        let starts_late = wildcard(next).and_not(is(bytes, b'/'));
        let ends_early = is(bytes, b'+').and_not(is(next, b'/'));
        starts_late.or(ends_early).or(is(bytes, b'#')).or(is(bytes, 0))
    };
    let [earlier @ .., last] = bytes else { return false };
    let later = &bytes[1..];
    let has_fault = match (earlier.last_chunk(), later.last_chunk()) {
        (Some(one), Some(next)) => {
            let pairs = earlier.as_chunks().0.iter().zip(later.as_chunks().0);
            let faults = |(one, next)| faults(Vector::load(one), Vector::load(next));
            pairs.map(faults).fold(faults((one, next)), Vector::or).any()
        }
        _ => short_positions(earlier, |lanes| faults(lanes, load_short(later))) != 0,
    };
    has_fault || *last == 0
}

/// How many times `/` occurs.
pub(crate) fn count_separators(bytes: &[u8]) -> usize {
    let find = |lanes: Vector| lanes.equals(Vector::splat(b'/'));
    let (chunks, rest) = bytes.as_chunks();
    // A lane that matches holds -1, so subtracting counts it. Each lane can count to 255.
    let count = |chunks: &[[u8; LANES]]| {
        let add = |counts: Vector, chunk| counts.wrapping_sub(find(Vector::load(chunk)));
        chunks.iter().fold(Vector::splat(0), add).sum()
    };
    let in_rest = match bytes.last_chunk() {
        Some(last) => u64::from(find(Vector::load(last)).mask()) >> (LANES - rest.len()),
        None => short_positions(rest, find),
    };
    chunks.chunks(u8::MAX.into()).map(count).sum::<usize>() + in_rest.count_ones() as usize
}

/// Folds over four chunks, each with its offset, that cover a block of 16 to 64 bytes.
#[inline(always)]
fn fold_block<T>(block: &[u8], initial: T, combine: impl Fn(T, usize, Vector) -> T) -> T {
    let last = block.len() - LANES;
    // Late chunks slide back to end with the block. Reading some bytes twice costs less than a
    // loop whose trip count changes from one topic to the next.
    (0..BLOCK / LANES).fold(initial, |so_far, chunk| {
        let start = (chunk * LANES).min(last);
        let lanes = block[start..].first_chunk().expect("a chunk starts at `last` or before");
        combine(so_far, start, Vector::load(lanes))
    })
}

/// Sets a bit for each of fewer than 16 bytes that `find` selects.
#[inline(always)]
fn short_positions(bytes: &[u8], find: impl Fn(Vector) -> Vector) -> u64 {
    u64::from(find(load_short(bytes)).mask()) & ((1 << bytes.len()) - 1)
}

/// Fewer than 16 bytes, and then zeros.
#[inline(always)]
fn load_short(bytes: &[u8]) -> Vector {
    let length = bytes.len();
    // Loads from both ends cover the bytes without a loop. Where they overlap, they agree.
    let padded = if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let [first, last] = [first, last].map(|word| u128::from(u64::from_le_bytes(word)));
        first | last << (8 * (length - 8))
    } else if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let [first, last] = [first, last].map(|word| u64::from(u32::from_le_bytes(word)));
        u128::from(first | last << (8 * (length - 4)))
    } else if length > 0 {
        let in_place = |at: usize| u32::from(bytes[at]) << (8 * at);
        u128::from(in_place(0) | in_place(length / 2) | in_place(length - 1))
    } else {
        0
    };
    Vector::load(&padded.to_le_bytes())
}
