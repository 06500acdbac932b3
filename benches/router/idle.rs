//! The memory of an idle subscriber with one `fleet` subscription.

use anyhow::Result;
use topicroute_benches::{Inputs, resident_bytes};
use topicroute_loadgen::{Scenario, Workload};

use crate::Results;
use crate::check::Check;
use crate::shape::Probe;
use crate::systems::{Channels, Ours, System};

pub(crate) fn measure(inputs: &Inputs, results: &mut Results) -> Result<()> {
    eprintln!("Idle sessions");
    let workload = inputs.workload(Scenario::Fleet)?;
    // The first is kept, so that the second cannot reuse its memory.
    let (ours, _system, _inboxes) = load::<Ours<false>>(&workload)?;
    let (theirs, ..) = load::<Channels>(&workload)?;
    results.add("Idle subscriber", "bytes", "channels", &[[ours, theirs]]);
    Ok(())
}

/// The growth of resident memory for each subscriber, its handle included.
fn load<S: System>(workload: &Workload) -> Result<(f64, S, Vec<S::Inbox>)> {
    let (before, mut system) = (resident_bytes()?, S::default());
    let filters = || workload.subscriptions().map(|(_, filter)| filter).enumerate();
    let mut inboxes =
        Vec::from_iter(filters().map(|(number, filter)| system.subscribe(number, filter)));
    let bytes = (resident_bytes()? - before) / inboxes.len() as f64;

    let (number, filter) = filters().nth(inboxes.len() / 2).expect("the workload has filters");
    let (runtime, inbox) =
        (tokio::runtime::Builder::new_current_thread().build()?, inboxes.swap_remove(number));
    let reader = system.read(vec![inbox], Check::new(1, None), &runtime).remove(0);
    runtime.block_on(system.publish(&[(&S::topic_for(filter), Probe { lap: 0, due: 0 })]));
    runtime.block_on(reader)?;
    Ok((bytes, system, inboxes))
}
