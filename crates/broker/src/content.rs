use bytes::Bytes;
use topicroute::Payload;
use topicroute_common::wire::Version;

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

    pub(crate) fn properties_size(&self) -> usize {
        self.payload_start
    }

    pub(crate) fn payload_size(&self) -> usize {
        self.bytes.len() - self.payload_start
    }

    /// Its bytes, and where the part that ends a PUBLISH in this version starts.
    pub(crate) fn for_version(&self, version: Version) -> (&Bytes, usize) {
        (&self.bytes, if version == Version::V5 { 0 } else { self.payload_start })
    }
}

impl Payload for Content {
    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn is_empty(&self) -> bool {
        self.payload_size() == 0
    }
}
