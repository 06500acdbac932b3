//! The only writer of the trie, of groups' membership and of the interest feeds.

mod feed;
mod feeds;
mod index;

pub use feed::{FeedEnded, Interest, InterestFeed};
pub(crate) use index::{Added, Subscriptions};
