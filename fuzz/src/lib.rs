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
    /// Gives `check` each of the same texts and runs of bytes.
    fn try_seeded_inputs(check: fn(&[u8], &[u8])) {
        const LIKELY: [&[u8]; 10] =
            [b"/", b"/", b"+", b"#", b"a", b"$share/", b"$", b"\n", b"\0", "ü".as_bytes()];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text = Vec::from_iter(
                (0..random.usize(..12)).map(|_| LIKELY[random.usize(..LIKELY.len())]),
            );
            let bytes = Vec::from_iter((0..random.usize(..200)).map(|_| random.u8(..)));
            check(&text.concat(), &bytes);
        }
    }

    #[test]
    fn the_check_of_the_trie_passes_on_seeded_inputs() {
        try_seeded_inputs(|_, bytes| super::trie::check(bytes));
    }

    #[test]
    fn the_other_checks_pass_on_seeded_inputs() {
        try_seeded_inputs(|text, bytes| {
            super::topics::check(text);
            super::packets::check(bytes);
            super::journal::check(&bytes[..bytes.len() % 13]);
        });
    }
}
