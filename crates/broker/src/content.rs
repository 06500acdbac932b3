use bytes::Bytes;
use topicroute::Payload;

/// What the router carries for a message: the properties to forward, and then the payload.
#[derive(Clone)]
pub(crate) struct Content {
    bytes: Bytes,
    payload_start: usize,
}

impl Content {
    /// This is a message's one copy. A slice would keep the whole read buffer alive, uncounted.
    pub(crate) fn new(properties: &[u8], payload: &[u8]) -> Self {
        Self { bytes: [properties, payload].concat().into(), payload_start: properties.len() }
    }

    pub(crate) fn properties(&self) -> &[u8] {
        &self.bytes[..self.payload_start]
    }

    pub(crate) fn payload(&self) -> &[u8] {
        &self.bytes[self.payload_start..]
    }

    pub(crate) fn share_payload(&self) -> Bytes {
        self.bytes.slice(self.payload_start..)
    }
}

impl Payload for Content {
    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn is_empty(&self) -> bool {
        self.payload().is_empty()
    }
}
