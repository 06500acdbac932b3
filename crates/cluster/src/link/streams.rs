//! Making the cluster's streams, with as many replicas and as much room as the servers allow.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::sleep;

use super::connection::Connection;
use super::jetstream::{Failure, RETRY, code};
use crate::types::settings::Settings;
use crate::wire::frame::nanoseconds;

/// Servers that have just started may not know each other yet.
const PEERS_PATIENCE: Duration = Duration::from_secs(3);

/// A node's stream that could hold less than this gets no limit of its own. It could otherwise
/// overflow while its node is keeping up.
const LEAST_RETENTION: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Directory,
    Clients,
    Bucket,
    /// This node's.
    Own,
}

pub(crate) struct Streams {
    settings: Settings,
    node: String,
    /// Those of the directory, which the other streams try for.
    replicas: Cell<u64>,
}

/// How a stream stood when it was opened.
pub(crate) struct Opened {
    /// Tells it from an earlier one of the same name.
    pub(crate) identity: String,
    pub(crate) last_sequence: u64,
    pub(crate) is_new: bool,
    bytes: u64,
    config: Value,
}

impl Opened {
    fn new(mut info: Value, is_new: bool) -> Self {
        let count = |name| info["state"][name].as_u64().unwrap_or(0);
        let (last_sequence, bytes, config) =
            (count("last_seq"), count("bytes"), info["config"].take());
        let identity = config["description"].as_str().unwrap_or_default().to_owned();
        Self { identity, last_sequence, is_new, bytes, config }
    }

    pub(crate) fn replicas(&self) -> u64 {
        self.config["num_replicas"].as_u64().unwrap_or(1)
    }
}

impl Streams {
    pub(crate) fn new(settings: &Settings, node: &str) -> Self {
        Self { settings: settings.clone(), node: node.to_owned(), replicas: 3.into() }
    }

    pub(crate) fn name(&self, stream: Stream) -> String {
        let prefix = &self.settings.prefix;
        match stream {
            Stream::Directory => format!("{prefix}_directory"),
            Stream::Clients => format!("{prefix}_clients"),
            Stream::Bucket => format!("KV_{prefix}_retained"),
            Stream::Own => self.name_of_node(&self.node),
        }
    }

    pub(crate) fn name_of_node(&self, node: &str) -> String {
        format!("{}_node_{node}", self.settings.prefix)
    }

    /// For one of the letters in [the table of subjects](super).
    pub(crate) fn subject(&self, kind: char, rest: &str) -> String {
        format!("{}.{kind}.{rest}", self.settings.prefix)
    }

    pub(crate) fn bucket_subject(&self, key: &str) -> String {
        format!("$KV.{}_retained.{key}", self.settings.prefix)
    }

    /// Makes it if it is not there.
    pub(crate) async fn open(&self, stream: Stream, nats: &Connection) -> Result<Opened, Failure> {
        let opened = loop {
            match nats.ask(format!("STREAM.INFO.{}", self.name(stream)), &json!({})).await {
                Err(failure) if failure.is(&[code::NO_STREAM]) => {}
                info => break Opened::new(info?, false),
            }
            match self.create(stream, nats).await {
                Err(failure) if failure.is(&[code::NAME_IN_USE]) => sleep(RETRY).await,
                info => break Opened::new(info?, true),
            }
        };
        if stream == Stream::Directory {
            self.replicas.set(opened.replicas());
        }
        Ok(opened)
    }

    async fn create(&self, stream: Stream, nats: &Connection) -> Result<Value, Failure> {
        let (name, began) = (self.name(stream), Instant::now());
        let mut config = match stream {
            Stream::Directory => json!({ "subjects": [self.subject('d', "*")] }),
            Stream::Clients => {
                json!({ "subjects": [self.subject('k', ">")], "max_msgs_per_subject": 4 })
            }
            Stream::Own => json!({
                "subjects": [self.subject('s', &self.node)],
                "max_age": nanoseconds(self.settings.retention),
                "duplicate_window": nanoseconds(RETRY),
            }),
            // As the client's `create_key_value` would make it, which fails against NATS 2.9.
            Stream::Bucket => json!({
                "subjects": [self.bucket_subject(">")],
                "max_msgs_per_subject": 1,
                "discard": "new",
                "allow_rollup_hdrs": true,
                "allow_direct": true,
                "deny_delete": true,
            }),
        };
        config["name"] = name.clone().into();
        config["description"] = format!("topicroute {:016x}", fastrand::u64(..)).into();
        let mut replicas = self.settings.replicas.map_or(self.replicas.get(), |it| it as u64);
        loop {
            config["num_replicas"] = replicas.into();
            let outcome = nats.ask(format!("STREAM.CREATE.{name}"), &config).await;
            match outcome.as_ref().err().and_then(|failure| failure.0) {
                _ if self.settings.replicas.is_some() || replicas == 1 => return outcome,
                Some(code::NOT_CLUSTERED) => replicas = 1,
                Some(code::NO_PEERS) if began.elapsed() < PEERS_PATIENCE => sleep(2 * RETRY).await,
                Some(code::NO_PEERS) => replicas -= 1,
                _ => return outcome,
            }
        }
    }

    /// Gives this node's stream the retention that is set, or a quarter of what the servers have left if
    /// that is too little. Gives the bytes that it may hold, and what was left if that was too little.
    pub(crate) async fn limit_own(
        &self,
        own: &Opened,
        nats: &Connection,
    ) -> Result<(Option<u64>, Option<u64>), Failure> {
        let (wanted, mut config) = (self.settings.retention_bytes, own.config.clone());
        config["max_age"] = nanoseconds(self.settings.retention).into();
        if self.limit(config.clone(), Some(wanted), nats).await? {
            return Ok((Some(wanted), None));
        } else if own.last_sequence > 0 {
            // A lower limit would discard messages.
            return Ok((own.config["max_bytes"].as_u64(), None));
        }
        // The server does not say what it has left, but refuses to reserve more.
        let mut left = wanted / 2;
        while left > 1 << 16 && !self.limit(config.clone(), Some(left), nats).await? {
            left /= 2;
        }
        let granted = Some(left / 4).filter(|&bytes| bytes >= LEAST_RETENTION);
        self.limit(config, granted, nats).await?;
        Ok((granted, Some(left)))
    }

    /// On a small server, keeps the bucket from taking the room that heartbeats and deletions need.
    pub(crate) async fn limit_bucket(&self, left: u64, nats: &Connection) -> Result<(), Failure> {
        let bucket = self.open(Stream::Bucket, nats).await?;
        if bucket.config["max_bytes"].as_u64().is_none() && bucket.bytes <= left / 2 {
            self.limit(bucket.config, Some(left / 2), nats).await?;
        }
        Ok(())
    }

    /// Says whether the servers had room.
    async fn limit(
        &self,
        mut config: Value,
        bytes: Option<u64>,
        nats: &Connection,
    ) -> Result<bool, Failure> {
        config["max_bytes"] = bytes.map_or(json!(-1), Value::from);
        let name = config["name"].as_str().unwrap_or_default();
        match nats.insist(format!("STREAM.UPDATE.{name}"), &config).await {
            Err(failure) if failure.is(&code::FULL) || failure.is(&[code::NO_PEERS]) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}
