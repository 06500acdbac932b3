//! Which member a group tries first.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::ReentrantMutex;
use topicroute_topic::TopicName;

use super::any_router::AnyRouter;
use super::identity::Identity;
use super::keys::SessionKey;
use super::route::Route;

/// A session in a shared group.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) route: Route,
    pub(crate) identity: Identity,
}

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
    Custom(CustomStrategy<P>),
}

/// The function that [`Strategy::custom`] was given.
pub struct CustomStrategy<P>(Arc<ReentrantMutex<RefCell<Box<Chooser<P>>>>>);

impl<P> CustomStrategy<P> {
    pub(crate) fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// An index into the members of `pick`.
    pub(crate) fn choose(&self, pick: &Pick<'_, P>) -> usize {
        let turn = self.0.lock();
        let mut choose =
            turn.try_borrow_mut().expect("a custom strategy must not route to its own group");
        choose(pick) % pick.members()
    }
}

impl<P> fmt::Debug for CustomStrategy<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("CustomStrategy").finish_non_exhaustive()
    }
}

type Chooser<P> = dyn FnMut(&Pick<'_, P>) -> usize + Send;

impl<P> Strategy<P> {
    /// Has `choose` give a member's index, which is taken modulo [`Pick::members`]. It runs on one
    /// thread at a time, with none of the router's locks held. If it routes a message to its own
    /// group, that call panics.
    ///
    /// ```
    /// # use topicroute_dispatch::{Router, Strategy};
    /// let least_busy = |_: &_| {
    ///     Strategy::custom(|pick| (0..pick.members()).min_by_key(|&at| pick.queued(at)).unwrap_or(0))
    /// };
    /// let router: Router = Router::builder().share_strategy(least_busy).build();
    /// ```
    pub fn custom(choose: impl FnMut(&Pick<'_, P>) -> usize + Send + 'static) -> Self {
        Self::Custom(CustomStrategy(Arc::new(ReentrantMutex::new(RefCell::new(Box::new(choose))))))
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
    pub(crate) topic: &'a TopicName,
    pub(crate) payload: &'a P,
    pub(crate) sender: Option<&'a str>,
    pub(crate) members: &'a [Member],
    pub(crate) router: &'a dyn AnyRouter,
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
        self.members[index].identity.client_id()
    }

    /// A member's [principal](crate::SessionOptions::principal).
    pub fn principal(&self, index: usize) -> Option<&str> {
        self.members[index].identity.principal()
    }

    /// A member's session.
    pub fn session(&self, index: usize) -> SessionKey {
        self.members[index].route.session()
    }

    /// The copies in a member's inbox.
    pub fn queued(&self, index: usize) -> usize {
        self.router.queued(self.session(index))
    }
}

impl<P> fmt::Debug for Pick<'_, P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = out.debug_struct("Pick");
        out.field("topic", &self.topic).field("members", &self.members()).finish_non_exhaustive()
    }
}
