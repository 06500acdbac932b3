//! Takes a WebSocket's frames apart where they were read, and as their bytes come.
//!
//! The library's own reader keeps each frame whole, outside the broker's memory budget, and clients
//! put a packet of any size in one frame.

use std::io::Cursor;

use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};

const LONGEST_HEADER: usize = 14;
const LONGEST_CONTROL: u64 = 125;

/// Why no more frames are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Closed,
    Broken(&'static str),
}

#[derive(Default)]
pub(super) struct Frames {
    pub(super) is_client: bool,
    /// The start of a header, or of a ping's payload.
    partial: Vec<u8>,
    payload: Option<Payload>,
    /// Whether a binary message has begun and not ended.
    is_in_message: bool,
    /// The latest ping that has not been answered.
    pub(super) ping: Option<Vec<u8>>,
    pub(super) end: Option<End>,
}

/// What is still to come of a frame.
struct Payload {
    opcode: OpCode,
    left: u64,
    /// Turned so that its first byte is for the next one.
    mask: [u8; 4],
}

impl Frames {
    pub(super) fn new(is_client: bool) -> Self {
        Self { is_client, ..Self::default() }
    }

    /// Moves the data among `bytes` to their start, and says how much that is.
    pub(super) fn unwrap(&mut self, bytes: &mut [u8]) -> usize {
        let (mut from, mut to) = (0, 0);
        while self.end.is_none() {
            let Some(payload) = &mut self.payload else {
                let Some(length) = self.read_header(&bytes[from..]) else { break };
                from += length;
                continue;
            };
            let part = from..from + payload.left.min((bytes.len() - from) as u64) as usize;
            apply_mask(&mut bytes[part.clone()], payload.mask);
            payload.mask.rotate_left(part.len() % 4);
            (payload.left, from) = (payload.left - part.len() as u64, part.end);
            match payload.opcode {
                OpCode::Data(_) => {
                    bytes.copy_within(part.clone(), to);
                    to += part.len();
                }
                OpCode::Control(_) => self.partial.extend_from_slice(&bytes[part]),
            }
            match self.payload.take_if(|payload| payload.left == 0).map(|it| it.opcode) {
                None => break,
                Some(OpCode::Control(Control::Ping)) => self.ping = Some(self.partial.clone()),
                Some(OpCode::Control(Control::Close)) => self.end = Some(End::Closed),
                Some(_) => {}
            }
            self.partial.clear();
        }
        to
    }

    /// How many of `bytes` finish a header, if any do.
    fn read_header(&mut self, bytes: &[u8]) -> Option<usize> {
        let known = self.partial.len();
        self.partial.extend(bytes.iter().take(LONGEST_HEADER - known));
        let mut cursor = Cursor::new(&self.partial);
        let parsed = FrameHeader::parse(&mut cursor).transpose()?;
        let length = (cursor.position() as usize).saturating_sub(known);
        self.partial.clear();
        let parsed = parsed.map_err(|_| "a WebSocket frame is of no known kind");
        match parsed.and_then(|(header, size)| self.begin(&header, size)) {
            Ok(payload) => self.payload = Some(payload),
            Err(cause) => self.end = Some(End::Broken(cause)),
        }
        Some(length)
    }

    fn begin(&mut self, header: &FrameHeader, size: u64) -> Result<Payload, &'static str> {
        let FrameHeader { is_final, opcode, mask, .. } = *header;
        match opcode {
            _ if header.rsv1 || header.rsv2 || header.rsv3 || size > i64::MAX as u64 => {
                Err("a WebSocket frame's reserved bits are set")?
            }
            _ if mask.is_some() == self.is_client => {
                Err("WebSocket frames are masked by clients, and by them alone")?
            }
            OpCode::Data(Data::Text) => Err("a WebSocket frame is text")?,
            OpCode::Data(data) if (data == Data::Continue) != self.is_in_message => {
                Err("a WebSocket message's fragments are out of order")?
            }
            OpCode::Data(_) => self.is_in_message = !is_final,
            OpCode::Control(_) if !is_final || size > LONGEST_CONTROL => {
                Err("a WebSocket control frame is split or too long")?
            }
            OpCode::Control(_) => {}
        }
        Ok(Payload { opcode, left: size, mask: mask.unwrap_or_default() })
    }

    /// Appends one whole frame.
    pub(super) fn wrap(&self, opcode: OpCode, payload: &[u8], out: &mut Vec<u8>) {
        let mask = self.is_client.then(|| fastrand::u32(..).to_ne_bytes());
        out.reserve(LONGEST_HEADER + payload.len());
        let header = FrameHeader { opcode, mask, ..FrameHeader::default() };
        header.format(payload.len() as u64, out).expect("a Vec takes any write");
        let start = out.len();
        out.extend_from_slice(payload);
        apply_mask(&mut out[start..], mask.unwrap_or_default());
    }
}

fn apply_mask(bytes: &mut [u8], mask: [u8; 4]) {
    if mask != [0; 4] {
        let apply = |bytes: &mut [u8]| bytes.iter_mut().zip(mask).for_each(|(it, key)| *it ^= key);
        let (words, rest) = bytes.as_chunks_mut::<4>();
        words.iter_mut().for_each(|word| apply(word));
        apply(rest);
    }
}
