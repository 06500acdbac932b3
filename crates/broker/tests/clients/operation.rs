//! Starting, watching and stopping.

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
    broker.signal("INT");
    clients.into_iter().for_each(|mut client| client.expect_close(Reason::ServerShuttingDown));
    assert!(broker.process.wait().unwrap().success());
}

#[cfg(target_os = "linux")]
#[test]
fn under_nohup_a_hangup_is_ignored() {
    let mut nohup = std::process::Command::new("nohup");
    nohup.arg(command().get_program());
    nohup.stdin(std::process::Stdio::null()).stdout(std::process::Stdio::null());
    let broker = Broker::start_as(nohup, &[]);
    let mut client = broker.connect(V5, "a");
    broker.signal("HUP");
    // Two more reports show that the timers have gone on well past the signal.
    client.subscribe("$SYS/broker/uptime", AtMostOnce);
    (0..3).for_each(|_| _ = client.take());
}

#[cfg(unix)]
#[test]
fn a_standard_error_that_is_closed_or_never_read_stops_nothing() {
    for is_closed in [true, false] {
        let mut broker = Broker::start(&["--verbose"]);
        broker.stderr.take_if(|_| is_closed);
        // These lines are more than a pipe holds.
        (0..1000).for_each(|_| broker.connect(V5, &"a".repeat(80)).disconnect());
        let mut client = broker.connect(V5, "b");
        client.expect_nothing();
        broker.signal("TERM");
        client.expect_close(Reason::ServerShuttingDown);
        drop(client);
        assert!(broker.process.wait().unwrap().success());
    }
}

#[test]
fn bad_usage_exits_2_with_the_cause() {
    let taken = Broker::start(&[]);
    for (args, cause) in [
        (["--listen", &taken.address], "cannot listen on"),
        (["--deny-subscribe", "a/#/b"], "'#' must be the last level"),
        (["--max-keep-alive", "0"], "--max-keep-alive"),
        (["--memory-budget", "256"], "the least is"),
        (["--memory-budget", "lots"], "256MiB"),
        (["--max-session-expiry", "soon"], "30d"),
        (["--slow-subscribers", "block"], "wait, drop"),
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
