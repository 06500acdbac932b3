//! What a node of a cluster, or another broker's plug-in, asks of its router.

use super::*;

const JOBS: &str = "$share/g/jobs";

fn lasting() -> SessionOptions {
    SessionOptions::new().detach_on_drop(true).hold_until_settled(true)
}

#[test]
fn a_message_for_chosen_groups_reaches_only_those_and_names_the_missed() {
    let router = Router::builder().build();
    let sessions = ["jobs", JOBS, "$share/h/jobs"].map(|it| open(&router, it, &[it]));
    let names = || [JOBS, "$share/gone/jobs"].map(|it| Arc::new(filter(it).to_owned()));
    for (chosen, queued) in
        [(Chosen::groups(names()), [0, 1, 0]), (Chosen::groups(names()).and_plain(), [1, 2, 0])]
    {
        router.publish(message("jobs", 1).audience(Audience::Chosen(&chosen))).unwrap();
        assert_eq!(sessions.each_ref().map(|it| it.queued().unwrap()), queued);
        assert_eq!(Vec::from_iter(chosen.missed()), [filter("$share/gone/jobs")]);
    }
}

#[test]
fn only_a_message_for_everyone_counts_as_unmatched() {
    let router = Router::builder().build();
    for audience in [Audience::Plain, Audience::Group(filter(JOBS)), Audience::Everyone] {
        router.publish(message("jobs", 1).audience(audience)).unwrap();
    }
    assert_eq!(router.stats().unmatched, 1);
}

#[test]
fn a_session_that_is_taken_brings_its_groups_copies_and_leaves_nothing() {
    let (old, new) = (Router::builder().build(), Router::builder().build());
    let mut moving = old.open("moving", lasting()).unwrap();
    moving.subscribe(filter(JOBS), PLAIN.qos(AtLeastOnce)).unwrap();
    (1..=2).for_each(|n| _ = old.publish(message("jobs", n).qos(AtLeastOnce)).unwrap());
    let (receipt, staying) =
        (moving.try_recv().unwrap().unwrap().receipt(), open(&old, "staying", &[JOBS]));

    let saved = old.take_session("moving").unwrap();
    assert!(moving.try_recv().is_err() && old.take_session("moving").is_none());
    let stats = old.stats();
    assert_eq!((staying.queued(), stats.sessions, stats.queued, stats.dropped()), (Ok(0), 1, 0, 0));
    new.restore_sessions([(saved, lasting())], |_, result| assert!(result.is_ok()));
    let mut moved = new.resume("moving", lasting()).unwrap();
    let [first, second] = [(); 2].map(|()| moved.try_recv().unwrap().unwrap());
    assert_eq!(
        (first.receipt(), first.is_redelivery(), second.payload()),
        (receipt, true, &Number(2))
    );
}

#[test]
fn a_hook_hears_when_a_group_gains_its_first_attached_member_or_loses_its_last() {
    let (router, (sender, heard)) = (Router::builder().build(), mpsc::channel());
    router.on_attendance(move |group| sender.send(group.to_string()).unwrap());
    let has_heard = || heard.try_iter().inspect(|group| assert_eq!(group, JOBS)).count() > 0;
    let first = open_with(&router, "first", &[JOBS], lasting());
    assert!(has_heard());
    open(&router, "second", &[JOBS]).end();
    assert!(!has_heard());
    drop(first);
    assert!(has_heard() && router.group(filter(JOBS)).unwrap().attached_members == 0);
    let _first = router.resume("first", lasting()).unwrap();
    assert!(has_heard());
}

#[test]
fn a_detached_session_can_be_unsubscribed() {
    let router = Router::builder().build();
    drop(open_with(&router, "away", &["jobs", JOBS], lasting()));
    for (client_id, outcome) in [
        ("away", Unsubscribed::Removed),
        ("away", Unsubscribed::Absent),
        ("nobody", Unsubscribed::Absent),
    ] {
        assert_eq!(
            ["jobs", JOBS].map(|it| router.unsubscribe(client_id, filter(it))),
            [outcome; 2]
        );
    }
    assert_eq!(
        (router.publish(message("jobs", 1)).unwrap().matches, router.stats().detached_sessions),
        (0, 1)
    );
}
