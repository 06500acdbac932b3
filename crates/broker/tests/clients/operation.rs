//! Starting, watching and stopping.

use std::collections::BTreeSet;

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

#[test]
fn every_series_is_there_before_its_first_event() {
    let broker = Broker::start(&[]);
    let series = || {
        let page = broker.metrics_page();
        let lines = page.lines().filter(|line| line.starts_with("topicroute_"));
        BTreeSet::from_iter(lines.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()))
    };
    let at_the_start = series();
    let mut clients = [(); 2].map(|()| broker.connect(V5, "twin"));
    clients[1].publish(message("$x", "", AtLeastOnce));
    drop(clients);
    broker.expect_metric("topicroute_takeovers_total 1");
    broker.expect_metric("topicroute_broker_disconnects_total{reason=\"connection_lost\"} 1");
    assert_eq!(series(), at_the_start);
    let version = env!("CARGO_PKG_VERSION");
    broker.expect_metric(&format!("topicroute_broker_build_info{{version=\"{version}\"}} 1"));
}

#[cfg(target_os = "linux")]
#[test]
fn at_the_limit_of_open_files_clients_are_told_0x97_and_scrapes_are_answered() {
    let mut limited = std::process::Command::new("prlimit");
    limited.arg("--nofile=64").arg(command().get_program());
    let broker = Broker::start_as(limited, &["--admin-addr", "127.0.0.1:0"]);
    let (mut connected, mut refused) = (Vec::new(), 0);
    for number in 0..100 {
        match broker.connect_with(V5, connect(&number.to_string()), None) {
            (client, ack) if ack.code == ConnectReturnCode::Success => connected.push(client),
            (mut client, ack) => {
                assert_eq!((ack.code, client.receive()), (ConnectReturnCode::QuotaExceeded, None));
                broker.expect_metric("process_max_fds 64");
                refused += 1;
            }
        }
    }
    assert_eq!((connected.len(), refused), (28, 72));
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
        (0..1000).for_each(|n| broker.connect(V5, &format!("{n:080}")).disconnect());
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
