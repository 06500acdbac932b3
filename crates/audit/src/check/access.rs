//! Proves what an ACL file lets each user read and write.
//!
//! A user's rights are `(allows - denies) + (pattern allows - pattern denies - denies)`, so each
//! question comes down to whether some tiers cover the part of a family that one rule matches.

use topicroute::{TopicFilter, TopicFilterBuf, TopicNameBuf};
use topicroute_cli::acl::{Access, Acl, Applied, Client};

use super::report::{Finding, FindingKind};
use crate::contract::{Family, User};
use crate::coverage::{Answer, Budget, Coverage, CoverageError};

/// The tiers, in the order that they decide.
const DENY: usize = 0;
const ALLOW: usize = 1;
const PATTERN_DENY: usize = 2;
const PATTERN_ALLOW: usize = 3;

/// The price of indexing a byte of a rule.
const STEPS_A_BYTE: usize = 64;

/// A topic that breaks a promise, and the rule to blame, if there is one.
type Witness<'a> = (TopicNameBuf, Option<&'a Applied>);

/// The rules for one client and one kind of access.
struct Rights {
    /// Each after its tier.
    rules: Vec<(usize, Applied)>,
    coverage: Coverage,
}

impl Rights {
    fn new(
        acl: &Acl,
        client: Client<'_>,
        access: Access,
        budget: &mut Budget,
    ) -> Result<Self, CoverageError> {
        let tiers = acl.applied(client, access).into_iter().enumerate();
        let rules = tiers.flat_map(|(tier, rules)| rules.into_iter().map(move |rule| (tier, rule)));
        let rules = Vec::from_iter(rules);
        budget.spend(
            STEPS_A_BYTE * rules.iter().map(|(_, it)| it.topics.as_str().len()).sum::<usize>(),
        )?;
        Ok(Self { coverage: Coverage::new(rules.iter().map(|(_, rule)| &rule.topics)), rules })
    }

    /// A topic of `family` that is refused.
    fn gap(
        &self,
        family: &TopicFilter,
        budget: &mut Budget,
    ) -> Result<Option<Witness<'_>>, CoverageError> {
        for (tier, overruling) in [(DENY, &[][..]), (PATTERN_DENY, &[ALLOW])] {
            if let Some(witness) = self.decided_by(tier, overruling, family, budget)? {
                return Ok(Some(witness));
            }
        }
        Ok(self.outside(&[ALLOW, PATTERN_ALLOW], family, budget)?.map(|topic| (topic, None)))
    }

    /// A topic of `family` that is allowed.
    fn leak(
        &self,
        family: &TopicFilter,
        budget: &mut Budget,
    ) -> Result<Option<Witness<'_>>, CoverageError> {
        match self.decided_by(ALLOW, &[DENY], family, budget)? {
            None => self.decided_by(PATTERN_ALLOW, &[DENY, PATTERN_DENY], family, budget),
            witness => Ok(witness),
        }
    }

    /// A topic of `family` that a rule of `tier` matches, and none of the `overruling` tiers.
    fn decided_by(
        &self,
        tier: usize,
        overruling: &[usize],
        family: &TopicFilter,
        budget: &mut Budget,
    ) -> Result<Option<Witness<'_>>, CoverageError> {
        let is_in_tier = |index: usize| self.rules[index].0 == tier;
        for (index, _) in self.coverage.overlaps(family, is_in_tier, usize::MAX, budget)? {
            let rule = &self.rules[index].1;
            let common: Option<TopicFilterBuf> =
                family.intersection(&rule.topics).map_err(|_| CoverageError::TooLong)?;
            if let Some(topic) = self.outside(overruling, &common.expect("they overlap"), budget)? {
                return Ok(Some((topic, Some(rule))));
            }
        }
        Ok(None)
    }

    fn outside(
        &self,
        tiers: &[usize],
        family: &TopicFilter,
        budget: &mut Budget,
    ) -> Result<Option<TopicNameBuf>, CoverageError> {
        let counts = |index: usize| tiers.contains(&self.rules[index].0);
        Ok(match self.coverage.cover(family, counts, budget)? {
            Answer::Covered(_) => None,
            Answer::Gap(topic) => Some(topic),
        })
    }
}

/// The promises of one user, for one kind of access.
struct Proof<'a> {
    acl: &'a Acl,
    user: &'a User,
    access: Access,
}

/// One failure for each family of `user`'s that has a gap or leaks.
pub(super) fn prove(
    acl: &Acl,
    user: &User,
    budget: &mut Budget,
) -> Result<Vec<Finding>, CoverageError> {
    let mut failures = Vec::new();
    for (access, must, must_not) in [
        (Access::Read, &user.must_read, &user.must_not_read),
        (Access::Write, &user.must_write, &user.must_not_write),
    ] {
        let proof = Proof { acl, user, access };
        let stranger = proof.strange_client_id(must.iter().chain(must_not));
        let own_id = user.client_id.as_deref().unwrap_or(&stranger);
        let own = proof.rights(own_id, budget)?;
        for family in must {
            let gap = own.gap(&family.topics, budget)?;
            failures.extend(gap.map(|it| proof.failure(FindingKind::Gap, family, own_id, it)));
        }
        for family in must_not {
            failures.extend(match own.leak(&family.topics, budget)? {
                Some(leak) => Some(proof.failure(FindingKind::Leak, family, own_id, leak)),
                None if user.is_client_id_enforced => None,
                None => proof.leak_to_another_id(family, &stranger, own_id, budget)?,
            });
        }
    }
    Ok(failures)
}

impl Proof<'_> {
    fn name(&self) -> Option<&str> {
        Some(&*self.user.name).filter(|name| !name.is_empty())
    }

    fn rights(&self, id: &str, budget: &mut Budget) -> Result<Rights, CoverageError> {
        Rights::new(self.acl, Client { id, user: self.name() }, self.access, budget)
    }

    /// An id that no rule or family spells. It stands for all such ids.
    fn strange_client_id<'a>(&self, families: impl Iterator<Item = &'a Family>) -> String {
        let rules = self.acl.applied(Client { id: "-", user: self.name() }, self.access);
        let mut texts = Vec::from_iter(rules.iter().flatten().map(|rule| rule.topics.as_str()));
        families.for_each(|family| texts.push(family.topics.as_str()));
        let longest = |text: &&str| text.split("any-id").skip(1).map(|rest| rest.len() + 1).max();
        format!("any-id{}", "0".repeat(texts.iter().filter_map(longest).max().unwrap_or(0)))
    }

    /// A client chooses its id. Only those that the family spells can do better than a strange one.
    fn leak_to_another_id(
        &self,
        family: &Family,
        stranger: &str,
        tried: &str,
        budget: &mut Budget,
    ) -> Result<Option<Finding>, CoverageError> {
        let spelt = self.acl.client_ids_in(self.name(), &family.topics);
        for id in spelt.iter().map(String::as_str).chain([stranger]).filter(|id| *id != tried) {
            if let Some(leak) = self.rights(id, budget)?.leak(&family.topics, budget)? {
                return Ok(Some(self.failure(FindingKind::Leak, family, id, leak)));
            }
        }
        Ok(None)
    }

    fn failure(
        &self,
        kind: FindingKind,
        family: &Family,
        id: &str,
        (topic, rule): Witness<'_>,
    ) -> Finding {
        let mut who =
            self.name().map_or("a client with no name".to_owned(), |it| format!("{it:?}"));
        let as_other = Client { id: &format!("{id}-other"), user: self.name() };
        let is_leak = kind == FindingKind::Leak;
        if self.acl.allows(as_other, self.access, &topic) != is_leak {
            who += &format!(", with the client id {id:?},");
        }
        let can = if is_leak { "can" } else { "cannot" };
        let verb = if self.access == Access::Read { "read" } else { "write" };
        let mut message = format!("{who} {can} {verb} {topic:?}");
        if topic.as_str() != family.topics.as_str() {
            message += &format!(", a topic of {:?}", family.topics);
        }
        message += &match rule {
            Some(Applied { line, .. }) if is_leak => format!(": the ACL's line {line} allows it"),
            Some(Applied { line, .. }) => format!(": the ACL's line {line} denies it"),
            None => ": no rule allows it".to_owned(),
        };
        let finding = Finding::new(kind, family.line, &family.topics, message).shown_by(topic);
        Finding {
            user: Some(self.user.name.clone()),
            client_id: Some(id.to_owned()),
            ..finding.involving(rule.map(|rule| &rule.topics))
        }
    }
}
