//! The broker's handling of packets, on four connections that share three client ids.

use topicroute_broker::offline::World;
use topicroute_wire::{Frame, LARGEST_PACKET};

const FLAGS: [&str; 6] = ["--max-queued", "4", "--max-sessions", "5", "--deny-subscribe", "b/#"];

/// Takes the input as steps: a byte for the connection and the kind of step, an argument, and for
/// some kinds up to 63 bytes to send.
pub fn check(mut input: &[u8]) {
    let world = World::with_flags(&FLAGS);
    let mut lines = [(); 4].map(|()| world.dial());
    while let [step, argument, rest @ ..] = input {
        input = rest;
        let line = &mut lines[usize::from(step & 3)];
        let mut take = |count: u8| input.split_off(..input.len().min(usize::from(count & 63)));
        let bytes = match step >> 2 & 7 {
            0 => take(*argument).unwrap_or_default().to_vec(),
            1 => {
                world.advance(u64::from(*argument) * 100);
                Vec::new()
            }
            2 | 3 => {
                world.hang_up(std::mem::replace(line, world.dial()));
                if step & 4 == 0 { connect(*argument) } else { Vec::new() }
            }
            _ => {
                let length = take(1).and_then(<[u8]>::first).map_or(0, |length| *length);
                packet(*argument, take(length).unwrap_or_default())
            }
        };
        assert_whole_packets(&world.send(line, &bytes));
    }
    lines.into_iter().for_each(|line| world.hang_up(line));
    let (connected, stats) = world.census();
    assert_eq!((connected, stats.sessions - stats.detached_sessions), (0, 0));
    assert_eq!(stats.copies, stats.deliveries + stats.dropped() + stats.queued as u64);
}

fn packet(first: u8, body: &[u8]) -> Vec<u8> {
    [&[first, body.len() as u8], body].concat()
}

/// A valid CONNECT, which a fuzzer is slow to find. Each bit of `choice` settles one thing.
fn connect(choice: u8) -> Vec<u8> {
    let [is_v5, is_clean, has_will, is_kept] = [4, 8, 16, 32].map(|bit| choice & bit != 0);
    let flags = u8::from(is_clean) << 1 | u8::from(has_will) << 2;
    let mut body = [b"\0\x04MQTT", &[4 + u8::from(is_v5), flags, 0, choice >> 6][..]].concat();
    if is_v5 {
        body.extend([8, 0x11, 0, 0, 0, 9 * u8::from(is_kept), 0x22, 0, 2]);
    }
    body.extend([&b"\0\0"[..], b"\0\x01a", b"\0\x01b", b"\0\x01c"][usize::from(choice & 3)]);
    if has_will {
        body.extend(if is_v5 { &b"\x05\x18\0\0\0\x01"[..] } else { b"" });
        body.extend(b"\0\x01a\0\x01!");
    }
    packet(0x10, &body)
}

fn assert_whole_packets(mut output: &[u8]) {
    while !output.is_empty() {
        let Ok(Some(frame)) = Frame::first(output, LARGEST_PACKET) else {
            panic!("the broker wrote {output:?}");
        };
        output = &output[frame.size()..];
    }
}

#[test]
fn every_connect_with_an_id_is_accepted() {
    for choice in (0..=u8::MAX).filter(|choice| choice & 3 > 0) {
        let world = World::with_flags(&FLAGS);
        let answer = world.send(&mut world.dial(), &connect(choice));
        assert_eq!((answer[0], answer[3]), (0x20, 0), "{choice}");
    }
}
