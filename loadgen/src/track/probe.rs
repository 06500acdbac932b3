//! The 16 hex digits in a payload that say which run it is from, and which message.

use crate::scenario::{Body, Namespace};
use crate::values::PROBE_SIZE;

const RUN_DIGITS: usize = 6;

/// The highest of the other ten digits' bits.
const WILL: u64 = 1 << 39;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Probe {
    /// Sent only to see whether a topic can be read.
    Echo,
    /// With its sequence number in the run, from 1.
    Message(u64),
    /// A will is written long before it is published, so it has a number of another kind.
    Will(u64),
}

#[derive(Clone, Copy)]
pub(crate) struct Probes([u8; RUN_DIGITS]);

impl Probes {
    pub(crate) fn new(namespace: &Namespace) -> Self {
        Self(namespace.run.as_bytes().try_into().expect("a run has that many digits"))
    }

    pub(crate) fn digits(self, probe: Probe) -> [u8; PROBE_SIZE] {
        let number = match probe {
            Probe::Echo => 0,
            Probe::Message(sequence) => sequence,
            Probe::Will(number) => WILL | number,
        };
        std::array::from_fn(|at| match self.0.get(at) {
            Some(&digit) => digit,
            None => b"0123456789abcdef"[(number >> (4 * (PROBE_SIZE - 1 - at))) as usize % 16],
        })
    }

    /// Replaces `payload`.
    pub(super) fn write(self, probe: Probe, body: &Body, payload: &mut Vec<u8>) {
        payload.clear();
        match body {
            &Body::Sized(size) => {
                payload.extend(self.digits(probe));
                payload.resize(size, b'x');
            }
            Body::Text(text) => {
                for piece in [text[0].as_bytes(), &self.digits(probe), text[1].as_bytes()] {
                    payload.extend_from_slice(piece);
                }
            }
        }
    }

    /// `None` for another client's payload.
    pub(crate) fn find(self, payload: &[u8]) -> Option<Probe> {
        let read = |digits: &[u8]| {
            let add = |number, &digit: &u8| {
                Some(number << 4 | u64::from(char::from(digit).to_digit(16)?))
            };
            digits.strip_prefix(&self.0)?.iter().try_fold(0, add)
        };
        Some(match payload.windows(PROBE_SIZE).find_map(read)? {
            0 => Probe::Echo,
            number if number & WILL == 0 => Probe::Message(number),
            number => Probe::Will(number ^ WILL),
        })
    }
}
