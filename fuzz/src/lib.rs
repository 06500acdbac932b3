//! What each fuzz target checks of one input. `cargo test` tries them on seeded ones.

#![forbid(unsafe_code)]

pub mod files;
pub mod journal;
pub mod packets;
mod reference;
pub mod topics;
pub mod trie;
pub mod websocket;

#[cfg(test)]
mod tests {
    #[test]
    fn each_check_passes_on_seeded_inputs() {
        const LIKELY: [&[u8]; 10] =
            [b"/", b"/", b"+", b"#", b"a", b"$share/", b"$", b"\n", b"\0", "ü".as_bytes()];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text = Vec::from_iter(
                (0..random.usize(..12)).map(|_| LIKELY[random.usize(..LIKELY.len())]),
            );
            super::topics::check(&text.concat());
            let bytes = Vec::from_iter((0..random.usize(..200)).map(|_| random.u8(..)));
            super::trie::check(&bytes);
            super::packets::check(&bytes);
            super::journal::check(&bytes[..bytes.len() % 13]);
        }
    }
}
