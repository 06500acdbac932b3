//! `check`.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use topicroute_cli::progress;
use topicroute_cli::text::escaped;

use super::args;
use super::live::{self, LiveReport};
use crate::{CheckReport, Contract};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    offline: CheckReport,
    live: Option<LiveReport>,
}

pub(super) fn run(args: args::Check) -> Result<bool> {
    let output = super::output(args.json, [&args.contract].into_iter().chain(&args.acl_file))?;
    let mut contract = Contract::read(&args.contract)?;
    let has_users = !contract.users.is_empty();
    ensure!(!has_users || args.acl_file.is_some(), "the contract has users: give --acl-file");
    if let Some(path) = &args.acl_file {
        ensure!(has_users, "the contract has no [[users]] to check against the ACL file");
        contract = contract.with_acl_file(path)?;
    }
    let has_filters =
        contract.deployed.len() + contract.invalid.len() + contract.must_cover.len() > 0;
    ensure!(
        has_filters || args.live.broker.is_none(),
        "--broker tries filters, and the contract has none"
    );
    let mut offline = progress::during("Checking", || contract.check())
        .with_context(|| format!("cannot check {}", escaped(&args.contract.to_string_lossy())))?;
    let live = live::run(&contract, &offline, &args.live)?;

    let is_open = offline.passed && live.as_ref().is_some_and(LiveReport::is_inconclusive);
    offline.passed &= live.as_ref().is_none_or(|live| live.passed);
    let has_passed = offline.passed;
    let is_only_a_plan = live.is_some() && !args.live.yes;
    output.write(&Report { offline, live })?;
    ensure!(
        !is_only_a_plan,
        "nothing was sent. Real devices may obey these topics: add --yes to publish to them, \
         or first move them aside with --prefix"
    );
    ensure!(
        !is_open,
        "no message came to any filter, so silence shows nothing: list in must_cover a topic \
         that this user may publish to, or give --publisher-username"
    );
    Ok(has_passed)
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.offline)?;
        self.live.iter().try_for_each(|live| write!(out, "\n{live}"))
    }
}
