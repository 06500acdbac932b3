//! The only writer of the trie, of groups' membership and of the interest feeds.

mod feed;
mod feeds;
mod index;
mod routes;

pub use feed::{FeedEnded, Interest, InterestFeed};
pub(crate) use index::{Added, Subscriptions};
pub(crate) use routes::RouteMatcher;
