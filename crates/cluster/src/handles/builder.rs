//! A node's settings.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use topicroute::{Portable, Recovered, Router};

use super::cluster::Cluster;
use super::recovered::LastRun;
use super::thread;
use crate::node::state::Node;
use crate::types::claim::SessionHost;
use crate::types::error::JoinError;
use crate::types::event::Event;
use crate::types::settings::Settings;
use crate::wire::keys;
use crate::wire::records::is_cluster_record;

const LONGEST_PREFIX: usize = 32;
const LONGEST_NAME: usize = 64;
const LEAST_FAILURE_TIMEOUT: Duration = Duration::from_secs(3);

/// How to reach NATS, and the limits of one node.
#[derive(Clone)]
#[must_use]
pub struct ClusterBuilder {
    urls: String,
    options: ConnectOptions,
    credentials: Option<String>,
    name: Option<String>,
    /// The node's own, if its router has a journal.
    records: Option<Vec<(Vec<u8>, Vec<u8>)>>,
    settings: Settings,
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
            name: None,
            records: None,
            settings: Settings::default(),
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
    /// It starts every subject, and each stream's name. The default is `topicroute`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// Names the node, with up to 64 of those characters. One that starts again under its name takes up
    /// its stream at once. The default is random, and a node with a journal keeps its first name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Says that the router has a journal, and what was [found](Router::recover) in it. The node keeps
    /// its place there, so after a crash its lasting sessions get each message once. Its own records are
    /// those for which [`is_cluster_record`] is true.
    pub fn recovered(self, recovered: &Recovered) -> Self {
        let own = recovered.records.iter().filter(|(key, _)| is_cluster_record(key));
        Self { records: Some(own.cloned().collect()), ..self }
    }

    /// Has `host` move the broker's own state with each session.
    pub fn host(mut self, host: impl SessionHost) -> Self {
        self.settings.host = Arc::new(host);
        self
    }

    /// Sets the most patterns that stand for this node's plain filters, beyond which some are widened
    /// into one. The default is 10,000.
    pub fn subscription_budget(mut self, subscriptions: usize) -> Self {
        self.settings.subscription_budget = subscriptions;
        self
    }

    /// Sets the most bytes that wait to be sent to one node, beyond which a message for it is refused.
    /// The default is 64 MiB. QoS 0 has 8 MiB of its own at most, beyond which it is dropped.
    pub fn max_buffered_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_buffered_bytes = bytes;
        self
    }

    /// Sets how many servers keep each stream that this node creates. The default is 3, or as many as
    /// there are.
    pub fn replicas(mut self, servers: usize) -> Self {
        self.settings.replicas = Some(servers);
        self
    }

    /// Sets how long, and within how many bytes, NATS keeps the messages that this node has yet to read.
    /// The default is an hour and 1 GiB. A server with less room gives it a quarter of what it has left.
    ///
    /// A node that is silent for that long ceases to be a member, so give all nodes the same time.
    pub fn retention(mut self, time: Duration, bytes: u64) -> Self {
        (self.settings.retention, self.settings.retention_bytes) = (time, bytes);
        self
    }

    /// Sets how long this node must be silent before the others publish its clients' wills and let them
    /// connect elsewhere: 10 seconds by default, and 3 at least. After four fifths of it out of touch, its
    /// own claims are [paused](crate::Standing::Paused).
    pub fn failure_timeout(mut self, timeout: Duration) -> Self {
        self.settings.failure_timeout = timeout;
        self
    }

    /// Sets how long the deletion or expiry of a retained message is remembered. A node that is cut
    /// off for longer may bring the message back. The default is a day.
    pub fn keep_deletions(mut self, duration: Duration) -> Self {
        self.settings.keep_deletions = duration;
        self
    }

    /// Calls `hook` on the node's thread for each [`Event`]. It must not block.
    pub fn on_event(mut self, hook: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.settings.on_event = Arc::new(hook);
        self
    }

    /// Connects, tells the other nodes the router's interest, routes what waited for this node, and reads
    /// the cluster's retained messages. Those that the router has already are shared, on topics where the
    /// cluster has none. Once joined, it reconnects for ever.
    ///
    /// It fails if the server has no JetStream. If only the bucket cannot be opened within ten seconds,
    /// the node joins without it and keeps trying: see [`Event::BucketDown`].
    ///
    /// A router joins one cluster at a time. Every node knows each of its shared groups, so give it a
    /// [limit on groups](topicroute::RouterBuilder::max_groups) that they can bear.
    pub async fn join<P: Portable>(self, router: &Router<P>) -> Result<Cluster<P>, JoinError> {
        let mut last_run = LastRun::read(self.records.as_deref().unwrap_or_default())?;
        let name = last_run.name.take().or(self.name.clone());
        let name = name.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
        self.check(&name)?;
        let nats = self.connection()?;
        let node = Arc::new(Node::new(name, self.settings, router.clone(), self.records.is_some()));
        let commands = thread::start(&node, nats, last_run).await?;
        Ok(Cluster::new(node, commands))
    }

    fn check(&self, name: &str) -> Result<(), JoinError> {
        let settings = &self.settings;
        for (what, text, most) in [
            ("the prefix", &*settings.prefix, LONGEST_PREFIX),
            ("a node's name", name, LONGEST_NAME),
        ] {
            if !text.bytes().all(keys::is_plain) || !(1..=most).contains(&text.len()) {
                return Err(wrong(format!(
                    "{what} must be 1 to {most} letters, digits, '-' and '_'"
                )));
            }
        }
        if settings.subscription_budget == 0 || settings.max_buffered_bytes == 0 {
            Err(wrong("neither the subscription budget nor the buffer can be 0"))
        } else if settings.replicas.is_some_and(|servers| !(1..=5).contains(&servers)) {
            Err(wrong("JetStream keeps 1 to 5 replicas"))
        } else if !(LEAST_FAILURE_TIMEOUT..=Duration::from_hours(24))
            .contains(&settings.failure_timeout)
        {
            Err(wrong("the failure timeout runs from 3 seconds to a day"))
        } else if !(settings.failure_timeout..=Duration::from_hours(24 * 365))
            .contains(&settings.retention)
        {
            Err(wrong("the retention runs from the failure timeout to a year"))
        } else if !(4 << 20..=1 << 60).contains(&settings.retention_bytes) {
            Err(wrong("the retention must be 4 MiB at least"))
        } else {
            Ok(())
        }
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
            .field("prefix", &self.settings.prefix)
            .field("name", &self.name)
            .field("subscription_budget", &self.settings.subscription_budget)
            .field("max_buffered_bytes", &self.settings.max_buffered_bytes)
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
