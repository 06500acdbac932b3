//! `rumqttc`'s own event loops, which keep their side of the protocol and check the broker's.

use super::harness::{Broker, PATIENCE};

macro_rules! round_trip {
    ($test:ident, $rumqttc:ident) => {
        #[tokio::test]
        async fn $test() {
            use $rumqttc::{AsyncClient, Event, MqttOptions, Packet, PublishOptions, QoS};

            let broker = Broker::start(&[]);
            let (host, port) = broker.address.split_once(':').unwrap();
            let options = MqttOptions::new("a", (host, port.parse::<u16>().unwrap()));
            let (client, mut events) = AsyncClient::builder(options).capacity(10).build();
            let levels = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];
            let publisher = tokio::spawn(async move {
                let subscribed =
                    client.subscribe_tracked("feed/+", QoS::ExactlyOnce).await.unwrap();
                subscribed.wait_completion_async().await.unwrap();
                for (n, qos) in (0..3000).zip(levels.iter().cycle()) {
                    client
                        .publish(
                            format!("feed/{}", n % 3),
                            n.to_string(),
                            PublishOptions::new(*qos),
                        )
                        .await
                        .unwrap();
                }
                client
            });
            let (mut next, mut received) = ([0, 1, 2], 0);
            while received < 3000 {
                let event = tokio::time::timeout(PATIENCE, events.poll()).await.unwrap().unwrap();
                if let Event::Incoming(Packet::Publish(copy)) = event {
                    assert_eq!(copy.payload, next[copy.qos as usize].to_string());
                    next[copy.qos as usize] += 3;
                    received += 1;
                }
            }
            publisher.await.unwrap();
        }
    };
}

round_trip!(an_mqtt_5_client_gets_its_messages_back_in_order, rumqttc_v5);
round_trip!(an_mqtt_311_client_gets_its_messages_back_in_order, rumqttc_v4);
