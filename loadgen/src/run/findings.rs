//! A whole run, and its verdict: it passes only if it did what was asked, and could have seen a fault.

use std::time::Duration;

use anyhow::Result;
use topicroute_cli::note;
use topicroute_cli::text::quoted;

use super::conductor::Conductor;
use super::interrupt::is_interrupted;
use super::outcome::Outcome;
use super::plan::Plan;
use super::rig::{Driven, Rig, Silence};
use super::schedule::Phase;
use super::sweep::{self, Sweep};
use crate::check::Latencies;

/// All that a run found.
pub(crate) struct Findings {
    pub(crate) measured: Outcome,
    pub(crate) warm_up: Option<Outcome>,
    pub(crate) sweep: Option<Sweep>,
    /// Each check that failed, in any phase.
    pub(crate) failures: Vec<String>,
    pub(crate) has_begun: bool,
}

pub(crate) fn conduct(rig: &impl Rig, plan: &Plan) -> Result<Findings> {
    let mut conductor = Conductor::new(rig);
    let phase =
        Phase { duration: plan.warm_up, publishes: u64::MAX, is_warm_up: true, ..plan.phase };
    let warm_up =
        (!plan.warm_up.is_zero()).then(|| conductor.play("Warming up", phase)).transpose()?;
    let mut findings = match warm_up {
        // There is nothing else to report, or no sense in going on.
        Some(mut warm_up) if is_interrupted() || plan.is_ended_by(&warm_up) => {
            let caution = "The run ended during its warm-up, so these figures are of that.";
            warm_up.driven.cautions.push(caution.to_owned());
            return Ok(Findings::new(warm_up, plan));
        }
        _ if plan.is_sweep => {
            let (sweep, measured, failures) = sweep::run(&mut conductor, plan)?;
            Findings { measured, warm_up: None, sweep: Some(sweep), failures, has_begun: true }
        }
        _ => Findings::new(conductor.play("Publishing", plan.phase)?, plan),
    };
    findings.warm_up = warm_up;
    for (name, silence) in rig.silent_classes() {
        let name = quoted(name);
        match if is_interrupted() { Silence::ByChance } else { silence } {
Silence::ByChance => findings.measured.driven.cautions.push(format!("No message was for the class {name} in this run, so it is untested.")),
Silence::NoCopies => findings.failures.push(format!("the class {name} got nothing; check its filters against the topics, or give it idle = true")),
Silence::NoResponses => findings.failures.push(format!("no request of the class {name} was answered; check who subscribes to them and responds")),
}
    }
    Ok(findings)
}

impl Findings {
    pub(crate) fn new(measured: Outcome, plan: &Plan) -> Self {
        let mut failures = measured.discrepancies();
        let counts = &measured.driven.counts;
        if plan.needs_deliveries && counts.deliveries() == 0 {
            let cause =
                if counts.matches == 0 { "no topic matched a filter" } else { "no copy arrived" };
            failures.push(format!("nothing was delivered: {cause}"));
        } else if counts.matches == 0 {
            note!("warning: no topic matched a filter");
        }
        failures.extend(measured.shortfall().into_iter().chain(plan.thresholds.missed(&measured)));
        Self { measured, warm_up: None, sweep: None, failures, has_begun: true }
    }

    /// Those of a run that could not be set up.
    pub(crate) fn not_begun(plan: &Plan, cause: String) -> Self {
        let measured = Outcome {
            phase: plan.phase,
            driven: Driven::default(),
            publishing: Duration::ZERO,
            elapsed: Duration::ZERO,
            latencies: Latencies::new(),
            timeline: Vec::new(),
        };
        Self { measured, warm_up: None, sweep: None, failures: vec![cause], has_begun: false }
    }
}
