//! What is worth knowing about a contract's filters, though it breaks no promise.

use ahash::AHashMap;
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
        let (deployed, first) = (self.deployed, self.found.len());
        let is_shared: Vec<bool> =
            deployed.iter().map(|one| one.text.share_name().is_some()).collect();
        // Subscribing again replaces the options, so only the last of one filter's are in force.
        let last: AHashMap<_, _> = deployed.iter().map(|one| (one.text.as_str(), one)).collect();
        let mut stays: Vec<bool> =
            deployed.iter().map(|one| last[one.text.as_str()].options == one.options).collect();
        for (index, Deployed { line, text, options }) in deployed.iter().enumerate().rev() {
            if !stays[index] {
                let later = last[text.as_str()].line;
                let message = format!("{text:?} is replaced by line {later}, with other options");
                let note = Finding::new(FindingKind::Redundant, *line, text, message);
                self.add(note.involving([text]))?;
                continue;
            }
            stays[index] = false;
            // A group gets its own copy, so only its own repetition stands in for it.
            let stands_in = |other: usize| {
                let is_alike = if is_shared[index] {
                    deployed[other].text == *text
                } else {
                    !is_shared[other]
                };
                stays[other] && is_alike && deployed[other].options.deliver_all_of(*options)
            };
            let by = match self.coverage.cover(text.filter(), stands_in, &mut self.budget) {
                Ok(Answer::Covered(by)) => by,
                Ok(Answer::Gap(_)) | Err(CoverageError::TooLong) => {
                    stays[index] = true;
                    continue;
                }
                Err(refusal) => return Err(refusal),
            };
            let others = by.iter().map(|&other| &deployed[other]);
            let named: Vec<_> =
                others.clone().map(|one| format!("{:?} (line {})", one.text, one.line)).collect();
            let message = format!("{text:?} adds nothing to {}", named.join(" and "));
            let note = Finding::new(FindingKind::Redundant, *line, text, message);
            self.add(note.involving(others.map(|other| &other.text)))?;
        }
        self.found[first..].reverse();
        Ok(())
    }

    fn overlapping_groups(&mut self) -> Result<(), CoverageError> {
        let deployed = self.deployed;
        for (index, Deployed { line, text, .. }) in deployed.iter().enumerate() {
            let Some(name) = text.share_name() else { continue };
            // Of two groups, the later one gets the note.
            let is_rival = |other: usize| {
                let theirs = &deployed[other].text;
                theirs != text && (other < index || theirs.share_name().is_none())
            };
            let found = match self.coverage.overlaps(text.filter(), is_rival, 1, &mut self.budget) {
                Err(CoverageError::TooLong) => continue,
                found => found?,
            };
            for (other, witness) in found {
                let Deployed { line: its_line, text: other, .. } = &deployed[other];
                let mut message =
                    format!("{text:?} and {other:?} (line {its_line}) each get {witness:?}");
                if other.share_name() == Some(name) {
                    message += "; one name with two filters makes two groups";
                }
                let note = Finding::new(FindingKind::OverlappingGroup, *line, text, message);
                self.add(note.shown_by(witness).involving([other]))?;
            }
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
