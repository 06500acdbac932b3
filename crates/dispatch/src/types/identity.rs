//! Whose a session is.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};

use arcstr::ArcStr;

use super::heap;

/// A session's client id, which the client chose, and its
/// [principal](crate::SessionOptions::principal), which the broker vouches for.
#[derive(Clone)]
pub struct Identity(
    /// The id, the principal, a colon and the principal's length: an inbox has room for one pointer.
    ArcStr,
);

impl Identity {
    pub(crate) const VACANT: Self = Self(arcstr::literal!(":"));

    pub(crate) fn new(client_id: &str, principal: Option<&str>) -> Self {
        Self(match principal {
            Some(principal) => format!("{client_id}{principal}:{}", principal.len()).into(),
            None => [client_id, ":"].concat().into(),
        })
    }

    /// The id that the session was opened with.
    #[inline]
    pub fn client_id(&self) -> &str {
        self.parts().0
    }

    /// Who the broker said that the client is.
    #[inline]
    pub fn principal(&self) -> Option<&str> {
        self.parts().1
    }

    #[inline]
    pub(crate) fn parts(&self) -> (&str, Option<&str>) {
        let colon = self.0.bytes().rposition(|byte| byte == b':').expect("`new` wrote one");
        let (both, digits) = (&self.0[..colon], &self.0.as_bytes()[colon + 1..]);
        let length = digits.iter().fold(0, |length, digit| length * 10 + usize::from(digit - b'0'));
        let (client_id, principal) = both.split_at(colon - length);
        (client_id, (!digits.is_empty()).then_some(principal))
    }

    pub(crate) fn memory(&self) -> usize {
        heap::shared_allocation(self.0.len())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (client_id, principal) = self.parts();
        let mut out = out.debug_struct("Identity");
        out.field("client_id", &client_id).field("principal", &principal).finish()
    }
}

/// An identity as a table's key, where its client id alone counts.
pub(crate) struct ByClientId(pub(crate) Identity);

impl Borrow<str> for ByClientId {
    fn borrow(&self) -> &str {
        self.0.client_id()
    }
}

impl Hash for ByClientId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.client_id().hash(state);
    }
}

impl PartialEq for ByClientId {
    fn eq(&self, other: &Self) -> bool {
        self.0.client_id() == other.0.client_id()
    }
}

impl Eq for ByClientId {}
