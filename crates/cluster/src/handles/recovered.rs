//! Taking up what a node's last run left in its router's journal.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio::task::spawn_local;
use topicroute::Portable;

use crate::clients::claims::resume_arrival;
use crate::clients::restore::{Expected, lose};
use crate::clients::state::Clients;
use crate::node::view::HERE;
use crate::types::error::JoinError;
use crate::wire::batch::Lane;
use crate::wire::dialogue::Handover;
use crate::wire::parcel::decode;
use crate::wire::records::{Arrival, Cursor, Key, Origin, Stashed};

#[derive(Default)]
pub(super) struct LastRun {
    pub(super) name: Option<String>,
    pub(super) cursor: Option<Cursor>,
    origins: Vec<(String, Origin)>,
    /// By their stamps, each with its node unless it has yet to be given one.
    unsent: BTreeMap<(u64, Option<String>), Vec<u8>>,
    arrivals: BTreeMap<u64, Arrival>,
    stashed: BTreeMap<(u64, u64), Stashed>,
    handovers: BTreeMap<u64, Handover>,
}

impl LastRun {
    pub(super) fn read(records: &[(Vec<u8>, Vec<u8>)]) -> Result<Self, JoinError> {
        let mut run = Self::default();
        for (key, value) in records {
            run.add(key, value).ok_or_else(|| {
                let key = key[..key.len().min(64)].escape_ascii();
                JoinError::Setting(format!(
                    "the journal's record {key} is damaged, or is a later release's"
                ))
            })?;
        }
        Ok(run)
    }

    fn add(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        fn owned<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
            decode(value)
        }
        match Key::decode(key)? {
            Key::Name => self.name = Some(String::from_utf8(value.to_vec()).ok()?),
            Key::Cursor => self.cursor = Some(owned(value)?),
            Key::Origin(name) => self.origins.push((name, owned(value)?)),
            Key::Unsent(stamp, node) => _ = self.unsent.insert((stamp, Some(node)), value.to_vec()),
            Key::Unrouted(stamp) => _ = self.unsent.insert((stamp, None), value.to_vec()),
            Key::Arrival(token) => _ = self.arrivals.insert(token, owned(value)?),
            Key::Stashed(token, number) => _ = self.stashed.insert((token, number), owned(value)?),
            Key::Handover(token) => _ = self.handovers.insert(token, owned(value)?),
        }
        Some(())
    }

    pub(super) fn last_stamp(&self) -> u64 {
        self.unsent.keys().next_back().map_or(0, |(stamp, _)| *stamp)
    }

    /// For a node that has read the directory, and has sent nothing yet.
    pub(super) fn take_up<P: Portable>(mut self, clients: &Rc<Clients<P>>) {
        let (link, node) = (&*clients.link, &*clients.link.node);
        for (name, origin) in self.origins {
            match link.peers.borrow().contains_key(&name) || name == node.name {
                true => {
                    link.origins.borrow_mut().entry(name).or_default()[Lane::Stream as usize] =
                        origin
                }
                false => node.erase(|| Key::Origin(name)),
            }
        }
        for ((stamp, name), body) in self.unsent {
            let Some(name) = name else {
                node.add_undecided(&mut node.outbox.lock(), body, Some(stamp));
                continue;
            };
            match link.peer(&name, |peer| peer.key).or((name == node.name).then_some(HERE)) {
                Some(key) => node.send_item(key, Some(stamp), &body, true),
                None => node.erase(|| Key::Unsent(stamp, name)),
            }
        }
        for (token, arrival) in self.arrivals {
            // Each keeps its number. Those at QoS 0 were not kept, and empty ones stand for them.
            let mut so_far = Vec::new();
            for ((_, number), stashed) in
                self.stashed.extract_if((token, 0)..=(token, u64::MAX), |_, _| true)
            {
                let gap = Stashed {
                    origin: String::new(),
                    lane: Lane::Core,
                    stamp: 0,
                    body: Bytes::new(),
                };
                so_far.resize(number.saturating_sub(1).min(1 << 24) as usize, gap);
                so_far.push(stashed);
            }
            Expected::again(link, token, &arrival).open(so_far);
            spawn_local(resume_arrival(clients, (token, arrival), self.handovers.remove(&token)));
        }
        for (token, handover) in self.handovers {
            handover.session.unpack().inspect(|saved| lose(node, saved));
            node.erase(|| Key::Handover(token));
        }
    }
}
