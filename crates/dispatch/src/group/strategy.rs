//! Which member a group tries first.

use std::fmt;

use ahash::RandomState;
use bytes::Bytes;
use topicroute_topic::TopicName;

use super::Member;
use crate::SessionKey;
use crate::session::Sessions;

/// How a shared group chooses a member for each message.
///
/// It chooses among the attached members, or among the detached if there are none. If the chosen
/// one has no room or may not receive the message, the next one in line that can gets it.
#[derive(Default)]
#[non_exhaustive]
pub enum Strategy<P = Bytes> {
    /// Each in turn, whoever publishes.
    #[default]
    RoundRobin,
    /// Any, with equal chances.
    Random,
    /// The same one, until it cannot take a message.
    Sticky,
    /// The same one for each topic, until a member joins, leaves, attaches or detaches.
    TopicHash,
    /// Likewise for each [sender](crate::Message::sender). Messages with none go in turn.
    SenderHash,
    /// The embedder's own choice, from [`Strategy::custom`].
    #[doc(hidden)]
    Custom(Custom<P>),
}

/// Not exported, so that only [`Strategy::custom`] makes one.
pub struct Custom<P>(Box<Chooser<P>>);

type Chooser<P> = dyn FnMut(&Pick<'_, P>) -> usize + Send;

impl<P> Strategy<P> {
    /// Has `choose` give a member's index, which is taken modulo [`Pick::members`]. It runs under
    /// the group's lock, and must not call the router.
    ///
    /// ```
    /// # use topicroute_dispatch::{Router, Strategy};
    /// let least_busy = |_: &_| {
    ///     Strategy::custom(|pick| (0..pick.members()).min_by_key(|&at| pick.queued(at)).unwrap_or(0))
    /// };
    /// let router: Router = Router::builder().share_strategy(least_busy).build();
    /// ```
    pub fn custom(choose: impl FnMut(&Pick<'_, P>) -> usize + Send + 'static) -> Self {
        Self::Custom(Custom(Box::new(choose)))
    }

    /// An index into the members of `pick`, given that of the last one chosen if it is among them.
    pub(super) fn choose(
        &mut self,
        pick: &Pick<'_, P>,
        last: Option<usize>,
        keys: &RandomState,
    ) -> usize {
        let index = match (self, pick.sender) {
            (Self::RoundRobin, _) | (Self::SenderHash, None) => last.map_or(0, |last| last + 1),
            (Self::Random, _) => fastrand::usize(..),
            (Self::Sticky, _) => last.unwrap_or_else(|| fastrand::usize(..)),
            (Self::TopicHash, _) => keys.hash_one(pick.topic) as usize,
            (Self::SenderHash, Some(sender)) => keys.hash_one(sender) as usize,
            (Self::Custom(Custom(choose)), _) => choose(pick),
        };
        index % pick.members()
    }
}

impl<P> fmt::Debug for Strategy<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::RoundRobin => "RoundRobin",
            Self::Random => "Random",
            Self::Sticky => "Sticky",
            Self::TopicHash => "TopicHash",
            Self::SenderHash => "SenderHash",
            Self::Custom(_) => "Custom",
        })
    }
}

/// A message, and the members that a [custom strategy](Strategy::custom) may choose for it.
///
/// A method that takes a member's index panics unless it is below [`members`](Self::members).
pub struct Pick<'a, P = Bytes> {
    pub(super) topic: &'a TopicName,
    pub(super) payload: &'a P,
    pub(super) sender: Option<&'a str>,
    pub(super) members: &'a [Member],
    pub(super) sessions: &'a Sessions<P>,
}

impl<P> Pick<'_, P> {
    /// The message's topic.
    pub fn topic(&self) -> &TopicName {
        self.topic
    }

    /// Its payload.
    pub fn payload(&self) -> &P {
        self.payload
    }

    /// Its sender, if it has one and has not been handed back.
    pub fn sender(&self) -> Option<&str> {
        self.sender
    }

    /// How many members there are to choose from: one at least.
    pub fn members(&self) -> usize {
        self.members.len()
    }

    /// A member's client id.
    pub fn client_id(&self, index: usize) -> &str {
        &self.members[index].client_id
    }

    /// A member's session.
    pub fn session(&self, index: usize) -> SessionKey {
        self.members[index].route.session()
    }

    /// The copies in a member's inbox.
    pub fn queued(&self, index: usize) -> usize {
        self.sessions.inbox(self.session(index).slot).lock().len()
    }
}

impl<P> fmt::Debug for Pick<'_, P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = out.debug_struct("Pick");
        out.field("topic", &self.topic).field("members", &self.members()).finish_non_exhaustive()
    }
}
