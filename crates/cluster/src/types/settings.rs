//! A node's limits and hooks.

use std::sync::Arc;
use std::time::Duration;

use super::claim::SessionHost;
use super::event::Event;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) prefix: String,
    pub(crate) subscription_budget: usize,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) replicas: Option<usize>,
    pub(crate) keep_deletions: Duration,
    pub(crate) retention: Duration,
    pub(crate) retention_bytes: u64,
    pub(crate) failure_timeout: Duration,
    pub(crate) on_event: Arc<dyn Fn(&Event) + Send + Sync>,
    pub(crate) host: Arc<dyn SessionHost>,
}

impl Default for Settings {
    fn default() -> Self {
        struct Stateless;
        impl SessionHost for Stateless {}
        Self {
            prefix: "topicroute".to_owned(),
            subscription_budget: 10_000,
            max_buffered_bytes: 64 << 20,
            replicas: None,
            keep_deletions: Duration::from_secs(24 * 60 * 60),
            retention: Duration::from_secs(60 * 60),
            retention_bytes: 1 << 30,
            failure_timeout: Duration::from_secs(10),
            on_event: Arc::new(|_| {}),
            host: Arc::new(Stateless),
        }
    }
}
