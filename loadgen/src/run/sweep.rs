//! The search for the highest rate that meets the thresholds.

use anyhow::Result;
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use topicroute_cli::note;

use super::conductor::Conductor;
use super::interrupt::is_interrupted;
use super::outcome::Outcome;
use super::plan::Plan;
use super::rig::Rig;
use super::schedule::Phase;
use crate::clock::nanos;

/// The search ends when a rate that fails is within this ratio of one that holds.
const PRECISION: f64 = 1.05;

/// A step with fewer messages says nothing of a 99th percentile.
const FEWEST_MESSAGES: f64 = 100.0;

#[derive(Serialize, Deserialize)]
pub(crate) struct Sweep {
    pub(crate) flat_out_rate: f64,
    /// `None` if no rate held.
    pub(crate) highest_rate: Option<f64>,
    pub(crate) steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) requested_rate: f64,
    pub(crate) achieved_rate: f64,
    pub(crate) p99_ns: Option<u64>,
    /// Why it did not hold.
    pub(crate) shortfall: Option<String>,
}

/// Doubles or halves a rate until the limit lies between two, and then bisects.
struct Search {
    start: f64,
    least: f64,
    held: Option<f64>,
    failed: Option<f64>,
}

impl Search {
    fn next(&self) -> Option<f64> {
        let rate = match (self.held, self.failed) {
            (None, None) => self.start.max(self.least),
            (Some(held), None) => held * 2.0,
            (None, Some(failed)) => Some(failed / 2.0).filter(|&rate| rate >= self.least)?,
            (Some(held), Some(failed)) => {
                (failed > held * PRECISION).then(|| (held * failed).sqrt())?
            }
        };
        format!("{rate:.2e}").parse().ok()
    }

    fn learn(&mut self, rate: f64, holds: bool) {
        *if holds { &mut self.held } else { &mut self.failed } = Some(rate);
    }
}

/// Gives the outcome of the highest rate that held, or else of the last that was tried, and what failed.
pub(super) fn run(
    conductor: &mut Conductor<'_, impl Rig>,
    plan: &Plan,
) -> Result<(Sweep, Outcome, Vec<String>)> {
    let mut measured = conductor.play("Flat out", plan.phase)?;
    let fatal = |outcome: &Outcome| {
        if plan.is_ended_by(outcome) { outcome.discrepancies() } else { Vec::new() }
    };
    let (flat_out_rate, mut failures) = (measured.rate(), fatal(&measured));
    note!("Flat out: {} a second", HumanCount(flat_out_rate as u64));
    let least = FEWEST_MESSAGES / plan.phase.duration.as_secs_f64();
    let (mut search, mut steps) =
        (Search { start: flat_out_rate, least, held: None, failed: None }, Vec::new());
    // Those of the lowest rate that failed say whose limit it is.
    let mut cautions = Vec::new();
    while let Some(rate) = search.next().filter(|_| failures.is_empty() && !is_interrupted()) {
        let outcome = conductor.play("Sweeping", Phase { rate: Some(rate), ..plan.phase })?;
        failures = fatal(&outcome);
        if is_interrupted() {
            break;
        }
        let (shortfall, p99) = (shortfall(&outcome, plan), outcome.p99());
        let verdict = shortfall
            .clone()
            .unwrap_or_else(|| format!("holds, p99 {:.1?}", p99.unwrap_or_default()));
        note!("{:>12} a second: {verdict}", HumanCount(rate.round() as u64).to_string());
        search.learn(rate, shortfall.is_none());
        if shortfall.is_some() {
            let at = HumanCount(rate.round() as u64);
            cautions = Vec::from_iter(
                outcome.driven.cautions.iter().map(|it| format!("At {at} a second: {it}")),
            );
        }
        steps.push(Step {
            requested_rate: rate,
            achieved_rate: outcome.achieved_rate(),
            p99_ns: p99.map(nanos),
            shortfall,
        });
        if search.held.is_none_or(|held| held == rate) {
            measured = outcome;
        }
    }
    measured.driven.cautions.extend(cautions.into_iter().filter(|_| search.held.is_some()));
    if search.held.is_none() && failures.is_empty() {
        let cause = if is_interrupted() {
            "interrupted before any rate held"
        } else {
            "no rate that was tried met the thresholds"
        };
        failures.push(cause.to_owned());
    }
    Ok((Sweep { flat_out_rate, highest_rate: search.held, steps }, measured, failures))
}

fn shortfall(outcome: &Outcome, plan: &Plan) -> Option<String> {
    let achieved = outcome.achieved_rate();
    let behind =
        (!outcome.keeps_up()).then(|| format!("achieved only {}", HumanCount(achieved as u64)));
    // What a subscriber misses by leaving has nothing to do with the rate.
    let shed = outcome.dropped() - outcome.dropped_on_leaving();
    let shed = (shed > plan.thresholds.max_dropped.unwrap_or(0))
        .then(|| format!("{} dropped", HumanCount(shed)));
    outcome
        .discrepancies()
        .into_iter()
        .chain(shed)
        .chain(plan.thresholds.missed(outcome))
        .chain(behind)
        .next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn highest(start: f64, limit: f64) -> Option<f64> {
        let mut search = Search { start, least: 50.0, held: None, failed: None };
        for _ in 0..20 {
            let Some(rate) = search.next() else { return search.held };
            search.learn(rate, rate <= limit);
        }
        panic!("the search does not end");
    }

    #[test]
    fn the_limit_is_found_from_either_side() {
        for (start, limit) in
            [(900_000.0, 123_456.0), (900_000.0, 899_000.0), (1000.0, 77_777.0), (0.0, 99.0)]
        {
            let found = highest(start, limit).unwrap();
            assert!(found <= limit && found * PRECISION >= limit, "{found} for {limit}");
        }
        assert_eq!(highest(900_000.0, 10.0), None);
    }
}
