//! Opening, resuming, detaching and ending.

use std::sync::atomic::Ordering::Relaxed;

use arcstr::ArcStr;

use super::subscriptions::Subscriptions;
use crate::effects::Effects;
use crate::inbox::{Inbox, Link};
use crate::keys::Connection;
use crate::router::Core;
use crate::sync::MutexGuard;
use crate::{DropReason, OpenError, QoS, SessionEnded, SessionKey, SessionOptions};

/// What opening does about a session that the client id has already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    End,
    Resume,
    Refuse,
}

/// A new connection to a session.
pub(crate) struct Attachment {
    pub(crate) client_id: ArcStr,
    pub(crate) key: SessionKey,
    number: u32,
    pub(crate) is_resumed: bool,
    pub(crate) detaches_on_drop: bool,
}

impl Attachment {
    #[inline]
    pub(crate) fn connection(&self) -> Connection {
        Connection { slot: self.key.slot, number: self.number }
    }
}

impl<P> Core<P> {
    /// `prepare` runs before anyone else can use the session.
    pub(crate) fn open(
        &self,
        client_id: &str,
        options: &SessionOptions,
        existing: Existing,
        prepare: impl FnOnce(&Attachment, &mut Subscriptions, &mut Effects<'_, P>),
    ) -> Result<Attachment, OpenError> {
        let mut effects = Effects::new(self);
        let mut names = self.sessions.names(client_id);
        let older = names.get(client_id).copied();
        let (slot, displaced) = match (older, existing) {
            (Some(_), Existing::Refuse) => return Err(OpenError::AlreadyOpen),
            (Some(slot), Existing::Resume) => (slot, None),
            (Some(slot), Existing::End) => {
                let subscriptions = self.sessions.subscriptions(slot);
                self.relink(&mut self.sessions.inbox(slot).lock(), Link::Vacant, &mut effects);
                (self.sessions.take_slot(), Some((slot, subscriptions)))
            }
            (None, _) => self.sessions.count_in().map(|()| (self.sessions.take_slot(), None))?,
        };
        let is_resumed = older == Some(slot);
        // No cycle comes of holding two sessions' locks: whoever else holds that of a free slot
        // waits for no other.
        let mut subscriptions = self.sessions.subscriptions(slot);
        subscriptions.quota = options.quota;

        let mut inbox = self.sessions.inbox(slot).lock();
        if !is_resumed {
            inbox.occupy(client_id);
        }
        let was_detached = self.relink(&mut inbox, Link::Attached, &mut effects);
        inbox.connect(options.inbox, &mut effects);
        let key = inbox.key();
        let attachment = Attachment {
            client_id: inbox.client_id().clone(),
            key,
            number: inbox.connection().number,
            is_resumed,
            detaches_on_drop: options.detaches_on_drop,
        };
        drop(inbox);

        if !is_resumed {
            names.remove(client_id);
            names.insert(attachment.client_id.clone(), slot);
        }
        drop(names);
        if was_detached {
            subscriptions.groups().for_each(|name| self.groups.set_attached(name, key, true));
        }
        if let Some((slot, subscriptions)) = displaced {
            self.dismantle(slot, subscriptions, &mut effects);
        }
        prepare(&attachment, &mut subscriptions, &mut effects);
        Ok(attachment)
    }

    pub(crate) fn detach(&self, connection: Connection) -> Result<(), SessionEnded> {
        let mut effects = Effects::new(self);
        let subscriptions = self.sessions.subscriptions(connection.slot);
        self.detach_locked(connection, &subscriptions, &mut effects)
    }

    pub(crate) fn detach_locked(
        &self,
        connection: Connection,
        subscriptions: &Subscriptions,
        effects: &mut Effects<'_, P>,
    ) -> Result<(), SessionEnded> {
        let mut inbox = self.sessions.inbox(connection.slot).lock();
        match inbox.check(connection) {
            Ok(()) | Err(SessionEnded::Overflowed) => {}
            Err(ended) => return Err(ended),
        }
        self.relink(&mut inbox, Link::Detached, effects);
        let key = inbox.key();
        drop(inbox);
        subscriptions.groups().for_each(|name| self.groups.set_attached(name, key, false));
        Ok(())
    }

    /// Ends the session whose latest connection this is if its link `is_due`, and says whether it did.
    pub(crate) fn end(&self, connection: Connection, is_due: fn(Link) -> bool) -> bool {
        let (slot, mut effects) = (connection.slot, Effects::new(self));
        let lock_if_current = || {
            let inbox = self.sessions.inbox(slot).lock();
            (inbox.connection() == connection && is_due(inbox.link())).then_some(inbox)
        };
        let Some(client_id) = lock_if_current().map(|inbox| inbox.client_id().clone()) else {
            return false;
        };
        let names = self.sessions.names(&client_id);
        let subscriptions = self.sessions.subscriptions(slot);
        let Some(mut inbox) = lock_if_current() else { return false };
        let was_revoked = inbox.link() == Link::Revoked;
        self.relink(&mut inbox, Link::Vacant, &mut effects);
        drop(inbox);
        if was_revoked {
            self.sessions.free_slot(slot);
            return false;
        }
        self.sessions.forget(names, &client_id);
        self.dismantle(slot, subscriptions, &mut effects);
        true
    }

    /// Ends the session of `client_id`, and says whether there was one.
    pub(crate) fn revoke(&self, client_id: &str) -> bool {
        let mut effects = Effects::new(self);
        let names = self.sessions.names(client_id);
        let Some(&slot) = names.get(client_id) else { return false };
        let subscriptions = self.sessions.subscriptions(slot);
        let mut inbox = self.sessions.inbox(slot).lock();
        let link = if inbox.link() == Link::Detached { Link::Vacant } else { Link::Revoked };
        self.relink(&mut inbox, link, &mut effects);
        drop(inbox);
        self.sessions.forget(names, client_id);
        self.dismantle(slot, subscriptions, &mut effects);
        true
    }

    /// Keeps the count of detached sessions, and says whether this was one.
    fn relink(&self, inbox: &mut Inbox<P>, link: Link, effects: &mut Effects<'_, P>) -> bool {
        let was_detached = inbox.link() == Link::Detached;
        match (was_detached, link == Link::Detached) {
            (false, true) => _ = self.sessions.detached.fetch_add(1, Relaxed),
            (true, false) => _ = self.sessions.detached.fetch_sub(1, Relaxed),
            _ => {}
        }
        inbox.set_link(link, effects);
        was_detached
    }

    /// Takes apart a session that has been fenced. It leaves its groups before its inbox closes, so
    /// a group's copy either goes elsewhere at once or is found there and passed on.
    fn dismantle(
        &self,
        slot: u32,
        mut subscriptions: MutexGuard<'_, Subscriptions>,
        effects: &mut Effects<'_, P>,
    ) {
        let key = self.sessions.inbox(slot).lock().key();
        for (filter, _) in std::mem::take(&mut *subscriptions).iter() {
            self.remove_route(key, filter);
        }
        let mut inbox = self.sessions.inbox(slot).lock();
        let ([held, waiting], is_vacant) = (inbox.close(effects), inbox.link() == Link::Vacant);
        drop((inbox, subscriptions));
        if is_vacant {
            self.sessions.free_slot(slot);
        }
        for entry in held {
            // The client may have this one already, and would then not be the only one [MQTT-4.8.2-5].
            if entry.qos == QoS::ExactlyOnce {
                effects.discard(entry, DropReason::SessionEnded);
            } else {
                self.pass_on(entry, effects);
            }
        }
        waiting.into_iter().for_each(|entry| self.pass_on(entry, effects));
    }
}
