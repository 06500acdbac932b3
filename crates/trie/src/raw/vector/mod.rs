//! The steps that take many bytes at a time: finding a topic's separators, hashing it, and finding
//! a tag in a bucket. Each processor's version gives just what the portable one does.

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod neon;
#[allow(dead_code, reason = "some processors have a version of their own")]
mod portable;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod sse2;

cfg_select! {
    all(target_arch = "x86_64", target_feature = "sse2") => {
        pub(crate) use sse2::{equal_bytes, mix, separators};
    }
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little") => {
        pub(crate) use neon::{equal_bytes, mix, separators};
    }
    _ => {
        pub(crate) use portable::{equal_bytes, mix, separators};
    }
}

pub(crate) const LANES: usize = 16;

pub(crate) type Chunk = [u8; LANES];

#[cfg(all(test, not(topicroute_loom)))]
mod tests {
    use super::*;

    #[test]
    fn both_twins_find_a_separator_at_every_position_and_nothing_else() {
        for at in 0..LANES {
            for byte in 0..=u8::MAX {
                let mut chunk = [b'x'; LANES];
                (chunk[0], chunk[at]) = (b'/', byte);
                let expected = u16::from(at > 0) | u16::from(byte == b'/') << at;
                assert_eq!([separators(&chunk), portable::separators(&chunk)], [expected; 2]);
            }
        }
    }

    #[test]
    fn both_twins_find_just_the_equal_bytes() {
        for (byte, expected) in
            (0..=u8::MAX).flat_map(|byte| (0..=u8::MAX).map(move |it| (byte, it)))
        {
            for difference in [1, 0x7f, 0x80, 0xff] {
                let at = |index| if expected >> index & 1 == 1 { byte } else { byte ^ difference };
                let word = u64::from_le_bytes(std::array::from_fn(at));
                assert_eq!(
                    [equal_bytes(word, byte), portable::equal_bytes(word, byte)],
                    [expected; 2]
                );
            }
        }
    }

    #[test]
    fn both_twins_hash_alike() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            // A third of the bytes are all ones, so that sums and products overflow.
            let byte = |random: &mut fastrand::Rng| random.u16(..384).min(255) as u8;
            let [chunk, keep, key] = [(); 3].map(|()| [(); LANES].map(|()| byte(&mut random)));
            assert_eq!(mix(&chunk, &keep, &key), portable::mix(&chunk, &keep, &key));
        }
        let words =
            |words: [u32; 4]| *words.map(u32::to_le_bytes).as_flattened().as_array().unwrap();
        let (chunk, keep) = (words([1, 2, 3, 4]), words([!0, !0, !0, 0]));
        assert_eq!(mix(&chunk, &keep, &words([10, 20, 30, 40])), 11 * 22 + 33 * 40);
    }
}
