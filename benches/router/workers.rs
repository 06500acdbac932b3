//! Plain threads that each publish and then serve their own worker.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use topicroute::{
    Delivery, Message, QoS, Router, Session, SessionOptions, SubscriptionFilter,
    SubscriptionOptions,
};
use topicroute_benches::Inputs;
use topicroute_benches::engine::name;

use crate::Results;
use crate::shape::Shape;
use crate::systems::prefetch_upcoming;

/// The messages that a thread publishes before it serves its sessions.
const BURST: usize = 64;

pub(crate) fn measure(inputs: &Inputs, results: &mut Results) {
    eprintln!("Held copies, and two publishing threads");
    let [wide, _, pairs] = Shape::all();
    let held = |_| [QoS::AtLeastOnce, QoS::AtMostOnce].map(|qos| run::<256>(&wide, qos, 1));
    let rounds = Vec::from_iter((0..inputs.rounds).map(held));
    results.add("1 → 1,000, 256 bytes held and settled at QoS 1", "ns", "QoS 0", &rounds);
    let threads = |_| [2, 1].map(|threads| run::<16>(&pairs, QoS::AtMostOnce, threads));
    let rounds = Vec::from_iter((0..inputs.rounds).map(threads));
    results.add("Point to point, two threads", "ns", "one", &rounds);
}

/// A payload that starts with its lap.
struct Padded<const SIZE: usize>([u8; SIZE]);

impl<const SIZE: usize> topicroute::Payload for Padded<SIZE> {
    fn size(&self) -> usize {
        SIZE
    }

    fn is_empty(&self) -> bool {
        false
    }
}

/// Gives the nanoseconds for each delivery. Topics and sessions are shared out separately, so with two
/// threads half of the copies cross from one to the other.
pub(crate) fn run<const SIZE: usize>(shape: &Shape, qos: QoS, threads: usize) -> f64 {
    let (router, laps) = (Router::<Padded<SIZE>>::new(), shape.laps(shape.deliveries));
    let open = |(number, filter): (usize, &String)| {
        let options = SessionOptions::new().hold_until_settled(true);
        let session = router.open(&number.to_string(), options).expect("there is room");
        let filter = SubscriptionFilter::new(filter).expect("the filter is valid");
        session.subscribe(filter, SubscriptionOptions::new().qos(qos)).expect("there is room");
        (session, 0)
    };
    let mut sessions = Vec::from_iter(shape.filters.iter().enumerate().map(open));
    let start = Barrier::new(threads + 1);
    let shares = sessions
        .chunks_mut(shape.filters.len() / threads)
        .zip(shape.topics.chunks(shape.topics.len() / threads));
    let started = thread::scope(|scope| {
        for (sessions, topics) in shares {
            scope.spawn(|| serve(&router, sessions, topics, (laps, qos), &start));
        }
        start.wait();
        Instant::now()
    });
    started.elapsed().as_nanos() as f64 / (laps as f64 * shape.filters.len() as f64)
}

/// Each session comes with the lap that it expects next.
fn serve<const SIZE: usize>(
    router: &Router<Padded<SIZE>>,
    sessions: &mut [(Session<Padded<SIZE>>, u64)],
    topics: &[String],
    (laps, qos): (u64, QoS),
    start: &Barrier,
) {
    let (mut publisher, mut worker) = (router.publisher(), router.worker());
    for (token, (session, _)) in sessions.iter_mut().enumerate() {
        worker.add(session, token).expect("the session lasts");
    }
    let mut unsent =
        (0..laps).flat_map(|lap| topics.iter().map(move |topic| (lap, topic))).peekable();
    let (mut copies, mut receipts, mut owed) =
        (Vec::new(), Vec::new(), laps as usize * sessions.len());
    start.wait();
    while owed > 0 || unsent.peek().is_some() {
        for (lap, topic) in unsent.by_ref().take(BURST) {
            let mut payload = [0; SIZE];
            payload[..8].copy_from_slice(&lap.to_le_bytes());
            publisher
                .publish(Message::new(name(topic), Padded(payload)).qos(qos))
                .expect("there is room");
        }
        let patience = if unsent.peek().is_some() { Duration::ZERO } else { Duration::MAX };
        while owed > 0
            && let Some(token) = worker.blocking_ready(patience)
        {
            prefetch_upcoming(&worker, sessions);
            let (session, next) = &mut sessions[token];
            owed -= session.try_recv_batch(&mut copies, BURST).expect("the session lasts");
            receipts.extend(copies.iter().filter_map(Delivery::receipt));
            for copy in copies.drain(..) {
                assert_eq!(
                    copy.payload().0[..8],
                    next.to_le_bytes(),
                    "a copy was lost or reordered"
                );
                *next += 1;
            }
            assert_eq!(session.settle_all(&receipts), Ok(receipts.len()));
            receipts.clear();
        }
    }
}
