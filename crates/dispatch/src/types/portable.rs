//! Payloads as bytes.

use bytes::Bytes;

use super::message::Payload;

/// A payload that can go to a disk or to another node, with whatever properties it carries.
///
/// Every node of a cluster must use the same encoding. Messages are stored in it, so a later release
/// of the broker must still read it.
pub trait Portable: Payload + Clone {
    /// Appends all of it to `out`.
    fn encode(&self, out: &mut Vec<u8>);

    /// Reads what [`encode`](Self::encode) wrote. Anything else is `None`.
    fn decode(bytes: &[u8]) -> Option<Self>;

    /// One that [is empty](Payload::is_empty), to delete a retained message with.
    fn empty() -> Self;
}

macro_rules! portable_as_bytes {
    ($($type:ty: $decode:expr),*) => {$(
        impl Portable for $type {
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(self.as_ref());
            }

            fn decode(bytes: &[u8]) -> Option<Self> {
                $decode(bytes.to_vec())
            }

            fn empty() -> Self {
                Self::new()
            }
        }
    )*};
}

portable_as_bytes!(
    Bytes: |bytes| Some(Bytes::from(bytes)),
    Vec<u8>: Some,
    String: |bytes| String::from_utf8(bytes).ok()
);
