//! Calls through the C interface, beside the same in Rust. Each goes through a pointer to its function, so
//! none is inlined. Both sides take bytes, as from a packet, read every result, and must agree.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::slice;
use std::time::Instant;

use topicroute::{
    QoS, RetainHandling, SessionOptions, SubscriptionFilter, TopicFilter, TopicName, trie,
};
use topicroute_benches::engine::{BATCH, Digest, timed_topics};
use topicroute_benches::ratios::Ratios;
use topicroute_ffi::*;
use topicroute_loadgen::{Scenario, Workload};

const ROUNDS: usize = 9;
const ROUND_SECONDS: f64 = 0.8;

#[inline(always)]
fn name(topic: &str) -> &TopicName {
    TopicName::from_bytes(topic.as_bytes()).unwrap()
}

/// What a function sets.
#[inline(always)]
fn result<T>(call: impl FnOnce(Option<&mut MaybeUninit<T>>) -> Status) -> T {
    let mut out = MaybeUninit::uninit();
    assert_eq!(call(Some(&mut out)), TOPICROUTE_OK);
    // SAFETY: It has succeeded.
    unsafe { out.assume_init() }
}

fn handle<T>(make: impl FnOnce(Option<&mut MaybeUninit<*mut T>>) -> Status) -> Box<T> {
    // SAFETY: Each handle is a box.
    unsafe { Box::from_raw(result(make)) }
}

/// Seconds for one pass, and what it found.
#[inline(never)]
fn time(pass: &mut impl FnMut(&mut Digest)) -> (f64, Digest) {
    let (started, mut digest) = (Instant::now(), Digest::default());
    pass(&mut digest);
    (started.elapsed().as_secs_f64(), digest)
}

/// The two take turns within each round, so that a drift in the machine's speed is the same for both.
fn compare(mut c: impl FnMut(&mut Digest), mut rust: impl FnMut(&mut Digest)) -> Vec<f64> {
    let mut first = None;
    let round = |_| {
        let (mut in_c, mut in_rust) = (0.0, 0.0);
        while in_c + in_rust < ROUND_SECONDS {
            let ((c, found), (rust, expected)) = (time(&mut c), time(&mut rust));
            assert!(found == expected && found.matches > 0);
            assert_eq!(*first.get_or_insert(found), found, "two passes disagree");
            (in_c, in_rust) = (in_c + c, in_rust + rust);
        }
        in_c / in_rust
    };
    (0..ROUNDS).map(round).collect()
}

#[inline(always)]
fn add_all(digest: &mut Digest, topic: usize, matches: Matches) {
    // SAFETY: There has been no call on their matcher since.
    let values = unsafe { slice::from_raw_parts(matches.values, matches.count) };
    values.iter().for_each(|&value| digest.add(topic, value));
}

fn matching(workload: &Workload, topics: &[&str]) -> [Vec<f64>; 2] {
    let (ours, trie) = (trie::Trie::new(), handle(|out| topicroute_trie_new(out)));
    for (subscriber, filter) in workload.subscriptions() {
        ours.insert(TopicFilter::new(filter).unwrap(), subscriber as u64);
        // SAFETY: The text is a borrowed string's.
        result(|out| unsafe {
            topicroute_trie_insert(Some(&trie), filter.into(), subscriber as u64, out)
        });
    }
    let mut own = ours.matcher();
    let mut matcher = handle(|out| topicroute_matcher_new(Some(&trie), out));
    let one: unsafe extern "C" fn(Option<&mut Matcher>, _, Option<&mut MaybeUninit<Matches>>) -> _ =
        black_box(topicroute_match);
    let each = |digest: &mut Digest| {
        for (index, &topic) in topics.iter().enumerate() {
            // SAFETY: The text is a borrowed string's.
            add_all(
                digest,
                index,
                result(|out| unsafe { one(Some(&mut matcher), topic.into(), out) }),
            );
        }
    };
    let singly = compare(each, |digest| {
        for (index, topic) in topics.iter().enumerate() {
            own.for_each_match(name(topic), |value| digest.add(index, value));
        }
    });

    let many: unsafe extern "C" fn(Option<&mut Matcher>, _, _, _) -> _ =
        black_box(topicroute_match_batch);
    let batches = |digest: &mut Digest| {
        let (mut texts, mut found) =
            (Vec::with_capacity(BATCH), Vec::<Matches>::with_capacity(BATCH));
        for (batch, first) in topics.chunks(BATCH).zip((0..).step_by(BATCH)) {
            texts.clear();
            texts.extend(batch.iter().map(|&topic| Text::from(topic)));
            // SAFETY: Both vectors have room for the batch, and the call sets the second's items.
            unsafe {
                assert_eq!(
                    many(Some(&mut matcher), texts.as_ptr(), batch.len(), found.as_mut_ptr()),
                    TOPICROUTE_OK
                );
                found.set_len(batch.len());
            }
            (first..).zip(&found).for_each(|(index, &matches)| add_all(digest, index, matches));
        }
    };
    [
        singly,
        compare(batches, |digest| {
            let mut names = Vec::with_capacity(BATCH);
            for (batch, first) in topics.chunks(BATCH).zip((0..).step_by(BATCH)) {
                names.clear();
                names.extend(batch.iter().map(|topic| name(topic)));
                own.for_each_match_in_batch(&names, |index, value| {
                    digest.add(first + index, value)
                });
            }
        }),
    ]
}

/// What a broker reads of each recipient, as one number. `extras` is the size of its identifiers and group.
#[inline(always)]
fn copy(session: usize, qos: u8, retain: bool, extras: usize) -> u64 {
    (session as u64) << 3 ^ u64::from(qos) << 1 ^ u64::from(retain) ^ (extras as u64) << 24
}

fn routing(workload: &Workload, topics: &[&str]) -> Vec<f64> {
    let (ours, router) = (
        topicroute::Router::builder().sample_one_in(0).build(),
        handle(|out| topicroute_router_new(None, out)),
    );
    let (mut sessions, options) =
        (Vec::new(), topicroute::SubscriptionOptions::new().retain_handling(RetainHandling::Never));
    for (subscriber, filter) in workload.subscriptions() {
        if subscriber == sessions.len() {
            let id = &*subscriber.to_string();
            // SAFETY: The text is a borrowed string's.
            let session = handle(|out| unsafe {
                topicroute_session_open(Some(&router), id.into(), true, out, None)
            });
            sessions.push((session, ours.open(id, SessionOptions::new()).unwrap()));
        }
        let (c, rust) = &sessions[subscriber];
        rust.subscribe(SubscriptionFilter::new(filter).unwrap(), options).unwrap();
        // SAFETY: The text is a borrowed string's.
        result(|out| unsafe { topicroute_subscribe(Some(c), filter.into(), None, out) });
    }
    let (mut publisher, mut own) =
        (handle(|out| topicroute_publisher_new(Some(&router), out)), ours.publisher());
    let route: unsafe extern "C" fn(
        Option<&mut Publisher>,
        Option<&Message>,
        Option<&mut MaybeUninit<Recipients>>,
    ) -> _ = black_box(topicroute_route);
    // A broker learns these from a packet, so the compiler must not know them.
    let (qos, retain) = black_box((QoS::AtLeastOnce, false));
    let c = |digest: &mut Digest| {
        for (index, &topic) in topics.iter().enumerate() {
            let message = Message {
                topic: topic.into(),
                sender: "".into(),
                qos: qos as u8,
                retain,
                is_by_broker: false,
            };
            // SAFETY: The texts are borrowed strings', and the recipients are read before the next call.
            let recipients = unsafe {
                let Recipients { items, count } =
                    result(|out| route(Some(&mut publisher), Some(&message), out));
                slice::from_raw_parts(items, count)
            };
            for it in recipients {
                let extras = it.subscription_id_count as usize + it.group.length;
                digest.add(index, copy(it.session.index as usize, it.qos, it.retain, extras));
            }
        }
    };
    compare(c, |digest| {
        for (index, topic) in topics.iter().enumerate() {
            let message = topicroute::Message::new(name(topic), "").qos(qos).retain(retain);
            let visit = |it: topicroute::Recipient<'_>, _: &_| {
                let extras = it.subscription_ids.len() + it.group.map_or(0, |it| it.as_str().len());
                digest.add(index, copy(it.session.index(), it.qos as u8, it.retain, extras));
            };
            own.route(message, visit).unwrap();
        }
    })
}

fn main() {
    let mut ratios = Ratios::default();
    for scenario in [Scenario::Fleet, Scenario::Hot, Scenario::Wild] {
        let workload = Workload::generate(scenario, 1.0, 1);
        let topics = timed_topics(&workload, scenario);
        let [singly, in_batches] = matching(&workload, &topics);
        for (call, rounds) in
            [("a match", singly), ("a batch", in_batches), ("a route", routing(&workload, &topics))]
        {
            ratios.add(format!("`{}`, {call}", scenario.name()), "Rust", rounds);
        }
    }
    println!("{ratios}");
}
