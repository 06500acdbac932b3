//! Taking up the wills and the handshakes that the last run left in the journal.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use topicroute::{Recovered, Reservation};
use topicroute_cluster::is_cluster_record;

use crate::broker::Broker;
use crate::clients::Unfinished;
use crate::handshakes::Handshakes;
use crate::records::{Owner, Record, StoredWill};
use crate::wills::Will;

/// For a broker whose router has just been recovered. On an error it has changed nothing.
pub(crate) fn recover(
    broker: &Broker,
    recovered: &Recovered,
    now: (Instant, SystemTime),
) -> Result<()> {
    let (mut clients, mut wills, mut last_owner) = (BTreeMap::new(), Vec::new(), 0);
    let owner = |number| Owner { router: broker.router.clone(), number };
    for (key, value) in recovered.records.iter().filter(|(key, _)| !is_cluster_record(key)) {
        let damaged =
            || format!("its record {} is malformed", key[..key.len().min(64)].escape_ascii());
        let (number, record) = Record::decode(key, value).with_context(damaged)?;
        last_owner = last_owner.max(number);
        match (record, clients.get_mut(&number)) {
            (Record::Will(will), _) => wills.push((number, will)),
            (Record::Client(client_id), _) => {
                clients.insert(number, (client_id, Handshakes::recovered(owner(number))));
            }
            (record, Some((_, handshakes))) => handshakes.restore(&record).with_context(damaged)?,
            (_, None) => bail!(damaged()),
        }
    }
    let needed =
        clients.values().map(|(id, handshakes)| Unfinished::cost(id, handshakes)).sum::<usize>()
            + wills.iter().map(|(_, will)| cost(will)).sum::<usize>();
    let (used, budget) = (broker.router.stats().memory_used, broker.router.memory_budget());
    ensure!(
        needed == 0 || used + needed <= budget,
        "its wills and handshakes do not fit the memory budget of {budget} bytes: raise that"
    );
    let reserve = |bytes| -> Result<Reservation> {
        let mut memory = broker.router.reserve_state(0)?;
        memory.force_resize(bytes);
        Ok(memory)
    };

    broker.owners.store(last_owner, Relaxed);
    for (client_id, handshakes) in clients.into_values() {
        match broker.router.session_key(client_id).filter(|_| !handshakes.is_empty()) {
            Some(session) => {
                let _memory = Some(reserve(Unfinished::cost(client_id, &handshakes))?);
                broker.clients.restore(client_id, Unfinished { session, handshakes, _memory });
            }
            None => handshakes.erase(),
        }
    }
    let due = |will: &StoredWill<'_>| will.due.unwrap_or(recovered.stopped_at + will.delay);
    wills.sort_by_key(|(_, will)| due(will));
    for (number, stored) in wills {
        // The wall clock may have been set back.
        let time_left = due(&stored).duration_since(now.1).unwrap_or_default().min(stored.delay);
        let will = Box::new(Will {
            _memory: reserve(cost(&stored))?,
            owner: Some(owner(number)),
            client_id: stored.client_id.into(),
            principal: stored.principal.map(Into::into),
            topic: stored.topic.to_owned(),
            content: stored.content.clone(),
            qos: stored.qos,
            retain: stored.retain,
            lifetime: stored.lifetime,
            delay: stored.delay,
        });
        if stored.due.is_none() {
            will.save(stored.delay, Some(due(&stored)));
        }
        broker.wills.schedule(will, now.0 + time_left);
    }
    Ok(())
}

fn cost(will: &StoredWill<'_>) -> usize {
    Will::cost(will.client_id, will.principal, will.topic, &will.content)
}
