//! Each fault gets its name, and whatever the standard allows gets none.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use topicroute::QoS;
use topicroute_cli::document::Document;
use topicroute_wire::Publish;

use super::{Outgoing, Presence, Sent, Tracker};
use crate::scenario::{Body, Defaults, Draft, Namespace, Recipe, Scale};

const SCENARIO: &str = r#"
    devices = [
        { name = "source", count = 2, will = { topic = "a/will" }, publish = [{ topic = "a/kept", rate = 1, retain = true }] },
        { name = "plain", count = 1, filters = ["a/+"] },
        { name = "overlapping", count = 1, filters = ["o/+", "o/#"] },
        { name = "worker", count = 2, filters = ["$share/g/jobs"] },
    ]"#;
const PLAIN: usize = 2;
const OVERLAPPING: usize = 3;
const WORKERS: [usize; 2] = [4, 5];

struct Run(Tracker);

struct Message {
    sent: Arc<Sent>,
    payload: Vec<u8>,
}

impl Message {
    fn copy(&self) -> Publish<'_> {
        Publish {
            topic: &self.sent.topic,
            qos: self.sent.qos,
            payload: &self.payload,
            ..Publish::default()
        }
    }
}

impl Run {
    fn new() -> Self {
        let recipe = Recipe::new(Document::new("test", SCENARIO), "test", Path::new("")).unwrap();
        let (scale, namespace) = (Scale::new(1.0), Namespace::new(None, false).unwrap());
        let defaults = Defaults { qos: (None, QoS::ExactlyOnce), payload_size: (None, 16) };
        let fleet =
            recipe.fleet(&recipe.generate(scale, 1).unwrap(), (scale, 1), namespace, defaults);
        let mut tracker =
            Tracker::new(&Arc::new(fleet.unwrap()), true, Duration::from_secs(10)).unwrap();
        (0..6).for_each(|member| tracker.set_presence(member, Presence::Subscribed));
        Self(tracker)
    }

    fn send(&mut self, member: usize, topic: &str, qos: QoS) -> Message {
        let draft = Draft {
            retain: topic == "a/kept",
            ..Draft::new(topic.to_owned(), Body::Sized(20), qos)
        };
        let (outgoing, mut payload) =
            (Outgoing { draft, planned: None, responds_to: None }, Vec::new());
        self.0.tally.start(member);
        Message { sent: self.0.publish(member, outgoing, 0, &mut payload), payload }
    }

    fn publish(&mut self, topic: &str) -> Message {
        let message = self.send(0, topic, QoS::AtLeastOnce);
        self.0.acknowledge(&message.sent);
        message
    }

    fn deliver(&mut self, member: usize, messages: &[&Message]) {
        messages.iter().for_each(|message| _ = self.0.receive(member, &message.copy(), 1));
    }

    fn verdict(mut self) -> String {
        self.0.close();
        let tally = &self.0.tally;
        assert_eq!((tally.required, tally.droppable), (0, 0));
        let found = tally
            .faults()
            .by_kind()
            .into_iter()
            .chain(tally.drops())
            .filter(|&(_, count)| count > 0);
        Vec::from_iter(found.map(|(kind, count)| format!("{count} {kind}"))).join(", ")
    }
}

/// The verdict when a message goes out on each topic, and those with these numbers come to `member`.
fn verdict(topics: &[&str], member: usize, arrivals: &[usize]) -> String {
    let mut run = Run::new();
    let messages = Vec::from_iter(topics.iter().map(|topic| run.publish(topic)));
    run.deliver(member, &Vec::from_iter(arrivals.iter().map(|&number| &messages[number])));
    run.verdict()
}

#[test]
fn copies_are_judged_by_their_number_and_their_order_on_one_topic() {
    let (same, apart) = (["a/1"; 3], ["a/1", "a/2", "a/3"]);
    assert_eq!(verdict(&same, PLAIN, &[0, 1, 2]), "");
    assert_eq!(verdict(&same, PLAIN, &[0, 2]), "1 lost");
    assert_eq!(verdict(&same, PLAIN, &[0, 1, 0, 2]), "1 duplicated");
    assert_eq!(verdict(&same, PLAIN, &[1, 1, 2]), "1 lost, 1 duplicated");
    assert_eq!(verdict(&same, PLAIN, &[2, 0, 1]), "2 reordered");
    assert_eq!(verdict(&apart, PLAIN, &[2, 1, 0]), "");
    assert_eq!(verdict(&["a/1"], OVERLAPPING, &[0]), "1 lost, 1 mismatched");
}

#[test]
fn only_one_publishers_messages_at_one_qos_have_an_order() {
    for (publisher, qos) in [(1, QoS::AtLeastOnce), (0, QoS::AtMostOnce)] {
        let mut run = Run::new();
        let (first, second) = (run.publish("a/1"), run.send(publisher, "a/1", qos));
        run.deliver(PLAIN, &[&second, &first]);
        assert_eq!(run.verdict(), "");
    }
}

#[test]
fn overlapping_filters_get_one_copy_or_one_each() {
    for (arrivals, wanted) in [
        (&[0, 1][..], ""),
        (&[0, 1, 0, 1], ""),
        (&[0, 0, 0, 1], "1 duplicated"),
        (&[1, 1], "1 lost"),
    ] {
        assert_eq!(verdict(&["o/1"; 2], OVERLAPPING, arrivals), wanted);
    }
}

#[test]
fn a_group_gets_one_copy_in_any_order() {
    assert_eq!(verdict(&["jobs"; 2], WORKERS[1], &[1, 0]), "");
    let mut run = Run::new();
    let message = run.publish("jobs");
    WORKERS.iter().for_each(|&worker| run.deliver(worker, &[&message]));
    assert_eq!(run.verdict(), "1 duplicated");
}

#[test]
fn only_qos_1_may_come_again_and_only_as_a_resend() {
    for (qos, wanted) in [(QoS::AtLeastOnce, ""), (QoS::ExactlyOnce, "1 duplicated")] {
        let mut run = Run::new();
        let message = run.send(0, "a/1", qos);
        run.deliver(PLAIN, &[&message]);
        run.0.receive(PLAIN, &Publish { is_duplicate: true, ..message.copy() }, 1);
        assert_eq!(run.verdict(), wanted);
    }
}

#[test]
fn what_a_subscriber_misses_depends_on_its_session() {
    for (presence, qos, wanted) in [
        (Presence::Away, QoS::AtLeastOnce, "2 lost"),
        (Presence::Away, QoS::AtMostOnce, "1 subscriber_left"),
        (Presence::Absent, QoS::AtLeastOnce, "1 subscriber_left"),
    ] {
        let mut run = Run::new();
        run.send(0, "a/1", qos);
        run.0.set_presence(PLAIN, presence);
        run.send(0, "a/1", qos);
        assert_eq!(run.verdict(), wanted);
    }
}

#[test]
fn a_message_that_was_never_acknowledged_may_come_or_not() {
    let mut run = Run::new();
    let messages = [(); 2].map(|()| run.send(0, "a/1", QoS::AtLeastOnce));
    messages.iter().for_each(|message| run.0.withdraw(&message.sent));
    run.deliver(PLAIN, &[&messages[1]]);
    assert_eq!((run.0.tally.all_in_flight, run.verdict()), (0, String::new()));
}

#[test]
fn a_changed_copy_is_mismatched_and_another_runs_is_passed_over() {
    let (mut run, other) = (Run::new(), Run::new().publish("a/1"));
    let messages = [(); 3].map(|()| run.publish("a/1"));
    run.deliver(PLAIN, &[&other]);
    run.0.receive(PLAIN, &Publish { topic: "a/2", ..messages[0].copy() }, 1);
    run.0.receive(PLAIN, &Publish { payload: &messages[1].payload[..18], ..messages[1].copy() }, 1);
    run.0.receive(PLAIN, &Publish { response_topic: Some("x"), ..messages[2].copy() }, 1);
    assert_eq!((run.0.tally.foreign_messages, run.verdict()), (1, "3 mismatched".to_owned()));
}

#[test]
fn a_will_has_to_come_just_when_its_connection_is_lost() {
    for (is_cut, comes, wanted) in
        [(true, true, ""), (true, false, "1 lost"), (false, true, "1 mismatched")]
    {
        let mut run = Run::new();
        let will = run.0.write_will(0, 1).unwrap();
        if is_cut {
            run.0.expect_will(0, &will, 0);
        }
        if comes {
            run.0.receive(
                PLAIN,
                &Publish { topic: "a/will", payload: &will.payload, ..Publish::default() },
                1,
            );
        }
        assert_eq!(run.verdict(), wanted);
    }
}

#[test]
fn a_stored_message_has_to_be_replayed_unless_others_use_its_topic() {
    for (replay, wanted) in [(Some(true), ""), (None, "1 mismatched"), (Some(false), "")] {
        let (mut run, foreign) = (Run::new(), Run::new().publish("a/kept"));
        let own = run.publish("a/kept");
        run.deliver(PLAIN, &[&own]);
        run.0.expect_replays(PLAIN);
        if let Some(is_own) = replay {
            run.0.receive(
                PLAIN,
                &Publish { retain: true, ..if is_own { own.copy() } else { foreign.copy() } },
                1,
            );
        }
        assert_eq!((run.0.may_retain("a/kept"), &*run.verdict()), (replay != Some(false), wanted));
    }
}

#[test]
fn entries_that_need_no_copy_do_not_pile_up() {
    let mut run = Run::new();
    run.0.set_presence(PLAIN, Presence::Absent);
    let first = run.publish("a/1");
    let draft = Draft::new("a/1".to_owned(), Body::Sized(16), QoS::AtMostOnce);
    run.0.tally.start(0);
    run.0.publish(
        0,
        Outgoing { draft, planned: None, responds_to: None },
        11_000_000_000,
        &mut Vec::new(),
    );
    assert_eq!(Arc::strong_count(&first.sent), 1);
}
