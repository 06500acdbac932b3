//! The broker's reading of WebSocket frames, against tungstenite's.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};
use tokio_tungstenite::tungstenite::{Error, Message, error::ProtocolError};
use topicroute_wire::websocket::WebSocket;

/// Takes the first byte as the size of each read, and the rest as what a client sends.
pub fn check(input: &[u8]) {
    let [size, frames @ ..] = input else { return };
    let (data, fault) = ours(frames, frames.len() + 1);
    assert_eq!(ours(frames, usize::from(*size) + 1), (data.clone(), fault.clone()));
    // The library hands over only whole messages. So ours may have the start of one more, or have
    // refused a text message that never ends.
    let (messages, verdict) = theirs(frames);
    assert!(data.starts_with(&messages) || fault.is_some() && verdict != Some(true));
    assert!(verdict != Some(true) || fault.is_none_or(|fault| fault.ends_with("is text")));
}

/// The data, and the rule that the frames broke.
fn ours(frames: &[u8], read_size: usize) -> (Vec<u8>, Option<String>) {
    let mut socket = WebSocket::new(tokio::io::join(frames, tokio::io::sink()), false);
    let (mut data, mut room) = (Vec::new(), vec![0; read_size]);
    loop {
        let (context, mut into) =
            (&mut Context::from_waker(Waker::noop()), ReadBuf::new(&mut room));
        match Pin::new(&mut socket).poll_read(context, &mut into) {
            Poll::Ready(outcome) if into.filled().is_empty() => {
                return (data, outcome.err().map(|it| it.to_string()));
            }
            _ => data.extend(into.filled()),
        }
    }
}

/// The same, with `None` for input that stops short of a Close frame.
fn theirs(frames: &[u8]) -> (Vec<u8>, Option<bool>) {
    struct Stream<'a>(Cursor<&'a [u8]>);
    impl io::Read for Stream<'_> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            io::Read::read(&mut self.0, into)
        }
    }
    impl io::Write for Stream<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let config = WebSocketConfig::default().read_buffer_size(1024).max_frame_size(Some(1 << 20));
    let (mut socket, mut stream) =
        (WebSocketContext::new(Role::Server, Some(config)), Stream(Cursor::new(frames)));
    let mut data = Vec::new();
    loop {
        match socket.read(&mut stream) {
            Ok(Message::Binary(bytes)) => data.extend(bytes),
            Ok(Message::Close(_)) => return (data, Some(true)),
            Err(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => {
                return (data, None);
            }
            Ok(Message::Text(_)) | Err(_) => return (data, Some(false)),
            Ok(_) => {}
        }
    }
}

#[test]
fn seeded_frames_are_read_whole_and_a_damaged_one_as_the_library_reads_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (mut bytes, mut sent) = (vec![random.u8(..20)], Vec::new());
        // A whole message, one in three fragments with a ping and a pong among them, and Close.
        for first in [0x82, 0x02, 0x89, 0x00, 0x8a, 0x80, 0x88] {
            let size = random
                .usize(..[300, 126, 1][usize::from(first & 8 > 0) + usize::from(first == 0x88)]);
            let (payload, mask) =
                (Vec::from_iter((0..size).map(|_| random.u8(..))), random.u32(..).to_be_bytes());
            bytes.extend([first, 0x80 | size.min(126) as u8]);
            bytes.extend((size as u16).to_be_bytes().iter().filter(|_| size > 125).chain(&mask));
            bytes.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key));
            sent.extend(payload.into_iter().filter(|_| first & 8 == 0));
        }
        assert_eq!(ours(&bytes[1..], 7), (sent, None));
        check(&bytes);
        let at = random.usize(..bytes.len().min(200));
        bytes[at] ^= 1 << random.u8(..8);
        check(&bytes);
    }
}

#[test]
fn a_frame_that_breaks_the_rules_ends_the_stream_after_what_came_before() {
    for bad in [
        &b"\x82\x01a"[..],                    // no mask
        b"\x81\x81\0\0\0\0a",                 // text
        b"\x80\x81\0\0\0\0a",                 // a continuation of nothing
        b"\x02\x80\0\0\0\0\x82\x81\0\0\0\0a", // a message inside another
        b"\xc2\x81\0\0\0\0a",                 // a reserved bit
        b"\x83\x81\0\0\0\0a",                 // a reserved opcode
        b"\x09\x80\0\0\0\0",                  // a split ping
        b"\x89\xfe\0\x7e\0\0\0\0",            // a long one
    ] {
        let (data, fault) = ours(&[b"\x82\x81\0\0\0\0!", bad].concat(), 99);
        assert!(data == b"!" && fault.is_some(), "{bad:?}");
    }
    check(b"\xff\x01\x80\0\0\0\0\x88\x80\0\0\0\0");
}
