//! A router on tokio, with a publisher on a thread of its own and a session that awaits its copies.

use std::error::Error;

use topicroute::{
    Message, QoS, Router, SessionOptions, SubscriptionFilter, SubscriptionOptions, TopicName,
};

type Failure = Box<dyn Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let router = Router::<String>::new();

    let mut session = router.open("dashboard", SessionOptions::new())?;
    let options = SubscriptionOptions::new().qos(QoS::AtLeastOnce);
    session.subscribe(SubscriptionFilter::new("plant/+/temperature")?, options)?;
    session.subscribe(SubscriptionFilter::new("plant/boiler/#")?, options)?;

    let mut publisher = router.publisher();
    let sensors = tokio::task::spawn_blocking(move || -> Result<usize, Failure> {
        let mut reached = 0;
        for topic in ["plant/boiler/temperature", "plant/pump/temperature", "plant/pump/rpm"] {
            let message = Message::new(TopicName::new(topic)?, "42".to_owned());
            reached += publisher.publish(message.qos(QoS::AtLeastOnce))?.reached;
        }
        Ok(reached)
    });

    for _ in 0..sensors.await?? {
        let delivery = session.recv().await?;
        println!("{} = {} ({:?})", delivery.topic(), delivery.payload(), delivery.qos());
    }
    let stats = router.stats();
    println!(
        "{} publishes, {} matches, {} deliveries",
        stats.publishes, stats.matches, stats.deliveries
    );
    Ok(())
}
