//! A broker's answer. Its own words are left out, since they could repeat a password.

use std::fmt::{self, Debug};

use serde::Serialize;
use topicroute_wire::client::Closed;

/// What the broker said to a SUBSCRIBE or a PUBLISH.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Answer {
    /// The reason code of its SUBACK, PUBACK or DISCONNECT.
    pub(super) code: Option<u8>,
    pub(super) reason: String,
    pub(super) closed: bool,
}

impl Answer {
    pub(super) fn new(code: impl Debug + Into<u8>) -> Self {
        Self { reason: format!("{code:?}"), code: Some(code.into()), closed: false }
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.closed || self.code >= Some(0x80)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.reason)?;
        match self.code {
            Some(code) if self.closed => write!(out, " ({code:#04x}), and the connection closed"),
            Some(code) => write!(out, " ({code:#04x})"),
            None => Ok(()),
        }
    }
}

impl From<Closed> for Answer {
    fn from(closed: Closed) -> Self {
        let reason = if closed.code.is_some() { closed.reason } else { closed.to_string() };
        Self { code: closed.code, reason, closed: true }
    }
}
