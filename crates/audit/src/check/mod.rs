//! Checks a contract offline.

mod notes;
mod report;

use std::cell::LazyCell;

pub use self::report::{CheckReport, Finding, FindingKind};
use crate::contract::{Contract, Deployed, Family, Invalid};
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
        let coverage = Coverage::new(self.deployed.iter().map(|deployed| deployed.text.filter()));
        let mut audit = Audit { deployed: &self.deployed, coverage, budget, found: Vec::new() };
        audit.invalid(&self.invalid)?;
        audit.gaps(&self.must_cover)?;
        audit.leaks(&self.must_not_cover)?;
        let mut failures = std::mem::take(&mut audit.found);
        failures.sort_by_key(|failure| failure.line);
        audit.notes()?;
        Ok(CheckReport {
            version: 1,
            passed: failures.is_empty(),
            filters: self.deployed.len() + self.invalid.len(),
            must_cover: self.must_cover.len(),
            must_not_cover: self.must_not_cover.len(),
            failures,
            notes: audit.found,
        })
    }
}

struct Audit<'a> {
    deployed: &'a [Deployed],
    /// It numbers the filters as `deployed` does.
    coverage: Coverage,
    budget: Budget,
    found: Vec<Finding>,
}

impl Audit<'_> {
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
            for (index, witness) in leaks {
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

    fn add(&mut self, finding: Finding) -> Result<(), CoverageError> {
        self.budget.spend(finding.message.len() * STEPS_A_BYTE)?;
        self.found.push(finding);
        Ok(())
    }
}

impl Finding {
    fn new(kind: FindingKind, line: usize, subject: impl ToString, message: String) -> Self {
        let subject = subject.to_string();
        Self { kind, line, subject, witness: None, filters: Vec::new(), message }
    }

    fn shown_by(self, witness: impl ToString) -> Self {
        Self { witness: Some(witness.to_string()), ..self }
    }

    fn involving(self, filters: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { filters: filters.into_iter().map(|filter| filter.to_string()).collect(), ..self }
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
