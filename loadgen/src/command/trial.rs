//! Runs what has been settled: in this process, on one broker, or on several in turn.

use anyhow::Result;
use topicroute_cli::note;

use super::outputs::{Outputs, Verdict};
use crate::clients::{self, Broker, BrokerArgs, Clients};
use crate::local::Local;
use crate::memory;
use crate::report::{Lineup, Network, Place, Report, Subject};
use crate::run::{self, Findings};
use crate::scenario::{Fleet, Namespace};

pub(super) struct Trial<'a> {
    pub(super) subject: Subject<'a>,
    pub(super) outputs: Outputs,
    /// For a router in this process.
    pub(super) budget: usize,
    pub(super) largest_payload: usize,
}

impl Trial<'_> {
    /// The subscribers share a few workers.
    pub(super) fn run_workload(&self) -> Result<Verdict> {
        let Subject { workload, scale_and_seed, settings, plan, .. } = self.subject;
        let seed = scale_and_seed.map_or(1, |(_, seed)| seed);
        let rig = Local::start(memory::router(self.budget), workload, seed, settings)?;
        run::catch_interrupts()?;
        let findings = run::conduct(&rig, plan)?;
        self.outputs.write_report(&Report::new(
            &self.subject,
            Place::Router(rig.growth),
            rig.subscriptions,
            findings,
        ))
    }

    /// Each client has a connection. `enlist` makes them for each run.
    pub(super) fn run_fleet(
        &self,
        args: &BrokerArgs,
        brokers: &[Broker],
        enlist: impl Fn(Namespace) -> Result<Fleet>,
    ) -> Result<Verdict> {
        let once = |broker| self.run_once(enlist(args.namespace()?)?, broker, args);
        if brokers.len() <= 1 && args.rounds() == 1 {
            return self.outputs.write_report(&once(brokers.first())?);
        }
        let mut runs = Vec::from_iter(brokers.iter().map(|_| Vec::new()));
        for round in 0..args.rounds() {
            // Each round starts with another broker, so that none always follows the same one.
            let turns = (0..brokers.len()).map(|turn| (turn + round) % brokers.len());
            for number in turns.take_while(|_| !run::is_interrupted()) {
                note!(
                    "Round {} of {}: {}",
                    round + 1,
                    args.rounds(),
                    brokers[number].connector.address().origin()
                );
                runs[number].push(once(Some(&brokers[number]))?);
            }
        }
        self.outputs.write_lineup(Lineup::new(runs))
    }

    fn run_once(&self, fleet: Fleet, broker: Option<&Broker>, args: &BrokerArgs) -> Result<Report> {
        let Subject { workload, settings, plan, .. } = self.subject;
        let (place, reported) = match broker {
            None => (clients::Place::Router(memory::router(self.budget)), Place::Devices),
            Some(broker) => {
                let address = broker.connector.address();
                let network = Network {
                    address: address.to_string(),
                    transport: Some(address.scheme().to_owned()),
                    protocol: broker.connector.version().name().to_owned(),
                    qos: settings.qos as u8,
                    payload_size: settings.payload_size,
                    connections: fleet.members.len(),
                    prefix: args.prefix.clone(),
                    ..Network::default()
                };
                (clients::Place::Broker(broker.clone()), Place::Broker(network))
            }
        };
        let subscriptions = fleet.subscriptions();
        let mut rig = Clients::new(fleet, place, workload, &settings, self.largest_payload)?;
        run::catch_interrupts()?;
        let findings = match rig.start() {
            Ok(()) => run::conduct(&rig, plan)?,
            Err(cause) => Findings::not_begun(plan, format!("{cause:#}")),
        };
        Ok(Report::new(&self.subject, reported, subscriptions, findings))
    }
}
