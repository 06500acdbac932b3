//! Starting, watching and stopping.

use std::process::Command;

use super::*;

#[test]
fn the_metrics_page_has_the_routers_counts_and_the_connections() {
    let broker = Broker::start(&[]);
    let mut client = broker.connect(V311, "a");
    client.publish(message("void", "", AtLeastOnce));
    broker.connect(V5, "b").disconnect();
    drop(broker.connect(V5, "c"));
    for line in [
        "topicroute_unmatched_publishes_total 1",
        "topicroute_broker_connections 1",
        "topicroute_broker_connects_total 3",
        "topicroute_broker_disconnects_total{reason=\"normal\"} 1",
        "topicroute_broker_disconnects_total{reason=\"connection_lost\"} 1",
    ] {
        broker.expect_metric(line);
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_closes_connections_properly() {
    let mut broker = Broker::start(&[]);
    let clients = BOTH.map(|version| broker.connect(version, &format!("{version:?}")));
    let interrupt = format!("kill -INT {}", broker.process.id());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    clients.into_iter().for_each(|mut client| client.expect_close(Reason::ServerShuttingDown));
    assert!(broker.process.wait().unwrap().success());
}

#[test]
fn bad_usage_exits_2_with_the_cause() {
    let taken = Broker::start(&[]);
    for (args, cause) in [
        (["--listen", &taken.address], "cannot listen on"),
        (["--deny-subscribe", "a/#/b"], "'#' must be the last level"),
        (["--max-keep-alive", "0"], "--max-keep-alive"),
    ] {
        let output = command().args(args).output().unwrap();
        assert!(
            output.status.code() == Some(2)
                && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
    let help = String::from_utf8(command().arg("-h").output().unwrap().stdout).unwrap();
    assert!(
        ["no authentication or TLS", "in memory", "127.0.0.1:1883"]
            .iter()
            .all(|fact| help.contains(fact))
    );
}
