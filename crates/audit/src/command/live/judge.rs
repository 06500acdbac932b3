//! Compares what a broker did with what the matcher expects.

use std::collections::BTreeMap;

use topicroute_cli::text::counted;

use super::answer::Answer;
use super::plan::Plan;
use super::report::{Kind, LiveFinding, LiveReport};
use super::trial::Outcome;

/// How many filters one finding names.
const FILTERS_NAMED: usize = 5;

pub(super) fn judge(plan: &Plan, outcome: &Outcome, report: &mut LiveReport) {
    let may_publish =
        plan.probes.is_empty() || !outcome.pubacks.iter().flatten().all(Answer::is_refusal);
    let mut judge = Judge { plan, outcome, may_publish, report };
    judge.subscriptions();
    (0..plan.probes.len()).for_each(|probe| judge.probe(probe));
    judge.dollar_topics();
    report.performed = true;
    report.passed = report.failures.is_empty() && !report.is_inconclusive();
    report.foreign_messages = outcome.foreign;
}

struct Judge<'a> {
    plan: &'a Plan,
    outcome: &'a Outcome,
    /// A login that may only read is no fault of the broker's, and leaves it untested.
    may_publish: bool,
    report: &'a mut LiveReport,
}

impl Judge<'_> {
    fn subscriptions(&mut self) {
        for (index, subscription) in self.plan.subscriptions.iter().enumerate() {
            let Some(answer) = &self.outcome.subacks[index] else { continue };
            self.report.subscriptions[index].suback = Some(answer.clone());
            let (name, asked) = (self.name(&[index]), subscription.options.qos);
            let granted = answer.code.unwrap_or(asked);
            if answer.is_refusal() {
                let message = format!("the broker refused {name}: {answer}");
                self.fail(Kind::SubscribeRefused, None, &[index], message);
            } else if granted != asked {
                let message = format!("{name} asked for QoS {asked}, and was granted {granted}");
                self.note(Kind::OtherQos, None, &[index], message);
            }
        }
    }

    fn probe(&mut self, number: usize) {
        let (plan, outcome) = (self.plan, self.outcome);
        let (probe, answers) = (&plan.probes[number], &outcome.pubacks[number]);
        let answer = answers.iter().find(|answer| answer.is_refusal()).unwrap_or(&answers[0]);
        let was_refused = |connection| answers[plan.round_of(connection)].is_refusal();
        let (topic, everywhere) = (Some(probe.topic.as_str()), (number, 0)..(number + 1, 0));
        let name = &probe.topic;

        // What a refusal explains is no missing delivery.
        let mut expected = BTreeMap::new();
        if answer.is_refusal() {
            let message = format!("the broker refused a publish to {name:?}: {answer}");
            let record =
                if probe.must_be_covered && self.may_publish { Self::fail } else { Self::note };
            record(self, Kind::PublishRefused, topic, &[], message);
        }
        for index in probe.matching.iter().map(|&index| index as usize) {
            let connection = plan.subscriptions[index].connection;
            if !was_refused(connection)
                && !outcome.subacks[index].as_ref().is_some_and(Answer::is_refusal)
            {
                expected.insert(connection, index);
            }
        }
        let entry = &mut self.report.publishes[number];
        (entry.puback, entry.expected) = (Some(answer.clone()), expected.keys().copied().collect());
        entry.received = outcome.arrivals.range(everywhere.clone()).map(|&(_, at)| at).collect();

        for &(_, connection) in outcome.arrivals.range(everywhere.clone()) {
            if expected.remove(&connection).is_none() {
                let though = if was_refused(connection) { ", though it was refused" } else { "" };
                self.unexpected(name.as_str(), connection, though);
            }
        }
        for (&(_, connection), how) in outcome.altered.range(everywhere) {
            self.unexpected(name.as_str(), connection, &format!(" changed: {how}"));
        }
        for &index in expected.values() {
            let message = format!("{name:?} did not come to {}", self.name(&[index]));
            self.fail(Kind::MissingDelivery, topic, &[index], message);
        }
    }

    fn dollar_topics(&mut self) {
        for (&connection, topic) in &self.outcome.strays {
            self.unexpected(topic, connection, "");
        }
        for (index, watch) in self.plan.watches.iter().enumerate() {
            self.report.listened[index].heard = self.outcome.heard[index];
            if watch.must_be_covered && self.outcome.heard[index] == 0 {
                let message = format!("nothing came on {:?}, so it is untested", watch.topics);
                self.note(Kind::Unheard, Some(watch.topics.as_str()), &[], message);
            }
        }
    }

    fn unexpected(&mut self, topic: &str, connection: usize, remark: &str) {
        let filters = &self.plan.connections[connection];
        let one_of = if filters.len() > 1 { "the connection with " } else { "" };
        let message = format!("{topic:?} came to {one_of}{}{remark}", self.name(filters));
        self.fail(Kind::UnexpectedDelivery, Some(topic), filters, message);
    }

    fn name(&self, filters: &[usize]) -> String {
        let named = filters.iter().take(FILTERS_NAMED).map(|&index| {
            let subscription = &self.plan.subscriptions[index];
            format!("{:?} (line {})", subscription.as_written, subscription.line)
        });
        let named = named.collect::<Vec<_>>().join(", ");
        match filters.len().saturating_sub(FILTERS_NAMED) {
            0 => named,
            more => format!("{named} and {}", counted(more, "other")),
        }
    }

    fn fail(&mut self, kind: Kind, topic: Option<&str>, filters: &[usize], message: String) {
        self.report.failures.push(self.finding(kind, topic, filters, message));
    }

    fn note(&mut self, kind: Kind, topic: Option<&str>, filters: &[usize], message: String) {
        self.report.notes.push(self.finding(kind, topic, filters, message));
    }

    fn finding(
        &self,
        kind: Kind,
        topic: Option<&str>,
        filters: &[usize],
        message: String,
    ) -> LiveFinding {
        let written = |&index: &usize| self.plan.subscriptions[index].as_written.to_string();
        let filters = filters.iter().take(FILTERS_NAMED).map(written).collect();
        LiveFinding { kind, topic: topic.map(String::from), filters, message }
    }
}
