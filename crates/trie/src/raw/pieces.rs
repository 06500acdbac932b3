//! Reading short text as four overlapping pieces, with no loop and no call.

/// Like `==`, but for short text it makes no call, and its branches depend little on the length.
#[inline(always)]
pub(crate) fn are_equal(one: &[u8], other: &[u8]) -> bool {
    match one.len() {
        length if length != other.len() => false,
        4..=16 => agree_in_four_pieces::<4>(one, other),
        17..=64 => agree_in_four_pieces::<16>(one, other),
        _ => {
            std::hint::cold_path();
            one == other
        }
    }
}

#[inline(always)]
fn agree_in_four_pieces<const N: usize>(one: &[u8], other: &[u8]) -> bool {
    let (one, other) = (four_pieces::<N>(one), four_pieces::<N>(other));
    let agree_at = |index: usize| one[index].1 == other[index].1;
    agree_at(0) & agree_at(1) & agree_at(2) & agree_at(3)
}

/// Two pieces from each end, with their offsets. They cover any text of one piece to four, with no
/// branch on its length.
#[inline(always)]
pub(super) fn four_pieces<const N: usize>(text: &[u8]) -> [(usize, &[u8; N]); 4] {
    assert!(text.len() >= N);
    let (last, step) = (text.len() - N, text.len() / (2 * N) * N);
    // SAFETY: the step is zero, or else from one piece to half the length, and so at most `last`.
    // Each piece thus starts at `last` or before.
    let piece = |start| (start, unsafe { &*text.as_ptr().add(start).cast() });
    [piece(0), piece(step), piece(last - step), piece(last)]
}

#[cfg(all(test, not(topicroute_loom)))]
mod tests {
    use super::are_equal;

    #[test]
    fn a_comparison_reads_every_byte_at_every_length() {
        for length in 0..70 {
            let text = vec![b'x'; length];
            assert!(are_equal(&text, &text.clone()) && !are_equal(&text, &vec![b'x'; length + 1]));
            for at in 0..length {
                let mut other = text.clone();
                other[at] = b'y';
                assert!(!are_equal(&text, &other), "byte {at} of {length}");
            }
        }
    }
}
