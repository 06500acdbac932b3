#![doc = include_str!("guide.md")]
#![forbid(unsafe_code)]

pub use topicroute_dispatch::*;
pub use topicroute_topic::{
    Levels, Limits, MatchReason, SubscriptionFilter, SubscriptionFilterBuf, TopicError,
    TopicErrorKind, TopicFilter, TopicFilterBuf, TopicName, TopicNameBuf,
};
#[doc(inline)]
pub use topicroute_trie as trie;

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;
