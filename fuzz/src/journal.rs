//! The journal's decoder, on a valid journal that the input has changed. Whatever it accepts must be
//! a router that works, whose own journal is accepted in turn, and that can be emptied.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use topicroute::{
    Journal, Message, QoS, RecoveryError, Router, SessionOptions, SubscriptionFilter,
    SubscriptionId, SubscriptionOptions, TopicName,
};

type Records = BTreeMap<Vec<u8>, Vec<u8>>;

const OPTIONS: SessionOptions = SessionOptions::new().hold_until_settled(true);

static VALID: LazyLock<Records> = LazyLock::new(|| {
    let mut records = Records::new();
    let (router, mut journal) = recover(&records).unwrap();
    publish(&router, "a/1");
    publish(&router, "a/2");
    for client_id in ["x", "y"] {
        let options = OPTIONS.principal("ann").session_expiry(Duration::from_secs(1 << 30));
        let mut session = router.resume(client_id, options).unwrap();
        for (id, filter) in (1..).zip(["a/#", "+/+", "$share/g/b"]) {
            let options =
                SubscriptionOptions::new().qos(QoS::ExactlyOnce).id(SubscriptionId::new(id));
            session.subscribe(SubscriptionFilter::new(filter).unwrap(), options).unwrap();
        }
        session.try_recv().unwrap();
    }
    ["a/3", "b", "b"].into_iter().for_each(|topic| publish(&router, topic));
    router.put_record(b"key", b"value");
    commit(&mut journal, &mut records);
    records
});

/// Each four bytes are one change: what to do, to which record, where, and with which byte.
pub fn check(input: &[u8]) {
    topicroute_broker::offline::check_record(input);
    let mut records = VALID.clone();
    for &[action, record, place, byte] in input.as_chunks().0.iter().take(32) {
        let Some((key, value)) = records.iter().nth(usize::from(record) % records.len().max(1))
        else {
            break;
        };
        let (mut key, mut value) = (key.clone(), value.clone());
        if action & 8 == 0 {
            records.remove(&key);
        }
        let bytes = if action & 4 == 0 { &mut value } else { &mut key };
        let place = usize::from(place) % (bytes.len() + 1);
        match action & 3 {
            0 => continue,
            1 => bytes.insert(place, byte),
            2 => bytes.truncate(place),
            _ => bytes.iter_mut().skip(place).take(1).for_each(|old| *old = byte),
        }
        records.insert(key, value);
    }
    let Ok((router, mut journal)) = recover(&records) else { return };
    router.maintain();
    publish(&router, "b");
    for saved in Vec::from_iter(router.export_sessions()) {
        let options = OPTIONS.principal(saved.principal.as_deref());
        let mut session = router.resume(&saved.client_id, options).unwrap();
        let receipts =
            [(); 3].map(|()| session.try_recv().unwrap().and_then(|copy| copy.receipt()));
        receipts[1].map(|receipt| session.settle(receipt));
    }
    commit(&mut journal, &mut records);

    let (router, mut journal) = recover(&records).unwrap();
    Vec::from_iter(router.export_sessions()).iter().for_each(|it| _ = router.end(&it.client_id));
    for stored in Vec::from_iter(router.export_retained()) {
        router.publish(Message::new(&stored.topic, "".into()).retain(true).by_broker()).unwrap();
    }
    router.maintain();
    commit(&mut journal, &mut records);
    assert!(records.keys().all(|key| matches!(key[0], 0 | 4)), "{records:?}");
}

fn recover(records: &Records) -> Result<(Router, Journal), RecoveryError> {
    let router = Router::builder().memory_budget(64 << 20).build();
    let (journal, _) = router.recover(records.iter().map(Ok::<_, Infallible>))?;
    Ok((router, journal))
}

fn publish(router: &Router, topic: &str) {
    let message = Message::new(TopicName::new(topic).unwrap(), "1".into()).sender("z").retain(true);
    router.publish(message.qos(QoS::AtLeastOnce).expires_in(Duration::from_secs(1 << 30))).unwrap();
}

fn commit(journal: &mut Journal, records: &mut Records) {
    let commit = journal.next_commit(Duration::ZERO).unwrap();
    for (key, value) in commit.changes() {
        match value {
            Some(value) => records.insert(key.to_vec(), value.to_vec()),
            None => records.remove(key),
        };
    }
    commit.confirm();
}
