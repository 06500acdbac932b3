//! Each public type is Send and Sync, and each future and iterator is Send.

use topicroute::trie::{CacheStats, Matcher, Trie, TrieStats};
use topicroute::*;

fn shared<T: Send + Sync + ?Sized>() {}

fn sent<T: Send>(_: T) {}

macro_rules! assert_shared {
    ($($type:ty),*) => {$(shared::<$type>();)*};
}

#[test]
fn types_cross_threads() {
    assert_shared!(TopicName, TopicFilter, SubscriptionFilter, Levels, Limits, MatchReason);
    assert_shared!(TopicNameBuf, TopicFilterBuf, SubscriptionFilterBuf, TopicError, TopicErrorKind);
    assert_shared!(Trie<u64>, Matcher<u64>, TrieStats, CacheStats);
    assert_shared!(Router, RouterBuilder, Publisher, Session, Delivery, Backpressure, InterestFeed);
    assert_shared!(Message, MessageParts, Audience, Published, Recipient, Pick, QoS, Receipt);
    assert_shared!(PublishRequest, SubscribeRequest, DeliveryRequest, DollarPolicy, DropReason);
    assert_shared!(SavedSession, SavedCopy, SavedMessage, SavedReplay, SessionKey, Detached);
    assert_shared!(SessionOptions, Overflow, SubscriptionOptions, SubscriptionId, RetainHandling);
    assert_shared!(Subscribed, Unsubscribed, MatchingSubscription, UnmatchedTopic, RouterStats);
    assert_shared!(InboundAliases, OutboundAliases, Alias, Interest, FeedEnded, AliasError);
    assert_shared!(OpenError, SessionEnded, SubscribeError, PublishError);
    assert_shared!(HandBackError, HandBackErrorKind);
}

#[test]
fn futures_and_iterators_move_between_threads() {
    let router: Router = Router::new();
    let mut session = router.open("a", SessionOptions::new()).unwrap();
    sent(session.recv());
    sent(session.recv_batch(&mut Vec::new(), 1));
    sent(router.watch_interest(1).1.recv());
    sent(router.export_sessions());
    sent(router.export_retained());
    sent(router.retained(TopicFilter::new("#").unwrap()));
    // A custom one need not be Sync, since it runs under its group's lock.
    sent(Strategy::<Bytes>::Random);
}
