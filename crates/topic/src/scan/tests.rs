use std::array;

use super::*;

#[allow(clippy::duplicate_mod, reason = "on other processors this is the native form too")]
#[path = "portable.rs"]
mod portable;

#[test]
fn the_native_vector_agrees_with_the_portable_one() {
    macro_rules! results {
        ($vector:ty, $one:expr, $other:expr) => {{
            let (one, other) = (<$vector>::load($one), <$vector>::load($other));
            let equal = one.equals(other);
            let same_as_first = one.equals(<$vector>::splat($one[0]));
            let sums = [one, equal, one.or(other), one.and_not(other), one.wrapping_sub(other)];
            let sums = sums.map(<$vector>::sum);
            (equal.mask(), equal.any(), same_as_first.mask(), sums)
        }};
    }
    // Every pattern of equal and unequal lanes, with bytes that change along the way.
    for pattern in 0..=u16::MAX {
        let one: [u8; LANES] = array::from_fn(|lane| (usize::from(pattern) * (lane + 1) / 7) as u8);
        let other =
            array::from_fn(|lane| one[lane] ^ u8::from(pattern >> lane & 1 == 0) << (lane % 8));
        let native = results!(Vector, &one, &other);
        assert_eq!(native, results!(portable::Vector, &one, &other));
        assert_eq!(native.0, pattern);
    }
}

#[test]
fn every_byte_is_found_at_every_position_of_a_block() {
    let needles = [0, b'+', b'#'];
    assert_eq!(positions(&[], needles), 0);
    for length in 1..=BLOCK {
        for at in 0..length {
            for byte in 0..=u8::MAX {
                let mut block = vec![b'x'; length];
                block[0] = b'+';
                block[at] = byte;
                let expected = u64::from(at > 0) | u64::from(needles.contains(&byte)) << at;
                assert_eq!(positions(&block, needles), expected);
            }
        }
    }
}

#[test]
fn only_wildcards_nul_and_bytes_beyond_ascii_are_found_at_any_length() {
    for length in 1..=3 * BLOCK + 1 {
        let mut bytes = vec![b'x'; length];
        for at in 0..length {
            for byte in 0..=u8::MAX {
                bytes[at] = byte;
                assert_eq!(has_wildcard_or_nul(&bytes), b"\0+#".contains(&byte), "{bytes:?}");
                assert_eq!(ascii(&bytes).is_some(), byte.is_ascii(), "{bytes:?}");
            }
            bytes[at] = b'x';
        }
    }
}

#[test]
fn separators_are_counted_once_each() {
    // The longer ones would overflow a lane's counter.
    for length in (0..200).chain(4070..4120).chain([65_535]) {
        for gap in [1, 2, 3, 7, 16, 17] {
            let bytes =
                Vec::from_iter((0..length).map(|at| if at % gap == 0 { b'/' } else { b'.' }));
            assert_eq!(count_separators(&bytes), usize::div_ceil(length, gap), "{length} {gap}");
        }
    }
}
