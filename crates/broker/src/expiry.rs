//! Session Expiry Intervals.

use std::str::FromStr;
use std::time::Duration;

/// In seconds, where the largest value means never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionExpiry(u32);

impl SessionExpiry {
    const NEVER: Self = Self(u32::MAX);

    /// What a client that asks for `seconds` gets under this ceiling.
    pub(crate) fn limit(self, seconds: u32) -> Self {
        Self(self.0.min(seconds))
    }

    pub(crate) fn seconds(self) -> u32 {
        self.0
    }

    pub(crate) fn duration(self) -> Duration {
        if self == Self::NEVER { Duration::MAX } else { Duration::from_secs(self.0.into()) }
    }
}

/// A duration such as `30d`, a number of seconds, or `never`. A part of a second counts as one.
impl FromStr for SessionExpiry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let duration = match text {
            "never" | "forever" => Ok(Duration::MAX),
            _ => text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)),
        };
        let duration = duration.map_err(|cause| format!("{cause}; try 90s, 12h, 30d or never"))?;
        Ok(duration.as_nanos().div_ceil(1_000_000_000).try_into().map_or(Self::NEVER, Self))
    }
}

#[test]
fn an_expiry_is_read_or_refused() {
    let read = |text: &str| text.parse().ok().map(SessionExpiry::seconds);
    for (text, seconds) in
        [("0", 0), ("90", 90), ("1500ms", 2), ("1h 1m", 3660), ("never", u32::MAX)]
    {
        assert_eq!(read(text), Some(seconds), "{text}");
    }
    assert_eq!(["200y", "", "-1", "soon"].map(read), [Some(u32::MAX), None, None, None]);
}
