//! A broker that goes wrong is caught, and the exit status says so.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::{Buf, BytesMut};
use topicroute_wire::{
    self as wire, Control, Frame, LARGEST_PACKET, Outbound, Packet, Version, v5,
};

use super::*;

const PAIR: &str =
    "traffic.publishers = 1\ntopics = [{ template = 'a' }]\nsubscribers = [{ filters = ['a'] }]";

/// Given the number of the message that has come, from 1, says which to send on, and whether to
/// acknowledge it. Naming one that has not come closes the connection.
type Conduct = fn(usize) -> (Vec<usize>, bool);

fn serve(
    mut stream: TcpStream,
    subscriber: &Mutex<Option<TcpStream>>,
    conduct: Conduct,
) -> Option<()> {
    let (mut input, mut payloads, mut chunk) = (BytesMut::new(), Vec::new(), [0; 4096]);
    loop {
        let Some(frame) = Frame::first(&input, LARGEST_PACKET).unwrap() else {
            let read = stream.read(&mut chunk).ok().filter(|&read| read > 0)?;
            input.extend_from_slice(&chunk[..read]);
            continue;
        };
        let answer = match frame.decode(Version::V5).unwrap() {
            Packet::Control(Control::Connect(_)) => Some(v5::ConnectAck::default().into()),
            Packet::Control(Control::Subscribe(v5::Subscribe { packet_id, .. })) => {
                *subscriber.lock().unwrap() = stream.try_clone().ok();
                let status = vec![v5::SubscribeAckReason::GrantedQos1];
                Some(
                    v5::SubscribeAck {
                        packet_id,
                        properties: Vec::new(),
                        reason_string: None,
                        status,
                    }
                    .into(),
                )
            }
            Packet::Control(_) => return None,
            Packet::Publish(publish) => {
                payloads.push(publish.payload.to_vec());
                let ((numbers, acknowledges), mut copies) =
                    (conduct(payloads.len()), BytesMut::new());
                for number in numbers {
                    Outbound { topic: "a", payload_size: 16, ..Outbound::default() }
                        .write(Version::V5, &mut copies);
                    copies.extend_from_slice(payloads.get(number - 1)?);
                }
                subscriber.lock().unwrap().as_mut()?.write_all(&copies).ok()?;
                let packet_id = publish.packet_id?;
                acknowledges.then(|| {
                    Control::PublishAck(v5::PublishAck { packet_id, ..Default::default() })
                })
            }
        };
        let mut output = BytesMut::new();
        answer
            .into_iter()
            .for_each(|answer| wire::encode(answer, Version::V5, &mut output).unwrap());
        stream.write_all(&output).ok()?;
        input.advance(frame.size());
    }
}

fn failures(conduct: Conduct) -> Value {
    let (listener, subscriber) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(None)));
    let args = format!(
        "--broker mqtt://{} --publishes 20 --patience 3s --json -",
        listener.local_addr().unwrap()
    );
    thread::spawn(move || {
        for stream in listener.incoming().take(2) {
            let subscriber = Arc::clone(&subscriber);
            thread::spawn(move || serve(stream.unwrap(), &subscriber, conduct));
        }
    });
    any_report(&run(PAIR, &args))["failures"].clone()
}

#[test]
fn a_sound_broker_passes() {
    assert_eq!(failures(|number| (vec![number], true)), json!([]));
}

#[test]
fn a_lost_copy_fails() {
    assert_eq!(
        failures(|number| (Vec::from_iter((number != 7).then_some(number)), true)),
        json!(["1 lost"])
    );
}

#[test]
fn an_old_copy_sent_again_fails() {
    assert_eq!(
        failures(|number| (if number == 7 { vec![7, 3] } else { vec![number] }, true)),
        json!(["1 duplicated"])
    );
}

#[test]
fn swapped_copies_fail() {
    let swap = |number| match number {
        7 => (vec![], true),
        8 => (vec![8, 7], true),
        _ => (vec![number], true),
    };
    assert_eq!(failures(swap), json!(["1 reordered"]));
}

#[test]
fn a_publish_that_is_never_acknowledged_fails() {
    let found = failures(|number| (vec![number], number != 7));
    assert!(found[0].as_str().unwrap().ends_with("it left 1 handshake unfinished"), "{found}");
}

#[test]
fn a_broker_that_hangs_up_still_leaves_a_report() {
    let found = failures(|number| (vec![if number < 7 { number } else { 99 }], true));
    assert!(found.to_string().contains("the broker at 127.0.0.1"), "{found}");
}
