//! The commands that measure: what each settles before it starts, and where its report goes.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use topicroute::QoS;
use topicroute_cli::note;
use topicroute_cli::output::{Output, OutputFile, ensure_not_an_input};
use topicroute_cli::text::quoted;
use topicroute_cli::{exporter, progress};

use super::args::{Common, Rate, Replay, Run, Setup, Sweep};
use crate::check::Probe;
use crate::local::match_only::Loaded;
use crate::local::{self, Local};
use crate::remote::{self, Remote, Target};
use crate::report::{Place, Report, Subject, html};
use crate::run::{self, Findings, Phase, Plan, Settings};
use crate::scenario::Recipe;
use crate::{Scenario, files, memory};

const METRICS_PORT: u16 = 9464;
const USUAL_DURATION: Duration = Duration::from_secs(10);
const LONGEST_USUAL_WARM_UP: Duration = Duration::from_secs(1);

pub(super) fn run(Run { duration, publishes, rate, mut setup }: Run) -> Result<Report> {
    let duration =
        duration.unwrap_or(if publishes.is_some() { Duration::MAX } else { USUAL_DURATION });
    setup.warmup = setup.warmup.or(publishes.map(|_| Duration::ZERO));
    let phase =
        Phase { rate: None, duration, publishes: publishes.unwrap_or(u64::MAX), first_topic: 0 };
    scenario(setup, phase, rate, false)
}

pub(super) fn sweep(Sweep { duration, setup }: Sweep) -> Result<Report> {
    let phase = Phase { rate: None, duration, publishes: u64::MAX, first_topic: 0 };
    scenario(setup, phase, Some(Rate(None)), true)
}

fn scenario(setup: Setup, mut phase: Phase, rate: Option<Rate>, is_sweep: bool) -> Result<Report> {
    let (recipe, target, seed) = (find(&setup.scenario)?, Target::new(setup.target)?, setup.seed);
    ensure!(
        recipe.scales() || setup.scale.is_none_or(|scale| scale == 1.0),
        "--scale has nothing to multiply; give some [[subscribers]] a count, or a part scales = true",
    );
    let scale = if target.is_some() {
        remote::fit(&recipe, setup.scale)?
    } else {
        setup.scale.unwrap_or(1.0)
    };
    if scale != setup.scale.unwrap_or(1.0) {
        note!("Scaled to {scale}, for fewer sockets; see --scale");
    }
    phase.rate = rate.map_or_else(|| recipe.rate(scale), |rate| rate.0);
    ensure!(phase.messages() > 0, "no message is due in that time; raise --rate or --duration");
    let warm_up = setup.warmup.unwrap_or(LONGEST_USUAL_WARM_UP.min(phase.duration / 10));
    let plan = &Plan { warm_up, phase, thresholds: setup.common.thresholds, is_sweep };
    let usual_qos = if target.is_some() { QoS::AtLeastOnce } else { QoS::AtMostOnce };
    let settings = Settings {
        qos: setup.qos.and_then(QoS::new).or(recipe.qos()).unwrap_or(usual_qos),
        payload_size: setup.payload_size.or(recipe.payload_size()).unwrap_or(Probe::SIZE),
        ..setup.common.settings(setup.batch)
    };
    let budget = memory::ensure_room(&recipe.size(scale), &settings, "lower --scale")?;

    let outputs = Outputs::prepare(&setup.common, &[&setup.scenario])?;
    exporter::serve(setup.common.metrics_addr, METRICS_PORT)?;
    let workload = &progress::during("Generating", || recipe.generate(scale, seed))?;
    if workload.time_for_habits() >= phase.duration {
        note!(
            "warning: the run is over before some subscribers first leave, at {:?}",
            workload.time_for_habits()
        );
    }
    let (name, description) = (&recipe.name, &recipe.description);
    let subject = Subject {
        name,
        description,
        workload,
        scale_and_seed: Some((scale, seed)),
        settings,
        plan,
    };
    let Some(target) = target else { return outputs.write(in_process(&subject, seed, budget)?) };
    run::catch_interrupts()?;
    let rig = Remote::start(target, workload, recipe.publishers(scale) as usize, seed, settings)?;
    let findings = run::conduct(&rig, workload.topics.len(), plan)?;
    outputs.write(Report::new(
        &subject,
        Place::Broker(rig.network()),
        rig.subscriptions(),
        findings,
    ))
}

pub(super) fn replay(
    Replay { subscriptions, topics, format, match_only, rate, batch, common }: Replay,
) -> Result<Report> {
    let workload = &files::read(&subscriptions, &topics, format)?;
    workload.warnings().for_each(|warning| note!("warning: {warning}"));
    let (settings, mut size) = (common.settings(batch), workload.size());
    if match_only {
        size.subscribers = 0.0;
    }
    let budget = memory::ensure_room(&size, &settings, "use smaller files")?;
    let outputs = Outputs::prepare(&common, &[&subscriptions, &topics])?;

    let phase = Phase {
        rate,
        duration: Duration::MAX,
        publishes: workload.topics.len() as u64,
        first_topic: 0,
    };
    let plan =
        &Plan { warm_up: Duration::ZERO, phase, thresholds: common.thresholds, is_sweep: false };
    let subject =
        Subject { name: "replay", description: "", workload, scale_and_seed: None, settings, plan };
    if !match_only {
        exporter::serve(common.metrics_addr, METRICS_PORT)?;
        return outputs.write(in_process(&subject, 1, budget)?);
    }
    let trie = Loaded::new(workload)?;
    run::catch_interrupts()?;
    let findings = Findings::new(trie.run(workload, phase, &settings)?, &plan.thresholds);
    outputs.write(Report::new(&subject, Place::Trie(trie.growth), trie.subscriptions(), findings))
}

fn in_process(subject: &Subject<'_>, seed: u64, budget: usize) -> Result<Report> {
    let rig =
        Local::start(local::router(budget).build(), subject.workload, seed, subject.settings)?;
    run::catch_interrupts()?;
    let findings = run::conduct(&rig, subject.workload.topics.len(), subject.plan)?;
    Ok(Report::new(subject, Place::Router(rig.growth), rig.subscriptions, findings))
}

/// A built-in scenario's name comes before a file's.
fn find(scenario: &Path) -> Result<Recipe> {
    let name = scenario.to_string_lossy();
    match name.parse::<Scenario>() {
        Ok(built_in) => Ok(built_in.recipe()),
        Err(_) if scenario.exists() || name.contains(['.', '/']) => Ok(Recipe::read(scenario)?),
        Err(known) => bail!("{} is no scenario or file; {known}", quoted(&name)),
    }
}

impl Common {
    fn settings(&self, batch: usize) -> Settings {
        let Self { threads, patience, .. } = *self;
        Settings { threads, batch, qos: QoS::AtMostOnce, payload_size: Probe::SIZE, patience }
    }
}

struct Outputs {
    text: Output,
    page: Option<OutputFile>,
}

impl Outputs {
    fn prepare(Common { json, html, .. }: &Common, inputs: &[&Path]) -> Result<Self> {
        for output in json.iter().chain(html) {
            ensure_not_an_input(output, inputs)?;
        }
        ensure!(html.as_deref() != Some(Path::new("-")), "--html takes a file's name");
        ensure!(html.is_none() || html != json, "--json and --html name the same file");
        Ok(Self {
            text: Output::prepare(json.clone())?,
            page: html.clone().map(OutputFile::prepare).transpose()?,
        })
    }

    fn write(&self, report: Report) -> Result<Report> {
        let text = self.text.write(&report);
        if let Some(page) = &self.page {
            page.write(&html::page(&report)?)?;
        }
        text.map(|()| report)
    }
}
