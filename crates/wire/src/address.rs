//! The values of `--broker`, `--username` and `--password`.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

/// `mqtt://HOST[:PORT]`, or `mqtts://` for TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerAddress {
    /// An IPv6 address keeps its brackets.
    pub host: String,
    /// 1883 by default, or 8883 with TLS.
    pub port: u16,
    /// Whether the scheme is `mqtts`.
    pub is_tls: bool,
}

impl BrokerAddress {
    /// No error repeats `url`, which may hold a password.
    pub fn parse(url: &str) -> Result<Self> {
        const FORM: &str = "--broker takes mqtt://HOST:PORT";
        ensure!(
            !url.contains('@'),
            "give credentials with --username and --password, not in --broker"
        );
        let (rest, usual_port, is_tls) = match url.trim_end_matches('/').split_once("://") {
            Some(("mqtt", rest)) => (rest, 1883, false),
            Some(("mqtts", rest)) => (rest, 8883, true),
            _ => bail!(FORM),
        };
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().context(FORM)?),
            None => (rest, usual_port),
        };
        ensure!(!host.is_empty() && !host.contains(['/', '?', '#']), FORM);
        Ok(Self { host: host.to_owned(), port, is_tls })
    }
}

/// `HOST:PORT`.
impl fmt::Display for BrokerAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

/// The password to send. A secret that is not set comes to a CI job as an empty variable.
pub fn password_for(username: Option<&str>, password: Option<String>) -> Result<Option<String>> {
    let password = password.filter(|password| username.is_some() || !password.is_empty());
    ensure!(username.is_some() || password.is_none(), "a password needs --username");
    Ok(password)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_or_refused() {
        let read = |url| BrokerAddress::parse(url).ok().map(|at| (at.to_string(), at.is_tls));
        assert_eq!(read("mqtt://lab/"), Some(("lab:1883".to_owned(), false)));
        assert_eq!(read("mqtts://[::1]"), Some(("[::1]:8883".to_owned(), true)));
        assert_eq!(read("mqtt://[::1]:7"), Some(("[::1]:7".to_owned(), false)));
        for url in ["lab:1883", "http://lab", "mqtt://:1", "mqtt://lab:x", "mqtt://a:b@lab"] {
            assert_eq!(read(url), None, "{url}");
        }
    }
}
