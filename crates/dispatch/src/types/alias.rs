//! Topic aliases. They belong to one connection and one direction, so the router never sees them:
//! a connection keeps one table of each kind, and drops both when it closes [MQTT-3.3.2-7].

use ahash::{AHashMap, RandomState};
use lru::LruCache;
use topicroute_topic::{TopicName, TopicNameBuf};

/// The memory of one alias besides its name.
const ALIAS_COST: usize = 96;

/// The bytes of names that a table holds by default.
const BUDGET: usize = 1 << 20;

/// What is wrong with a PUBLISH packet's topic and alias. The connection should close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AliasError {
    /// The alias is 0, or above the maximum (0x94).
    #[error("topic alias {alias} is not between 1 and the maximum of {maximum}")]
    #[non_exhaustive]
    OutOfRange {
        /// The packet's alias.
        alias: u16,
        /// The highest allowed.
        maximum: u16,
    },
    /// The name is empty, and the alias has never been given one (0x82).
    #[error("topic alias {alias} has no name")]
    #[non_exhaustive]
    Unknown {
        /// The packet's alias.
        alias: u16,
    },
    /// There is neither a name nor an alias (0x82).
    #[error("the packet has neither a topic name nor a topic alias")]
    NoTopic,
    /// The names would pass the table's budget, and none of them may be forgotten (0x97).
    #[error("the names of the topic aliases would pass {limit} bytes")]
    #[non_exhaustive]
    OverBudget {
        /// The most bytes allowed.
        limit: usize,
    },
}

impl AliasError {
    /// The MQTT 5.0 reason code to answer with.
    pub fn reason_code(&self) -> u8 {
        match self {
            Self::OutOfRange { .. } => 0x94,
            Self::Unknown { .. } | Self::NoTopic => 0x82,
            Self::OverBudget { .. } => 0x97,
        }
    }
}

/// The aliases that a client has set up for what it publishes.
///
/// ```
/// # use topicroute_dispatch::InboundAliases;
/// # use topicroute_topic::TopicName;
/// let mut aliases = InboundAliases::default(); // CONNACK announces `aliases.maximum()`.
/// let gps = TopicName::new("truck/7/gps")?;
/// assert_eq!(aliases.resolve(Some(gps), Some(3))?, gps);
/// assert_eq!(aliases.resolve(None, Some(3))?, gps);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct InboundAliases {
    names: AHashMap<u16, TopicNameBuf>,
    maximum: u16,
    bytes: usize,
    budget: usize,
}

impl InboundAliases {
    /// Accepts the aliases from 1 to `maximum`, whose names may take 1 MiB. Nothing is reserved.
    pub fn new(maximum: u16) -> Self {
        Self { names: AHashMap::new(), maximum, bytes: 0, budget: BUDGET }
    }

    /// Sets the bytes that the names may take.
    #[must_use]
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.budget = bytes;
        self
    }

    /// The Topic Alias Maximum to tell the client.
    pub fn maximum(&self) -> u16 {
        self.maximum
    }

    /// About the memory that it takes, for a [`Reservation`](crate::Reservation).
    pub fn bytes(&self) -> usize {
        self.bytes + self.names.len() * ALIAS_COST
    }

    /// The topic of a PUBLISH packet, whose `name` is `None` if it was empty. A packet with both a
    /// name and an alias maps the alias, or remaps it. An error changes nothing.
    pub fn resolve<'a>(
        &'a mut self,
        name: Option<&'a TopicName>,
        alias: Option<u16>,
    ) -> Result<&'a TopicName, AliasError> {
        let Some(alias) = alias else { return name.ok_or(AliasError::NoTopic) };
        if !(1..=self.maximum).contains(&alias) {
            return Err(AliasError::OutOfRange { alias, maximum: self.maximum });
        }
        let Some(name) = name else {
            return self.names.get(&alias).map(|name| &**name).ok_or(AliasError::Unknown { alias });
        };
        let replaced = self.names.get(&alias).map_or(0, |old| old.as_str().len());
        let bytes = self.bytes - replaced + name.as_str().len();
        if bytes > self.budget {
            return Err(AliasError::OverBudget { limit: self.budget });
        }
        self.bytes = bytes;
        self.names.insert(alias, name.to_owned());
        Ok(name)
    }
}

impl Default for InboundAliases {
    /// Accepts 1,024 aliases.
    fn default() -> Self {
        Self::new(1024)
    }
}

/// How to write the topic of one PUBLISH packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alias {
    /// The name alone.
    Unused,
    /// The name and this alias, which the client learns from it.
    New(u16),
    /// An empty name and this alias.
    Known(u16),
}

/// The aliases that a broker has taught one client. The least recently used name makes way.
#[derive(Debug)]
pub struct OutboundAliases {
    aliases: LruCache<TopicNameBuf, u16, RandomState>,
    /// Aliases that have been used and have no name now.
    free: Vec<u16>,
    maximum: u16,
    bytes: usize,
    budget: usize,
}

impl OutboundAliases {
    /// Stays within the client's Topic Alias Maximum, which may be 0, and keeps 1 MiB of names.
    /// Nothing is reserved.
    pub fn new(maximum: u16) -> Self {
        let aliases = LruCache::unbounded_with_hasher(RandomState::new());
        Self { aliases, free: Vec::new(), maximum, bytes: 0, budget: BUDGET }
    }

    /// Sets the bytes that the names may take.
    #[must_use]
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.budget = bytes;
        self
    }

    /// About the memory that it takes, for a [`Reservation`](crate::Reservation).
    pub fn bytes(&self) -> usize {
        self.bytes + self.aliases.len() * ALIAS_COST
    }

    /// Call this as the packet is written, when nothing can drop it any more. If one with a
    /// [`New`](Alias::New) alias is not sent after all, [`forget`](Self::forget) its topic.
    pub fn assign(&mut self, topic: &TopicName) -> Alias {
        let size = topic.as_str().len();
        if self.maximum == 0 || size > self.budget {
            return Alias::Unused;
        }
        if let Some(&alias) = self.aliases.get(topic) {
            return Alias::Known(alias);
        }
        while (self.aliases.len() == usize::from(self.maximum) || self.bytes + size > self.budget)
            && let Some((oldest, alias)) = self.aliases.pop_lru()
        {
            self.free(&oldest, alias);
        }
        let alias = self.free.pop().unwrap_or(self.aliases.len() as u16 + 1);
        self.bytes += size;
        self.aliases.put(topic.to_owned(), alias);
        Alias::New(alias)
    }

    /// Makes the next packet for `topic` spell out its name.
    pub fn forget(&mut self, topic: &TopicName) {
        if let Some(alias) = self.aliases.pop(topic) {
            self.free(topic, alias);
        }
    }

    fn free(&mut self, topic: &TopicName, alias: u16) {
        self.bytes -= topic.as_str().len();
        self.free.push(alias);
    }
}
