//! What is remembered of a message while its copies are under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32};

use topicroute::QoS;

use crate::clock::Nanos;
use crate::values::PROBE_SIZE;

pub(crate) struct Sent {
    pub(super) sequence: u64,
    pub(super) publisher: usize,
    pub(crate) topic: String,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    /// When it was planned for, or if there was no plan, published.
    pub(super) time: Nanos,
    /// A hash of all that has to arrive unchanged.
    pub(super) fingerprint: u64,
    /// The same for messages that have to keep their order: one publisher's, on one topic, at one QoS.
    pub(super) stream: u64,
    /// Its required copies that have yet to come, and its acknowledgement.
    pub(super) awaited: AtomicU32,
    pub(super) role: Role,
}

pub(super) enum Role {
    Plain,
    Will,
    Request(Arc<Request>),
    Response(Arc<Request>),
}

pub(crate) struct Request {
    pub(super) class: usize,
    pub(super) time: Nanos,
    pub(crate) response_topic: Option<String>,
    pub(super) correlation: [u8; PROBE_SIZE],
    pub(super) is_answered: AtomicBool,
}

impl Role {
    /// The Response Topic and the Correlation Data.
    pub(super) fn properties(&self) -> (Option<&str>, Option<&[u8]>) {
        match self {
            Self::Plain | Self::Will => (None, None),
            Self::Request(request) => {
                (request.response_topic.as_deref(), Some(&request.correlation))
            }
            Self::Response(request) => (None, Some(&request.correlation)),
        }
    }
}

impl Sent {
    /// The Response Topic and the Correlation Data.
    pub(crate) fn properties(&self) -> (Option<&str>, Option<&[u8]>) {
        self.role.properties()
    }
}
