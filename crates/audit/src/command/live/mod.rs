//! Tries a contract on a real broker, and compares what it delivers with the matcher.
//!
//! A [`plan`] says what to subscribe and publish to, a [`trial`] does it over [`connection`]s to
//! the [`target`], and [`judge`] turns what happened into the [`report`].

mod answer;
mod connection;
mod judge;
mod plan;
mod report;
mod target;
mod trial;

use anyhow::{Context, Result};

use self::plan::Plan;
pub(super) use self::report::LiveReport;
use self::target::Targets;
use super::args::Live;
use crate::{CheckReport, Contract};

/// `None` without `--broker`. Without `--yes`, the report is of the plan, and no socket is opened.
pub(super) fn run(
    contract: &Contract,
    offline: &CheckReport,
    args: &Live,
) -> Result<Option<LiveReport>> {
    let Some(url) = &args.broker else { return Ok(None) };
    let targets = Targets::new(url, args)?;
    let plan = Plan::new(contract, offline, args)?;
    let mut report = LiveReport::of_plan(&plan, &targets.subscriber);
    if args.yes {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(trial::run(&plan, &targets, args.wait));
        // A look-up of the host's name may still be running, and is not waited for.
        runtime.shutdown_background();
        let outcome =
            outcome.with_context(|| format!("cannot audit the broker at {}", report.broker))?;
        judge::judge(&plan, &outcome, &mut report);
    }
    Ok(Some(report))
}
