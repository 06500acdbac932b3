//! Which sessions exist, and where their inboxes are.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use parking_lot::Mutex;
use topicroute_topic::SubscriptionFilterBuf;

use crate::inbox::Inbox;
use crate::route::Address;
use crate::{OpenError, SessionOptions};

/// The part of a session that publishers never touch.
pub(crate) struct Member {
    pub(crate) client_id: Arc<str>,
    pub(crate) address: Address,
    pub(crate) max_subscriptions: usize,
    /// `None` once the session has ended. It stays locked while the trie changes to agree with it.
    pub(crate) filters: Mutex<Option<AHashSet<SubscriptionFilterBuf>>>,
}

pub(crate) struct Registry<P> {
    /// Inboxes never move, so a publisher reaches one by its slot without a shared lock.
    inboxes: boxcar::Vec<Inbox<P>>,
    directory: Mutex<Directory>,
    max_sessions: usize,
}

#[derive(Default)]
struct Directory {
    members: AHashMap<Arc<str>, Arc<Member>>,
    free_slots: Vec<u32>,
}

impl<P> Registry<P> {
    /// Leaves slot numbers to spare for the sessions that are being taken over.
    const MOST_SESSIONS: usize = 1 << 31;

    pub(crate) fn new(max_sessions: usize) -> Self {
        let max_sessions = max_sessions.min(Self::MOST_SESSIONS);
        Self { inboxes: boxcar::Vec::new(), directory: Mutex::default(), max_sessions }
    }

    #[inline]
    pub(crate) fn inbox(&self, address: Address) -> &Inbox<P> {
        &self.inboxes[address.slot as usize]
    }

    pub(crate) fn sessions(&self) -> usize {
        self.directory.lock().members.len()
    }

    /// Adds a session, and has `end` end any that it displaces.
    pub(crate) fn admit(
        &self,
        client_id: &str,
        options: &SessionOptions,
        end: impl FnOnce(&Member),
    ) -> Result<Arc<Member>, OpenError> {
        let client_id: Arc<str> = client_id.into();
        let mut directory = self.directory.lock();
        let members = &directory.members;
        if members.len() >= self.max_sessions && !members.contains_key(&client_id) {
            return Err(OpenError::TooManySessions { limit: self.max_sessions });
        }
        let slot = directory.free_slots.pop();
        let slot = slot.unwrap_or_else(|| self.inboxes.push(Inbox::new()) as u32);
        let member = Arc::new(Member {
            client_id: Arc::clone(&client_id),
            address: Address { slot, generation: self.inboxes[slot as usize].open(options) },
            max_subscriptions: options.subscriptions,
            filters: Mutex::new(Some(AHashSet::new())),
        });
        let displaced = directory.members.insert(client_id, Arc::clone(&member));
        // Whoever displaces this session in turn waits here, and so finds every older one ended.
        let taking_over = member.filters.lock();
        drop(directory);
        if let Some(displaced) = displaced {
            end(&displaced);
        }
        drop(taking_over);
        Ok(member)
    }

    /// Forgets a session whose inbox has been closed.
    pub(crate) fn release(&self, member: &Member) {
        let mut directory = self.directory.lock();
        let members = &mut directory.members;
        if members.get(&member.client_id).is_some_and(|listed| listed.address == member.address) {
            members.remove(&member.client_id);
        }
        directory.free_slots.push(member.address.slot);
    }
}
