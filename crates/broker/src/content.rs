use bytes::{Buf, BufMut, Bytes, BytesMut};
use topicroute::{Payload, Portable};
use topicroute_wire::{Frame, LARGEST_PACKET, Outbound, Packet, Version};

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

/// The size of the properties in four bytes, big-endian, and then the properties and the payload.
impl Portable for Content {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.payload_start as u32);
        out.extend_from_slice(&self.bytes);
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let size = bytes.try_get_u32().ok()?;
        let (properties, payload) = bytes.split_at_checked(size as usize)?;
        (properties.is_empty() || can_forward(properties)).then(|| Self::new(properties, payload))
    }

    fn empty() -> Self {
        Self::new(&[], &[])
    }
}

/// Properties go to clients as they are, so those from a disk or another node are checked like a client's.
fn can_forward(properties: &[u8]) -> bool {
    let mut packet = BytesMut::new();
    Outbound { forwarded_size: properties.len(), ..Outbound::default() }
        .write(Version::V5, &mut packet);
    packet.extend_from_slice(properties);
    let Ok(Some(frame)) = Frame::first(&packet, LARGEST_PACKET) else { return false };
    matches!(frame.decode(Version::V5), Ok(Packet::Publish(read)) if read.forwarded == properties)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_of_the_first_format_is_read_and_written() {
        let sample = b"\0\0\0\x07\x26\0\x01k\0\x01v81.5";
        let (content, mut written) = (Content::decode(sample).unwrap(), Vec::new());
        assert_eq!((content.properties_size(), content.payload_size()), (7, 4));
        content.encode(&mut written);
        assert_eq!(written, sample);
    }

    #[test]
    fn properties_that_would_break_a_client_are_refused() {
        for bytes in [&b"\0\0"[..], b"\0\0\0\x01", b"\0\0\0\x02\x26\0", b"\0\0\0\x03\x23\0\x01"] {
            assert!(Content::decode(bytes).is_none(), "{bytes:?}");
        }
    }
}
