//! What keeps one run apart from everything else on its broker.

use anyhow::{Context, Result, ensure};
use topicroute::TopicName;

#[derive(Clone)]
pub(crate) struct Namespace {
    /// Six hex digits, drawn for each run. Its client ids, its groups and its payloads have them.
    pub(crate) run: String,
    /// Empty, or the levels that go before every topic and a `/`.
    prefix: String,
    has_exact_client_ids: bool,
}

impl Namespace {
    pub(crate) fn new(prefix: Option<&str>, has_exact_client_ids: bool) -> Result<Self> {
        let prefix = prefix.map(|prefix| prefix.strip_suffix('/').unwrap_or(prefix));
        if let Some(prefix) = prefix {
            let name = TopicName::new(prefix).context("--prefix is not a valid topic name")?;
            ensure!(
                !name.starts_with_dollar(),
                "--prefix cannot start with '$', which is the broker's"
            );
        }
        let prefix = prefix.map_or(String::new(), |prefix| format!("{prefix}/"));
        Ok(Self { run: format!("{:06x}", fastrand::u32(..1 << 24)), prefix, has_exact_client_ids })
    }

    pub(crate) fn topic(&self, topic: &str) -> String {
        [&self.prefix, topic].concat()
    }

    pub(super) fn filter(&self, filter: &str) -> String {
        match filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/')) {
            Some((group, filter)) if !group.is_empty() => {
                format!("$share/{group}-{}/{}", self.run, self.topic(filter))
            }
            Some(_) => filter.to_owned(),
            None => self.topic(filter),
        }
    }

    /// The run's own ids are at most 23 letters and digits, which every broker has to take.
    pub(super) fn client_id(&self, chosen: Option<String>, number: usize) -> String {
        match chosen {
            Some(id) if self.has_exact_client_ids => id,
            Some(id) => format!("{id}-{}", self.run),
            None => format!("load{}n{number}", self.run),
        }
    }
}
