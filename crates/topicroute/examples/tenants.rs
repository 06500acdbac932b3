//! A thousand tenants, each with a router of its own, and one of them as noisy as it can be.
//!
//! All use the same client ids and topics. The noisy one fills its queues, its retained store and its
//! table of sessions, while the others' messages wait for a device that is away. None loses any.

use std::error::Error;
use std::thread;

use metrics_exporter_prometheus::PrometheusBuilder;
use topicroute::{
    Message, QoS, Router, SessionOptions, SubscriptionFilter, SubscriptionOptions, TopicName,
};

type Failure = Box<dyn Error + Send + Sync>;

const TENANTS: usize = 1000;
const COMMANDS: usize = 200;
const NOISE: usize = 200_000;

fn main() -> Result<(), Failure> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let routers = Vec::from_iter((0..TENANTS).map(|number| router_for(&format!("t{number}"))));
    let (noisy, quiet) = routers.split_first().ok_or("there are no tenants")?;
    routers.iter().try_for_each(leave_a_device)?;

    let flood = thread::scope(|threads| {
        let flood = threads.spawn(|| make_noise(noisy));
        (1..).zip(quiet).try_for_each(|(tenant, router)| send_commands(tenant, router))?;
        flood.join().map_err(|_| "the noisy tenant panicked")?
    })?;
    for (tenant, router) in (1..).zip(quiet) {
        let mut device = router.resume("pump", SessionOptions::new().principal("device"))?;
        let mut commands = Vec::new();
        while let Some(copy) = device.try_recv()? {
            commands.push(copy.payload().clone());
        }
        assert!(commands.into_iter().eq((0..COMMANDS).map(|n| format!("{tenant}:{n}"))));
        assert_eq!((router.stats().dropped(), router.stats().refused), (0, 0));
    }
    assert!(flood > 0 && noisy.stats().dropped() > 0);
    println!("The noisy tenant was refused {flood} times. The other {} lost nothing.", quiet.len());

    // A broker does this on a timer.
    routers.iter().for_each(Router::maintain);
    let page = metrics.render();
    let is_loss =
        |line: &&str| line.starts_with("topicroute_dropped_total") && !line.ends_with(" 0");
    for line in page.lines().filter(is_loss) {
        assert!(line.contains(r#"tenant="t0""#));
        println!("{line}");
    }
    Ok(())
}

/// The default budget is a share of the whole machine, so each tenant needs one of its own.
fn router_for(tenant: &str) -> Router<String> {
    Router::builder()
        .metrics_label("tenant", tenant)
        .memory_budget(4 << 20)
        .max_sessions(100)
        .max_retained_messages(1000)
        .build()
}

fn leave_a_device(router: &Router<String>) -> Result<(), Failure> {
    let session = router.open("pump", SessionOptions::new().principal("device"))?;
    let options = SubscriptionOptions::new().qos(QoS::AtLeastOnce);
    session.subscribe(SubscriptionFilter::new("pump/#")?, options)?;
    session.detach()?;
    Ok(())
}

fn send_commands(tenant: usize, router: &Router<String>) -> Result<(), Failure> {
    for n in 0..COMMANDS {
        let command = Message::new(TopicName::new("pump/speed")?, format!("{tenant}:{n}"));
        router.publish(command.qos(QoS::AtLeastOnce).retain(true))?;
    }
    Ok(())
}

/// Says how often it was refused.
fn make_noise(router: &Router<String>) -> Result<usize, Failure> {
    let mut refusals = 0;
    for n in 0..NOISE {
        let topic = format!("pump/{n}");
        let message = Message::new(TopicName::new(&topic)?, "!".repeat(1000));
        refusals +=
            usize::from(router.publish(message.qos(QoS::AtLeastOnce).retain(n % 2 == 0)).is_err());
        refusals +=
            usize::from(router.open(&topic, SessionOptions::new().detach_on_drop(true)).is_err());
    }
    Ok(refusals)
}
