//! Comparing short texts.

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

/// Two pieces from each end cover any length from one piece to four.
#[inline(always)]
fn agree_in_four_pieces<const N: usize>(one: &[u8], other: &[u8]) -> bool {
    assert!(one.len() == other.len() && one.len() >= N);
    let (last, step) = (one.len() - N, one.len() / (2 * N) * N);
    // SAFETY: the step is zero, or else from one piece to half the length, and so at most `last`.
    // Each piece thus starts at `last` or before.
    let piece = |text: &[u8], start| unsafe { text.as_ptr().add(start).cast::<[u8; N]>().read() };
    let agree_at = |start| piece(one, start) == piece(other, start);
    agree_at(0) & agree_at(step) & agree_at(last - step) & agree_at(last)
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
