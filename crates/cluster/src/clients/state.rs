//! The claims that this node has, and the client ids that it is working on.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ahash::AHashMap;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use topicroute::Portable;

use super::room::Promised;
use crate::link::state::Link;
use crate::types::claim::Recall;
use crate::types::signal::Signal;
use crate::wire::dialogue::{Holder, Reply};

type Seats = RefCell<AHashMap<Rc<str>, Weak<Seat>>>;

pub(crate) struct Clients<P> {
    pub(crate) link: Rc<Link<P>>,
    seats: Rc<Seats>,
    pub(crate) promised: Promised,
    /// Whether it has read the retained messages, which a session that came sooner would be given again.
    pub(crate) has_joined: Cell<bool>,
    /// By their tokens.
    pub(crate) tenures: RefCell<AHashMap<u64, Rc<Tenure>>>,
    /// Where each claim's replies go, after their senders' names.
    pub(crate) listeners: RefCell<AHashMap<u64, UnboundedSender<(String, Reply)>>>,
}

/// One client id, while anything here has to do with it.
pub(crate) struct Seat {
    pub(crate) client_id: Rc<str>,
    /// Held by a claim until it is granted.
    pub(crate) claiming: Mutex<()>,
    /// Held by whoever decides what becomes of the session here. It is taken after `claiming`.
    pub(crate) deciding: Mutex<()>,
    /// The token of the claim that was last granted, until it is over.
    pub(crate) granted: Cell<Option<u64>>,
    seats: Rc<Seats>,
}

/// One claim, from its start until its will is done with.
pub(crate) struct Tenure {
    pub(crate) seat: Rc<Seat>,
    pub(crate) token: u64,
    pub(crate) recall: Arc<Recall>,
    pub(crate) phase: Cell<Phase>,
    /// The place of the id's record, or 0 if that is not its to delete.
    pub(crate) record: Cell<u64>,
    pub(crate) has_will: Cell<bool>,
    /// What the next claim makes of a will that is still delayed.
    pub(crate) fate: Cell<Option<Fate>>,
    pub(crate) changed: Signal,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Claiming,
    Open,
    /// Its will is being published or deleted.
    Closing,
    /// Its will waits for its delay.
    Delaying,
    Over,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Publish,
    Cancel,
    /// It is left for another node, since this one is leaving.
    Bequeath,
}

impl<P: Portable> Clients<P> {
    pub(crate) fn new(link: Rc<Link<P>>) -> Rc<Self> {
        let (seats, promised, has_joined, tenures, listeners) = Default::default();
        Rc::new(Self { link, seats, promised, has_joined, tenures, listeners })
    }

    pub(crate) fn seat(&self, client_id: &str) -> Rc<Seat> {
        let known = self.seats.borrow().get(client_id).and_then(Weak::upgrade);
        known.unwrap_or_else(|| {
            let ((claiming, deciding, granted), seats) =
                (Default::default(), Rc::clone(&self.seats));
            let seat =
                Rc::new(Seat { client_id: client_id.into(), claiming, deciding, granted, seats });
            self.seats.borrow_mut().insert(Rc::clone(&seat.client_id), Rc::downgrade(&seat));
            seat
        })
    }

    pub(crate) fn begin(&self, seat: &Rc<Seat>, token: u64, recall: Arc<Recall>) -> Rc<Tenure> {
        self.link.recalls.borrow_mut().insert(token, Arc::clone(&recall));
        let ((record, has_will, fate, changed), phase) =
            (Default::default(), Phase::Claiming.into());
        let tenure = Rc::new(Tenure {
            seat: Rc::clone(seat),
            token,
            recall,
            phase,
            record,
            has_will,
            fate,
            changed,
        });
        self.tenures.borrow_mut().insert(token, Rc::clone(&tenure));
        tenure
    }

    /// One of this node's claims, as an id's record lists it.
    pub(crate) fn holder(&self, token: u64, has_will: bool) -> Holder {
        Holder { node: self.link.node.name.clone(), epoch: self.link.epoch.get(), token, has_will }
    }

    pub(crate) fn tenure(&self, token: u64) -> Option<Rc<Tenure>> {
        self.tenures.borrow().get(&token).cloned()
    }

    pub(crate) fn set_phase(&self, tenure: &Tenure, phase: Phase) {
        tenure.phase.set(phase);
        if phase == Phase::Over {
            self.tenures.borrow_mut().remove(&tenure.token);
            self.link.recalls.borrow_mut().remove(&tenure.token);
            tenure.seat.granted.update(|granted| granted.filter(|&token| token != tenure.token));
        }
        tenure.changed.raise();
    }

    pub(crate) fn listen(&self, token: u64) -> UnboundedReceiver<(String, Reply)> {
        let (sender, receiver) = unbounded_channel();
        self.listeners.borrow_mut().insert(token, sender);
        receiver
    }

    /// Its groups' copies go to other members.
    pub(crate) fn end_session(&self, client_id: &str) {
        let node = &self.link.node;
        node.router.together(|| {
            let key = node.router.session_key(client_id).filter(|_| node.router.end(client_id));
            key.map(|key| node.settings.host.take_state(client_id, key));
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.borrow_mut().remove(&self.client_id);
    }
}
