//! What is worth knowing about a contract's filters, though it breaks no promise.

use ahash::{AHashMap, AHashSet};
use topicroute::TopicFilter;

use super::{Audit, Finding, FindingKind};
use crate::boundary::typical_topic;
use crate::contract::{Deployed, Options};
use crate::coverage::{Answer, CoverageError};

impl Audit<'_> {
    pub(super) fn notes(&mut self) -> Result<(), CoverageError> {
        self.redundant()?;
        self.overlapping_groups()?;
        self.empty_identifiers()?;
        self.invisible_sys()
    }

    /// A filter that is noted no longer covers for others, so all that are noted can go together.
    fn redundant(&mut self) -> Result<(), CoverageError> {
        let (deployed, start) = (self.deployed, self.found.len());
        // Subscribing again replaces the options, so only the last of one filter's are in force.
        let last: AHashMap<_, _> = deployed.iter().map(|one| (one.text.as_str(), one)).collect();
        let is_in_force = |one: &Deployed| last[one.text.as_str()].options == one.options;
        let in_force = deployed.iter().enumerate().filter(|(_, one)| is_in_force(one));
        let first: AHashMap<_, _> =
            in_force.rev().map(|(index, one)| (one.text.as_str(), index)).collect();
        // A group gets its own copy, so it stands in for no other subscription.
        let plain =
            |uses: &Vec<usize>| first.get(deployed[uses[0]].text.filter().as_str()).copied();
        let plain = Vec::from_iter(self.uses.iter().map(plain));
        let mut stays = vec![true; deployed.len()];
        for (index, one @ Deployed { line, text, options }) in deployed.iter().enumerate().rev() {
            if !is_in_force(one) {
                let later = last[text.as_str()].line;
                let message = format!("{text:?} is replaced by line {later}, with other options");
                let note = Finding::new(FindingKind::Redundant, *line, text, message);
                self.add(note.involving([text]))?;
                continue;
            }
            let stands_in = |filter: usize| {
                plain[filter].is_some_and(|other| {
                    other != index
                        && stays[other]
                        && deployed[other].options.deliver_all_of(*options)
                })
            };
            let by = match first[text.as_str()] {
                earlier if earlier < index => vec![earlier],
                _ if text.share_name().is_some() => continue,
                _ => match self.coverage.cover(text.filter(), stands_in, &mut self.budget) {
                    Ok(Answer::Covered(by)) => {
                        by.iter().filter_map(|&filter| plain[filter]).collect()
                    }
                    Ok(Answer::Gap(_)) | Err(CoverageError::TooLong) => continue,
                    Err(refusal) => return Err(refusal),
                },
            };
            stays[index] = false;
            let others = by.iter().map(|&other| &deployed[other]);
            let named: Vec<_> =
                others.clone().map(|one| format!("{:?} (line {})", one.text, one.line)).collect();
            let message = format!("{text:?} adds nothing to {}", named.join(" and "));
            let note = Finding::new(FindingKind::Redundant, *line, text, message);
            self.add(note.involving(others.map(|other| &other.text)))?;
        }
        self.found[start..].reverse();
        Ok(())
    }

    fn overlapping_groups(&mut self) -> Result<(), CoverageError> {
        let (deployed, mut groups) = (self.deployed, AHashSet::new());
        let is_plain = |index: &usize| deployed[*index].text.share_name().is_none();
        let plain =
            Vec::from_iter(self.uses.iter().map(|uses| uses.iter().copied().find(is_plain)));
        let first = Vec::from_iter(self.uses.iter().map(|uses| uses[0]));
        for (index, Deployed { line, text, .. }) in deployed.iter().enumerate() {
            let Some(name) = text.share_name().filter(|_| groups.insert(text.as_str())) else {
                continue;
            };
            // Of two groups, the later one gets the note.
            let rival =
                |filter: usize| (first[filter] < index).then_some(first[filter]).or(plain[filter]);
            let is_rival = |filter| rival(filter).is_some();
            let found = match first[self.filter_of[index]] {
                earlier if earlier < index => Some((earlier, typical_topic(text.filter()))),
                _ => match self.coverage.overlaps(text.filter(), is_rival, 1, &mut self.budget) {
                    Err(CoverageError::TooLong) => None,
                    found => {
                        found?.pop().and_then(|(filter, witness)| Some((rival(filter)?, witness)))
                    }
                },
            };
            let Some((other, witness)) = found else { continue };
            let Deployed { line: its_line, text: other, .. } = &deployed[other];
            let mut message =
                format!("{text:?} and {other:?} (line {its_line}) each get {witness:?}");
            if other.share_name() == Some(name) {
                message += "; one name with two filters makes two groups";
            }
            let note = Finding::new(FindingKind::OverlappingGroup, *line, text, message);
            self.add(note.shown_by(witness).involving([other]))?;
        }
        Ok(())
    }

    fn empty_identifiers(&mut self) -> Result<(), CoverageError> {
        for Deployed { line, text, .. } in self.deployed {
            let Some(plus) = text.filter().as_str().find('+') else { continue };
            let mut witness = typical_topic(text.filter()).to_string();
            witness.remove(plus);
            if !witness.is_empty() {
                let message = format!("{text:?} also matches {witness:?}");
                let note = Finding::new(FindingKind::EmptyIdentifier, *line, text, message);
                self.add(note.shown_by(witness))?;
            }
        }
        Ok(())
    }

    fn invisible_sys(&mut self) -> Result<(), CoverageError> {
        let [all, sys] = ["#", "$SYS/+/#"].map(|text| TopicFilter::new(text).expect("it is valid"));
        let Answer::Gap(witness) = self.coverage.cover(sys, |_| true, &mut self.budget)? else {
            return Ok(());
        };
        let deployed = self.deployed;
        for Deployed { line, text, .. } in
            deployed.iter().filter(|one| one.text.filter().covers(all))
        {
            let message =
                format!("{text:?} skips '$' names such as {witness:?}; they need \"$SYS/#\"");
            self.add(
                Finding::new(FindingKind::SysInvisible, *line, text, message).shown_by(&witness),
            )?;
        }
        Ok(())
    }
}

impl Options {
    /// Whether a subscriber loses nothing by having these options in place of `other`.
    fn deliver_all_of(self, other: Self) -> bool {
        self.qos >= other.qos
            && self.no_local <= other.no_local
            && self.retain_as_published >= other.retain_as_published
            && self.retain_handling <= other.retain_handling
    }
}
