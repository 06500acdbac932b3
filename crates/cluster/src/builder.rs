//! A node's settings.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use topicroute::Router;

use crate::cluster::EventHook;
use crate::subject::{self, LONGEST_PREFIX};
use crate::{Cluster, Event, JoinError, Portable, link};

/// How to reach NATS, and the limits of one node.
#[derive(Clone)]
#[must_use]
pub struct ClusterBuilder {
    urls: String,
    options: ConnectOptions,
    credentials: Option<String>,
    pub(crate) prefix: String,
    pub(crate) subscription_budget: usize,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) replicas: Option<usize>,
    pub(crate) keep_deletions: Duration,
    pub(crate) on_event: EventHook,
}

impl ClusterBuilder {
    /// Takes `nats://HOST:PORT`, or `tls://` to insist on TLS, or several with commas between them.
    /// The other servers of a NATS cluster are discovered, but under TLS name them all.
    ///
    /// A URL may hold `USER:PASSWORD@` or `TOKEN@`, percent-encoded. The first that does is used for
    /// every server, in place of any set below.
    pub fn new(urls: impl Into<String>) -> Self {
        Self {
            urls: urls.into(),
            options: ConnectOptions::new(),
            credentials: None,
            prefix: "topicroute".to_owned(),
            subscription_budget: 10_000,
            max_buffered_bytes: 64 << 20,
            replicas: None,
            keep_deletions: Duration::from_secs(24 * 60 * 60),
            on_event: Arc::new(|_| {}),
        }
    }

    /// Logs in with a password.
    pub fn user_and_password(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { options: self.options.user_and_password(user.into(), password.into()), ..self }
    }

    /// Logs in with a token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { options: self.options.token(token.into()), ..self }
    }

    /// Logs in with an NKey's seed.
    pub fn nkey(self, seed: impl Into<String>) -> Self {
        Self { options: self.options.nkey(seed.into()), ..self }
    }

    /// Logs in with the text of a `.creds` file.
    pub fn credentials(self, text: impl Into<String>) -> Self {
        Self { credentials: Some(text.into()), ..self }
    }

    /// Insists on TLS, and trusts the authorities in this PEM file in place of the system's.
    pub fn root_certificates(self, file: impl Into<PathBuf>) -> Self {
        Self { options: self.options.add_root_certificates(file.into()), ..self }
    }

    /// Insists on TLS, and presents the certificate in these PEM files.
    pub fn client_certificate(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { options: self.options.add_client_certificate(chain.into(), key.into()), ..self }
    }

    /// Names the cluster, so that several can share a server: up to 32 letters, digits, `-` and `_`.
    /// It starts every subject, and the bucket's name. The default is `topicroute`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Sets the most NATS subscriptions for plain filters, beyond which some are widened into one.
    /// The default is 10,000.
    pub fn subscription_budget(self, subscriptions: usize) -> Self {
        Self { subscription_budget: subscriptions, ..self }
    }

    /// Sets the most bytes that wait for the server, beyond which forwarding is refused. The
    /// default is 64 MiB.
    pub fn max_buffered_bytes(self, bytes: usize) -> Self {
        Self { max_buffered_bytes: bytes, ..self }
    }

    /// Sets how many servers keep the bucket, if this node is the one to create it. The default is
    /// 3 in a NATS cluster, and otherwise 1.
    pub fn replicas(self, servers: usize) -> Self {
        Self { replicas: Some(servers), ..self }
    }

    /// Sets how long the deletion or expiry of a retained message is remembered. A node that is cut
    /// off for longer may bring the message back. The default is a day.
    pub fn keep_deletions(self, duration: Duration) -> Self {
        Self { keep_deletions: duration, ..self }
    }

    /// Calls `hook` on the node's thread for each [`Event`]. It must not block.
    pub fn on_event(self, hook: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self { on_event: Arc::new(hook), ..self }
    }

    /// Connects, sends the router's interest, and reads the cluster's retained messages into it.
    /// Those that it has already are shared, on topics where the cluster has none.
    ///
    /// If the bucket cannot be opened within ten seconds, or JetStream is off, the node joins without
    /// it and keeps trying: see [`Event::BucketDown`]. Once joined, it reconnects for ever.
    ///
    /// A router joins one cluster at a time. Each of its shared groups is a NATS subscription, so
    /// give it a [limit on groups](topicroute::RouterBuilder::max_groups) that the server can bear.
    pub async fn join<P: Portable>(self, router: &Router<P>) -> Result<Cluster<P>, JoinError> {
        let is_plain = self.prefix.bytes().all(subject::is_plain);
        if !is_plain || !(1..=LONGEST_PREFIX).contains(&self.prefix.len()) {
            return Err(wrong(format!(
                "the prefix must be 1 to {LONGEST_PREFIX} letters, digits, '-' and '_'"
            )));
        } else if self.subscription_budget == 0 || self.max_buffered_bytes == 0 {
            return Err(wrong("neither the subscription budget nor the buffer can be 0"));
        } else if self.replicas.is_some_and(|servers| !(1..=5).contains(&servers)) {
            return Err(wrong("JetStream keeps 1 to 5 replicas"));
        }
        let (servers, options) = self.connection()?;
        link::start(self, servers, options, router.clone()).await
    }

    /// Moves any credentials out of the URLs, where the client would ignore them.
    fn connection(&self) -> Result<(Vec<ServerAddr>, ConnectOptions), JoinError> {
        const FORM: &str = "a NATS URL is nats://HOST:PORT or tls://HOST:PORT, with any credentials percent-encoded";
        let (mut servers, mut options) = (Vec::new(), self.options.clone());
        if let Some(text) = &self.credentials {
            let unreadable = |_| wrong("the credentials lack a user's JWT or a valid seed");
            options = options.credentials(text).map_err(unreadable)?;
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        for text in self.urls.rsplit(',') {
            let server: ServerAddr = text.trim().parse().map_err(|_| wrong(FORM))?;
            options = match (server.username(), server.password()) {
                (Some(user), Some(password)) => {
                    options.user_and_password(decode(user), decode(password))
                }
                (Some(token), None) => options.token(decode(token)),
                _ => options,
            };
            let is_usable = !server.is_websocket() && !server.host().is_empty();
            let mut url = server.into_inner();
            let has_more = url.path().len() > 1 || url.query().or(url.fragment()).is_some();
            if !is_usable || has_more || url.set_password(None).and(url.set_username("")).is_err() {
                return Err(wrong(FORM));
            }
            servers.push(ServerAddr::from_url(url).map_err(|_| wrong(FORM))?);
        }
        Ok((servers, options))
    }
}

fn wrong(cause: impl Into<String>) -> JoinError {
    JoinError::Setting(cause.into())
}

/// Leaves out the URLs and the credentials.
impl fmt::Debug for ClusterBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ClusterBuilder")
            .field("prefix", &self.prefix)
            .field("subscription_budget", &self.subscription_budget)
            .field("max_buffered_bytes", &self.max_buffered_bytes)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_or_refused_and_never_repeated() {
        let read = |urls| {
            let builder = ClusterBuilder::new(urls);
            assert!(!format!("{builder:?} {:?}", builder.connection()).contains("sesame"));
            let (servers, _) = builder.connection().ok()?;
            Some(Vec::from_iter(servers.iter().map(|at| (at.host().to_owned(), at.port()))))
        };
        let both = vec![("::1".to_owned(), 7), ("lab".to_owned(), 4222)];
        assert_eq!(read("nats://ann:sesame@lab/, tls://sesame@[::1]:7"), Some(both));
        assert_eq!(read("lab:1"), Some(vec![("lab".to_owned(), 1)]));
        for urls in ["", "lab,", "http://sesame@lab", "ws://lab", "ann:1/sesame@lab", "a:sesame"] {
            assert_eq!(read(urls), None, "{urls}");
        }
    }
}
