//! The order in which a group proposes its members for a message.
//!
//! Attached members come first, within those the ones with the most room, and within those the
//! strategy's choice and the next in line. Where the order depends on the embedder's code, the
//! search stops with a [`Question`]. The caller answers it with no lock held, and searches again.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ahash::RandomState;
use smallvec::SmallVec;
use topicroute_topic::{SubscriptionFilterBuf, TopicName};

use super::state::Group;
use crate::types::entry::Source;
use crate::types::keys::SessionKey;
use crate::types::room::Room;
use crate::types::stats::DropReason;
use crate::types::strategy::{CustomStrategy, Member, Strategy};

/// How many members that were full are looked at again, in case copies have expired there.
const FULL_PROBES: usize = 16;

/// What to search for.
pub(crate) struct Search<'a> {
    pub(crate) topic: &'a TopicName,
    pub(crate) sender: Option<&'a str>,
    /// The kinds of member to propose, best first.
    pub(crate) rooms: &'a [Room],
    /// Whether each member needs the delivery hook's verdict.
    pub(crate) needs_verdict: bool,
    /// For the strategies that hash.
    pub(crate) keys: &'a RandomState,
}

/// What came of proposing a member.
pub(crate) struct Tried<T> {
    /// What its inbox has now, if that was looked at.
    pub(crate) room: Option<Room>,
    pub(crate) accepted: Option<T>,
}

pub(crate) enum Question<P> {
    /// Which strategy this group has.
    Strategy(SubscriptionFilterBuf),
    /// Which of these members of a tier to try first.
    Pick {
        strategy: CustomStrategy<P>,
        members: Arc<Vec<Member>>,
        among: Range<usize>,
        tier: usize,
    },
    /// Which of these members, in order, is the first that may receive this group's copy.
    Verdicts(Arc<Source>, SmallVec<[Member; 1]>),
}

/// What the embedder has said about one message.
#[derive(Default)]
pub(crate) struct Answers {
    pub(crate) picks: [Option<SessionKey>; 2],
    pub(crate) allowed: BTreeSet<SessionKey>,
    pub(crate) denied: BTreeSet<SessionKey>,
    /// Drawn once, so that a search that is repeated starts from the same member.
    random: Option<usize>,
}

impl<P> Group<P> {
    /// Proposes members, each with the least room that it may have to be accepted, until one is.
    #[inline]
    pub(crate) fn search<T>(
        &mut self,
        search: &Search<'_>,
        answers: &mut Answers,
        mut propose: impl FnMut(&Member, &Arc<Source>, Room) -> Tried<T>,
    ) -> Result<Result<T, DropReason>, Question<P>> {
        for (tier, among) in self.members.tiers().into_iter().enumerate() {
            if among.is_empty() {
                continue;
            }
            let first = self.first_choice(search, tier, among.clone(), answers)?;
            for &room in search.rooms {
                if room == Room::Full
                    && let Some(accepted) =
                        self.search_full(search, first, &among, answers, &mut propose)
                {
                    return Ok(Ok(accepted));
                }
                let mut line = Line::new(first, &among);
                while let Some(position) = line.next(self, room) {
                    let session = self.members.list[position].route.session();
                    if search.needs_verdict && !answers.allowed.contains(&session) {
                        if answers.denied.contains(&session) {
                            continue;
                        }
                        return Err(self.ask_for_verdicts(position, line, room, answers));
                    }
                    if let Some(accepted) = self.propose_at(position, room, &mut propose) {
                        return Ok(Ok(accepted));
                    }
                }
            }
        }
        let is_denied = answers.allowed.is_empty() && !answers.denied.is_empty();
        Ok(Err(if is_denied { DropReason::NotAuthorized } else { DropReason::NoMember }))
    }

    #[inline]
    fn propose_at<T>(
        &mut self,
        position: usize,
        least_room: Room,
        propose: &mut impl FnMut(&Member, &Arc<Source>, Room) -> Tried<T>,
    ) -> Option<T> {
        let Tried { room, accepted } =
            propose(&self.members.list[position], &self.source, least_room);
        room.into_iter().for_each(|room| self.members.set_room(position, room));
        accepted.inspect(|_| self.members.chosen = Some(position))
    }

    /// Looks for a place with the first few members that were full.
    #[cold]
    fn search_full<T>(
        &mut self,
        search: &Search<'_>,
        first: usize,
        among: &Range<usize>,
        answers: &Answers,
        propose: &mut impl FnMut(&Member, &Arc<Source>, Room) -> Tried<T>,
    ) -> Option<T> {
        let mut line = Line::new(first, among);
        (0..FULL_PROBES).find_map(|_| {
            let position = line.next(self, Room::Full)?;
            let session = self.members.list[position].route.session();
            let is_allowed = !search.needs_verdict || answers.allowed.contains(&session);
            is_allowed.then(|| self.propose_at(position, Room::Stalled, propose))?
        })
    }

    /// Asks about as many as have been denied so far, which amortizes the repeated searches.
    #[cold]
    fn ask_for_verdicts(
        &self,
        position: usize,
        mut line: Line,
        room: Room,
        answers: &Answers,
    ) -> Question<P> {
        let later = std::iter::from_fn(|| line.next(self, room)).take(answers.denied.len());
        let members = [position].into_iter().chain(later).map(|at| self.members.list[at].clone());
        Question::Verdicts(Arc::clone(&self.source), members.collect())
    }

    /// The position of the strategy's choice among one tier.
    #[inline]
    fn first_choice(
        &self,
        search: &Search<'_>,
        tier: usize,
        among: Range<usize>,
        answers: &mut Answers,
    ) -> Result<usize, Question<P>> {
        let Some(strategy) = &self.strategy else {
            return Err(Question::Strategy(self.name().to_owned()));
        };
        let index_of =
            |at: Option<usize>| at.filter(|at| among.contains(at)).map(|at| at - among.start);
        let last = index_of(self.members.chosen);
        let mut random = || *answers.random.get_or_insert_with(|| fastrand::usize(..));
        let index = match (strategy, search.sender) {
            (Strategy::RoundRobin, _) | (Strategy::SenderHash, None) => last.map_or(0, |at| at + 1),
            (Strategy::Random, _) => random(),
            (Strategy::Sticky, _) => last.unwrap_or_else(random),
            (Strategy::TopicHash, _) => search.keys.hash_one(search.topic) as usize,
            (Strategy::SenderHash, Some(sender)) => search.keys.hash_one(sender) as usize,
            (Strategy::Custom(custom), _) => match answers.picks[tier] {
                Some(pick) => index_of(self.members.position(pick)).unwrap_or(0),
                None => {
                    let (strategy, members) = (custom.share(), Arc::clone(&self.members.list));
                    return Err(Question::Pick { strategy, members, among, tier });
                }
            },
        };
        Ok(among.start + index % among.len())
    }
}

/// The positions of a tier that are still to be tried: from the first choice to its end, and then
/// from its start.
struct Line([Range<usize>; 2]);

impl Line {
    #[inline]
    fn new(first: usize, among: &Range<usize>) -> Self {
        Self([first..among.end, among.start..first])
    }

    #[inline]
    fn next<P>(&mut self, group: &Group<P>, room: Room) -> Option<usize> {
        self.0.iter_mut().find_map(|rest| {
            let found = group.members.first_with(room, rest.clone());
            rest.start = found.map_or(rest.end, |position| position + 1);
            found
        })
    }
}
