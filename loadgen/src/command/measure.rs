//! The commands that measure, and what each settles before it starts.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::HumanCount;
use topicroute::QoS;
use topicroute_cli::exporter::{self, Announcement};
use topicroute_cli::text::{counted, escaped, quoted};
use topicroute_cli::{note, progress};

use super::args::{Common, Rate, Replay, Run, Setup, Sweep};
use super::outputs::{Outputs, Verdict};
use super::trial::Trial;
use crate::local::Loaded;
use crate::report::{Place, Report, Subject};
use crate::run::{self, Findings, Phase, Plan, Settings};
use crate::scenario::{Defaults, Fleet, Recipe, Scale, Scenario};
use crate::values::PROBE_SIZE;
use crate::workload::Size;
use crate::{clients, files, memory};

const METRICS_PORT: u16 = 9464;
const USUAL_DURATION: Duration = Duration::from_secs(10);
const LONGEST_USUAL_WARM_UP: Duration = Duration::from_secs(1);

pub(super) fn run(Run { duration, publishes, rate, mut setup }: Run) -> Result<Verdict> {
    let recipe = find(&setup.scenario)?;
    let staged = recipe.staged_time();
    let duration =
        duration.or(publishes.map(|_| Duration::MAX)).or(staged).unwrap_or(USUAL_DURATION);
    if let Some(staged) = staged.filter(|&staged| staged > duration) {
        note!("warning: the run is over before its stages are, at {staged:?}");
    }
    setup.warmup =
        setup.warmup.or((publishes.is_some() || staged.is_some()).then_some(Duration::ZERO));
    let phase =
        Phase { rate: None, duration, publishes: publishes.unwrap_or(u64::MAX), is_warm_up: false };
    scenario(&recipe, &setup, phase, rate, false)
}

pub(super) fn sweep(Sweep { duration, setup }: Sweep) -> Result<Verdict> {
    let mut recipe = find(&setup.scenario)?;
    if recipe.staged_time().is_some() {
        note!("A sweep leaves out the stages, and keeps every device connected");
        recipe.remove_stages();
    }
    let phase = Phase { rate: None, duration, publishes: u64::MAX, is_warm_up: false };
    scenario(&recipe, &setup, phase, Some(Rate(None)), true)
}

fn scenario(
    recipe: &Recipe,
    setup: &Setup,
    mut phase: Phase,
    rate: Option<Rate>,
    is_sweep: bool,
) -> Result<Verdict> {
    let Setup { common, seed, .. } = setup;
    let (brokers, is_remote) = (common.target.brokers()?, common.target.is_remote());
    ensure!(
        recipe.scales() || setup.scale.is_none_or(|scale| scale == 1.0),
        "--scale has nothing to multiply; give some [[subscribers]] a count, or a part scales = true",
    );
    let scale = if is_remote {
        clients::fit(recipe, setup.scale)?
    } else {
        Scale::new(setup.scale.unwrap_or(1.0))
    };
    let shrinking = (setup.scale.is_none() && scale.factor != 1.0)
        .then(|| shrinking(recipe, scale, rate.is_none()));
    shrinking.iter().for_each(|shrinking| note!("{}", escaped(shrinking)));
    phase.rate = rate.map_or_else(|| recipe.rate(scale), |rate| rate.0);
    ensure!(phase.messages() > 0, "no message is due in that time; raise --rate or --duration");
    let warm_up = setup.warmup.unwrap_or(LONGEST_USUAL_WARM_UP.min(phase.duration / 10));
    let plan =
        &Plan { warm_up, phase, thresholds: common.thresholds, is_sweep, needs_deliveries: true };

    let (is_fleet, forced_qos) = (is_remote || recipe.has_devices(), setup.qos.and_then(QoS::new));
    let settings = Settings {
        qos: forced_qos.or(recipe.qos()).unwrap_or(if is_fleet {
            QoS::AtLeastOnce
        } else {
            QoS::AtMostOnce
        }),
        payload_size: setup.payload_size.or(recipe.payload_size()).unwrap_or(PROBE_SIZE),
        ..common.settings(setup.batch)
    };
    let mut size = recipe.size(scale);
    size.connections = if is_fleet { recipe.connections(scale) as f64 } else { 0.0 };
    size.largest_payload =
        setup.payload_size.unwrap_or(size.largest_payload.max(settings.payload_size));
    let budget = common.ensure_room(&size, &settings, "lower --scale")?;

    let inputs = Vec::from_iter(recipe.files().chain([&*setup.scenario]));
    let outputs = Outputs::prepare(common, &inputs)?;
    serve_metrics(common.metrics_addr)?;
    let mut workload = progress::during("Generating", || recipe.generate(scale, *seed))?;
    if setup.payload_size.is_some() {
        workload.payload_sizes.clear();
    }
    if workload.time_for_behaviors() >= phase.duration {
        note!(
            "warning: the run is over before some subscribers first leave, at {:?}",
            workload.time_for_behaviors()
        );
    }
    let (name, description, workload) = (&recipe.name, &recipe.description, &workload);
    let subject = Subject {
        name,
        description,
        workload,
        scale_and_seed: Some((scale.factor, *seed)),
        settings,
        plan,
        shrinking,
    };
    let trial = Trial { subject, outputs, budget, largest_payload: size.largest_payload };
    if !is_fleet {
        return trial.run_workload();
    }
    let defaults = Defaults {
        qos: (forced_qos, settings.qos),
        payload_size: (setup.payload_size, settings.payload_size),
    };
    trial.run_fleet(&common.target, &brokers, |namespace| {
        recipe.fleet(workload, (scale, *seed), namespace, defaults)
    })
}

/// Says what a scale that was chosen to fit the sockets has changed.
fn shrinking(recipe: &Recipe, scale: Scale, has_own_rate: bool) -> String {
    let classes = recipe.clients(Scale::new(1.0)).zip(recipe.clients(scale));
    let mut changes = Vec::from_iter(classes.filter(|(before, now)| before != now).map(
        |((name, before), (_, now))| {
            format!("{} from {} to {}", quoted(name), HumanCount(before), HumanCount(now))
        },
    ));
    let rates = recipe
        .rate(Scale::new(1.0))
        .zip(recipe.rate(scale))
        .filter(|(before, now)| has_own_rate && before != now);
    changes.extend(rates.map(|(before, now)| {
        format!(
            "the rate from {} to {} a second",
            HumanCount(before.round() as u64),
            HumanCount(now.round() as u64)
        )
    }));
    format!("Scaled to {}, for fewer sockets: {}. See --scale.", scale.factor, changes.join(", "))
}

pub(super) fn replay(
    Replay { subscriptions, topics, format, match_only, rate, batch, common }: Replay,
) -> Result<Verdict> {
    let (brokers, is_remote) = (common.target.brokers()?, common.target.is_remote());
    let mut workload = files::read(&subscriptions, &topics, format)?;
    workload.warnings().for_each(|warning| note!("warning: {warning}"));
    let (mut settings, mut size) =
        (common.settings(batch), Size { largest_payload: PROBE_SIZE, ..workload.size() });
    if match_only {
        size.subscribers = 0.0;
    } else if is_remote {
        (settings.qos, size.connections) = (QoS::AtLeastOnce, size.subscribers + 1.0);
        clients::fit_replay(size.connections as u64)?;
    }
    if is_remote && common.target.prefix.is_none() {
        if let left_out @ 1.. = workload.topics.retain(|topic| !topic.starts_with('$')) {
            note!(
                "warning: left out {} with '$', which only a broker can publish",
                counted(left_out, "topic")
            );
        }
        ensure!(
            workload.topics.len() > 0,
            "there is no topic that a client can publish; see --prefix"
        );
    }
    let budget = common.ensure_room(&size, &settings, "use smaller files")?;
    let (outputs, workload) = (Outputs::prepare(&common, &[&subscriptions, &topics])?, &workload);

    let phase = Phase {
        rate,
        duration: Duration::MAX,
        publishes: workload.topics.len() as u64,
        is_warm_up: false,
    };
    // That nothing matches is a fair answer about some files, but no test of a broker.
    let plan = &Plan {
        warm_up: Duration::ZERO,
        phase,
        thresholds: common.thresholds,
        is_sweep: false,
        needs_deliveries: is_remote,
    };
    let subject = Subject {
        name: "replay",
        description: "",
        workload,
        scale_and_seed: None,
        settings,
        plan,
        shrinking: None,
    };
    if match_only {
        let trie = Loaded::new(workload)?;
        run::catch_interrupts()?;
        let findings = Findings::new(trie.run(workload, phase, &settings)?, plan);
        return outputs.write_report(&Report::new(
            &subject,
            Place::Trie(trie.growth),
            trie.subscriptions(),
            findings,
        ));
    }
    serve_metrics(common.metrics_addr)?;
    let trial = Trial { subject, outputs, budget, largest_payload: PROBE_SIZE };
    if !is_remote {
        return trial.run_workload();
    }
    let defaults = Defaults { qos: (None, settings.qos), payload_size: (None, PROBE_SIZE) };
    trial.run_fleet(&common.target, &brokers, |namespace| {
        Fleet::of_workload(workload, namespace, defaults)
    })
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
        Settings { threads, batch, qos: QoS::AtMostOnce, payload_size: PROBE_SIZE, patience }
    }

    fn ensure_room(&self, size: &Size, settings: &Settings, remedy: &str) -> Result<usize> {
        let available = memory::available().filter(|_| !self.no_memory_check);
        memory::ensure_room(size, (settings.threads, settings.batch), available, remedy)
    }
}

fn serve_metrics(address: Option<std::net::SocketAddr>) -> Result<()> {
    match exporter::serve(address, METRICS_PORT)? {
        Announcement::Serving(place) => note!("{place}"),
        Announcement::Warning(cause) => note!("warning: {cause}"),
    }
    Ok(())
}
