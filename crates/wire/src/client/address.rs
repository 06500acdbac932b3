//! The value of `--broker`.

use std::fmt;

use anyhow::{Context, Result, ensure};
use url::Url;

const FORM: &str = "--broker takes mqtt://HOST:PORT, mqtts://HOST:PORT, \
                    ws://HOST:PORT/PATH or wss://HOST:PORT/PATH";

/// Where a broker is, and the transport that reaches it. Its query may hold a secret, and is never shown.
#[derive(Clone)]
pub struct BrokerAddress {
    pub(super) url: Url,
    /// An IPv6 address keeps its brackets.
    pub(super) host: String,
    port: u16,
}

impl BrokerAddress {
    /// No error repeats `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            !text.split('?').take(1).any(|start| start.contains('@')),
            "give credentials with --username and --password, not in --broker"
        );
        let url = Url::parse(text).ok().context(FORM)?;
        let is_bare = matches!(url.path(), "" | "/") && url.query().is_none();
        let usual_port = match url.scheme() {
            "mqtt" if is_bare => Some(1883),
            "mqtts" if is_bare => Some(8883),
            "ws" => Some(80),
            "wss" => Some(443),
            _ => None,
        };
        let port = url.port().unwrap_or(usual_port.context(FORM)?);
        let host = url.host_str().filter(|_| url.fragment().is_none()).context(FORM)?.to_owned();
        Ok(Self { url, host, port })
    }

    /// `mqtt`, `mqtts`, `ws` or `wss`.
    pub fn scheme(&self) -> &str {
        self.url.scheme()
    }

    /// `SCHEME://HOST:PORT`.
    pub fn origin(&self) -> String {
        format!("{}://{self}", self.scheme())
    }

    pub(super) fn is_tls(&self) -> bool {
        matches!(self.scheme(), "mqtts" | "wss")
    }

    pub(super) fn is_websocket(&self) -> bool {
        matches!(self.scheme(), "ws" | "wss")
    }
}

/// `HOST:PORT`.
impl fmt::Display for BrokerAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_or_refused() {
        let read = |url| BrokerAddress::parse(url).ok().map(|at| (at.to_string(), at.is_tls()));
        assert_eq!(read("mqtt://lab/"), Some(("lab:1883".to_owned(), false)));
        assert_eq!(read("mqtts://[::1]"), Some(("[::1]:8883".to_owned(), true)));
        assert_eq!(read("mqtt://[::1]:7"), Some(("[::1]:7".to_owned(), false)));
        assert_eq!(read("ws://lab:8080/mqtt"), Some(("lab:8080".to_owned(), false)));
        assert_eq!(read("wss://lab/mqtt?key=a@b"), Some(("lab:443".to_owned(), true)));
        for url in
            ["lab:1883", "http://lab:1", "mqtt://:1", "mqtt://a:x", "mqtt://a:b@c", "mqtt://a/b"]
        {
            assert_eq!(read(url), None, "{url}");
        }
    }
}
