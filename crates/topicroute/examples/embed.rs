//! A router on tokio, with a publisher on a thread of its own and a session that awaits its copies.
//!
//! Given an address such as `127.0.0.1:9466`, it serves metrics there and goes on until Ctrl-C.

use std::error::Error;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use topicroute::{
    Message, QoS, Router, SessionOptions, SubscriptionFilter, SubscriptionOptions, TopicName,
};

type Failure = Box<dyn Error + Send + Sync>;

const TOPICS: [&str; 3] = ["plant/boiler/temperature", "plant/pump/temperature", "plant/pump/rpm"];

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let router = Router::<String>::new();
    let address = std::env::args().nth(1).map(|address| address.parse()).transpose()?;
    if let Some(address) = address {
        serve_metrics(router.clone(), address)?;
    }

    let mut session = router.open("dashboard", SessionOptions::new())?;
    let options = SubscriptionOptions::new().qos(QoS::AtLeastOnce);
    session.subscribe(SubscriptionFilter::new("plant/+/temperature")?, options)?;
    session.subscribe(SubscriptionFilter::new("plant/boiler/#")?, options)?;

    let (mut publisher, rounds) = (router.publisher(), address.map_or(1, |_| usize::MAX));
    thread::spawn(move || -> Result<(), Failure> {
        for _ in 0..rounds {
            for topic in TOPICS {
                let message = Message::new(TopicName::new(topic)?, "42".to_owned());
                publisher.blocking_send(message.qos(QoS::AtLeastOnce), Duration::MAX)?;
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    });

    // The boiler's two matches are one copy, and the pump's speed is for nobody.
    for _ in 0..2 {
        let delivery = session.recv().await?;
        println!("{} = {} ({:?})", delivery.topic(), delivery.payload(), delivery.qos());
    }
    if address.is_some() {
        while session.recv().await.is_ok() {}
    }
    Ok(())
}

/// All that the router's dashboard needs.
fn serve_metrics(router: Router<String>, address: SocketAddr) -> Result<(), Failure> {
    let mut exporter = PrometheusBuilder::new().with_http_listener(address);
    for &(name, buckets) in topicroute::HISTOGRAM_BUCKETS {
        exporter = exporter.set_buckets_for_metric(Matcher::Full(name.to_owned()), buckets)?;
    }
    exporter.install()?;
    thread::spawn(move || {
        loop {
            router.maintain();
            thread::sleep(Duration::from_secs(1));
        }
    });
    Ok(())
}
