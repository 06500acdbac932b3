//! Checks a contract offline.

mod access;
mod hidden;
mod notes;
mod report;

use std::cell::LazyCell;

use ahash::AHashMap;

pub use self::report::{CheckReport, Finding, FindingKind};
use crate::contract::{Contract, Deployed, Family, Invalid, User};
use crate::coverage::{Answer, Budget, Coverage, CoverageError};
use crate::nearest::nearest;
use crate::sorted::Sorted;

/// How many of the filters that leak one family are reported.
const LEAKS_A_FAMILY: usize = 10;

/// How many gaps get a search for their nearest filter.
const GAPS_EXPLAINED: usize = 100;

/// The price of a byte of a finding's message, by which the budget bounds the report's size too.
const STEPS_A_BYTE: usize = 8;

impl Contract {
    /// Finds every family that has a gap or leaks, exactly, and makes notes on the filters.
    pub fn check(&self) -> Result<CheckReport, CoverageError> {
        self.check_within(Budget::default())
    }

    fn check_within(&self, budget: Budget) -> Result<CheckReport, CoverageError> {
        let mut audit = Audit::new(&self.deployed, budget);
        audit.hidden_characters(self)?;
        audit.invalid(&self.invalid)?;
        audit.gaps(&self.must_cover)?;
        audit.leaks(&self.must_not_cover)?;
        self.users.iter().try_for_each(|user| audit.user(user, self))?;
        let mut failures = std::mem::take(&mut audit.found);
        failures.sort_by_key(|failure| failure.line);
        audit.notes()?;
        Ok(CheckReport {
            version: 1,
            passed: failures.is_empty(),
            filters: self.deployed.len() + self.invalid.len(),
            must_cover: self.must_cover.len(),
            must_not_cover: self.must_not_cover.len(),
            users: self.users.len(),
            failures,
            notes: audit.found,
        })
    }
}

struct Audit<'a> {
    deployed: &'a [Deployed],
    /// For each different filter, its places in `deployed`. Many groups may have the same one.
    uses: Vec<Vec<usize>>,
    /// For each of `deployed`, its filter's place in `uses`.
    filter_of: Vec<usize>,
    /// It numbers the filters as `uses` does.
    coverage: Coverage,
    budget: Budget,
    found: Vec<Finding>,
}

impl<'a> Audit<'a> {
    fn new(deployed: &'a [Deployed], budget: Budget) -> Self {
        let (mut numbers, mut uses) = (AHashMap::new(), Vec::<Vec<usize>>::new());
        let mut filter_of = Vec::new();
        for (index, Deployed { text, .. }) in deployed.iter().enumerate() {
            let number = *numbers.entry(text.filter().as_str()).or_insert(uses.len());
            uses.resize_with(numbers.len(), Vec::new);
            uses[number].push(index);
            filter_of.push(number);
        }
        let coverage = Coverage::new(uses.iter().map(|uses| deployed[uses[0]].text.filter()));
        Self { deployed, uses, filter_of, coverage, budget, found: Vec::new() }
    }

    fn hidden_characters(&mut self, contract: &Contract) -> Result<(), CoverageError> {
        let filters = contract.deployed.iter().map(|one| (one.line, one.text.as_str()));
        let families = contract.must_cover.iter().chain(&contract.must_not_cover);
        let families = families.chain(contract.users.iter().flat_map(User::families));
        let names = contract.users.iter().map(|user| (user.line, &*user.name));
        let families = families.map(|one| (one.line, one.topics.as_str()));
        for (line, text) in filters.chain(families).chain(names) {
            if let Some(what) = hidden::first_in(text).filter(|_| !contract.intended.contains(text))
            {
                let message =
                    format!("{text:?} has {what}; if that is meant, list it in `intended` too");
                self.add(Finding::new(FindingKind::HiddenCharacter, line, text, message))?;
            }
        }
        Ok(())
    }

    fn invalid(&mut self, filters: &[Invalid]) -> Result<(), CoverageError> {
        filters.iter().try_for_each(|Invalid { line, text, cause }| {
            let message = format!("{text:?} covers nothing: {cause}");
            self.add(Finding::new(FindingKind::InvalidFilter, *line, text, message))
        })
    }

    fn gaps(&mut self, families: &[Family]) -> Result<(), CoverageError> {
        let deployed = self.deployed;
        let sorted = LazyCell::new(|| Sorted::new(deployed.iter().map(|one| one.text.filter())));
        let mut gaps = 0;
        for Family { line, topics } in families {
            let answer = self.coverage.cover(topics, |_| true, &mut self.budget)?;
            let Answer::Gap(witness) = answer else { continue };
            let mut message = format!("no filter matches {witness:?}");
            if witness.as_str() != topics.as_str() {
                message += &format!(", a topic of {topics:?}");
            }
            gaps += 1;
            let near = (gaps <= GAPS_EXPLAINED).then(|| nearest(&sorted, &witness)).flatten();
            if let Some(near) = &near {
                message += &format!("; the nearest is {:?}, but {}", near.filter, near.reason);
            }
            let gap = Finding::new(FindingKind::Gap, *line, topics, message).shown_by(witness);
            self.add(gap.involving(near.map(|near| near.filter)))?;
        }
        Ok(())
    }

    fn leaks(&mut self, families: &[Family]) -> Result<(), CoverageError> {
        for Family { line, topics } in families {
            let leaks =
                self.coverage.overlaps(topics, |_| true, LEAKS_A_FAMILY, &mut self.budget)?;
            let uses = leaks.iter().flat_map(|(filter, witness)| {
                self.uses[*filter].iter().take(LEAKS_A_FAMILY).map(move |&index| (index, witness))
            });
            let mut uses = Vec::from_iter(uses);
            uses.sort_unstable();
            for (index, witness) in uses.into_iter().take(LEAKS_A_FAMILY) {
                let Deployed { line: its_line, text, .. } = &self.deployed[index];
                let mut message = format!("{text:?} (line {its_line}) matches {witness:?}");
                if witness.as_str() != topics.as_str() {
                    message += &format!(", a topic of {topics:?}");
                }
                let leak = Finding::new(FindingKind::Leak, *line, topics, message);
                self.add(leak.shown_by(witness).involving([text]))?;
            }
        }
        Ok(())
    }

    fn user(&mut self, user: &User, contract: &Contract) -> Result<(), CoverageError> {
        let Some(acl) = &contract.acl else {
            let message = format!("there is no ACL file to check {:?} against", user.name);
            return self.add(Finding::new(FindingKind::Unproved, user.line, &user.name, message));
        };
        let failures = access::prove(acl, user, &mut self.budget)?;
        failures.into_iter().try_for_each(|failure| self.add(failure))
    }

    fn add(&mut self, finding: Finding) -> Result<(), CoverageError> {
        self.budget.spend(finding.message.len() * STEPS_A_BYTE)?;
        self.found.push(finding);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_budget_gives_the_whole_answer_or_a_refusal() {
        let text = "version = 1\nfilters = ['a', 'a/+/#', '$share/g/a/b', '#']\n\
                    must_cover = ['a/#', '$SYS/+']\nmust_not_cover = ['+/b']";
        let contract = Contract::parse("test", text).unwrap();
        let whole = contract.check().unwrap().to_string();
        let within = |steps| contract.check_within(Budget(steps)).map(|report| report.to_string());
        let enough =
            (0..).step_by(7).find(|&steps| within(steps) != Err(CoverageError::TooMuchWork));
        assert!(enough > Some(100));
        assert_eq!(within(enough.unwrap()), Ok(whole));
    }

    #[test]
    fn the_steps_for_one_filter_used_many_times_grow_with_the_uses() {
        let entries: [fn(usize) -> String; 4] = [
            |n| format!("$share/g{n}/a/#"),
            |_| "$share/g/a/#".to_owned(),
            |_| "a/#".to_owned(),
            |n| format!("$share/g{n}/a/{}", if n < 10_000 { "+/b" } else { "#" }),
        ];
        for entry in entries {
            let filters = Vec::from_iter((0..20_000).map(entry));
            let families = Vec::from_iter((0..20_000).map(|n| format!("a/{n}/b")));
            let text = format!("version = 1\nfilters = {filters:?}\nmust_cover = {families:?}");
            let contract = Contract::parse("test", &text).unwrap();
            assert!(contract.check_within(Budget(20_000 * 2_000)).unwrap().passed());
        }
    }

    #[test]
    fn wide_contracts_of_ten_thousand_filters_leave_most_of_the_budget() {
        let list = |count, entry: fn(usize) -> String| (0..count).map(entry).collect::<Vec<_>>();
        let filters = list(10_000, |n| match n % 4 {
            0 => format!("+/+/device-{n}/cmd/#"),
            1 => format!("site/line-{n}/+/telemetry/+"),
            2 => format!("$share/g/site/+/job-{n}"),
            _ => format!("site/+/+/metric-{n}"),
        });
        let text = format!(
            "version = 1\nfilters = {filters:?}\nmust_cover = {:?}\nmust_not_cover = {:?}",
            list(2_500, |n| format!("site/+/device-{}/cmd/#", n * 4)),
            list(10_000, |n| format!("+/+/+/secret-{n}")),
        );
        let budget = Budget(Budget::default().0 / 5);
        assert!(Contract::parse("test", &text).unwrap().check_within(budget).unwrap().passed());
    }
}
