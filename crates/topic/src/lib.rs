//! Checked MQTT topic names and filters.
//!
//! Text is checked once, without allocating, and the type then carries the proof. Nothing is
//! normalised: case, spaces, empty levels and Unicode forms all count.
//!
//! | Borrowed | Owned | Holds |
//! |---|---|---|
//! | [`TopicName`] | [`TopicNameBuf`] | What a PUBLISH carries |
//! | [`TopicFilter`] | [`TopicFilterBuf`] | A pattern of names, with `+` and `#` |
//! | [`SubscriptionFilter`] | [`SubscriptionFilterBuf`] | What a SUBSCRIBE carries: a filter, perhaps inside `$share/NAME/` |
//!
//! ```
//! use topicroute_topic::{TopicErrorKind, TopicFilter, TopicName};
//!
//! let filter = TopicFilter::new("plant/+/temperature")?;
//! assert!(filter.matches(TopicName::new("plant/boiler/temperature")?));
//! assert!(TopicFilter::new("plant/#")?.covers(filter));
//!
//! let error = TopicFilter::new("plant/#/x").unwrap_err();
//! assert_eq!((error.kind(), error.offset()), (TopicErrorKind::HashNotLast, 6));
//! # Ok::<(), topicroute_topic::TopicError>(())
//! ```

mod algebra;
mod arc;
mod check;
mod error;
mod levels;
mod limits;
mod matching;
mod scan;
mod types;

// For the router, which forbids `unsafe`. They are no part of the API.
#[doc(hidden)]
pub use arc::{Clones, TopicArc, TopicWeak};
pub use error::{TopicError, TopicErrorKind};
pub use levels::Levels;
pub use limits::Limits;
pub use matching::MatchReason;
pub use types::{
    SubscriptionFilter, SubscriptionFilterBuf, TopicFilter, TopicFilterBuf, TopicName, TopicNameBuf,
};
