//! The Prometheus endpoint.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use topicroute::HISTOGRAM_BUCKETS;

use crate::http::{self, StatusCode};

/// How often histograms' samples are sorted into their buckets, if nobody scrapes them.
const UPKEEP: Duration = Duration::from_secs(5);

/// What to tell the user about the endpoint.
pub enum Announcement {
    /// Where it is.
    Serving(String),
    /// Why there is none, though the command goes on.
    Warning(String),
}

/// Serves until the process ends. Only an address that the user chose has to be free.
pub fn serve(chosen: Option<SocketAddr>, default_port: u16) -> Result<Announcement> {
    let address = chosen.unwrap_or((Ipv4Addr::LOCALHOST, default_port).into());
    match listen(address).with_context(|| format!("cannot serve metrics on {address}")) {
        Ok(address) => Ok(Announcement::Serving(format!("Metrics at http://{address}/metrics"))),
        Err(error) if chosen.is_none() => {
            Ok(Announcement::Warning(format!("{error:#}; see --metrics-addr")))
        }
        Err(error) => Err(error),
    }
}

/// The exporter's own listener would spin at the limit of open files.
fn listen(address: SocketAddr) -> Result<SocketAddr> {
    let mut builder = PrometheusBuilder::new();
    for &(name, buckets) in HISTOGRAM_BUCKETS {
        builder = builder.set_buckets_for_metric(Matcher::Full(name.to_owned()), buckets)?;
    }
    let recorder = builder.build_recorder();
    let (scraped, kept) = (recorder.handle(), recorder.handle());
    let answer = move |_| {
        let page = scraped.render() + &process_metrics();
        std::future::ready(http::respond(StatusCode::OK, "text/plain; version=0.0.4", page))
    };
    let upkeep = async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            kept.run_upkeep();
        }
    };
    let address = http::serve("metrics", address, answer, upkeep)?;
    metrics::set_global_recorder(recorder)?;
    Ok(address)
}

/// They bypass the facade, whose counters are whole numbers.
fn process_metrics() -> String {
    let (now, mut page) = (metrics_process::collector::collect(), String::new());
    let real = |count: Option<u64>| count.map(|count| count as f64);
    for (name, help, value) in [
        ("cpu_seconds_total", "Processor time, user and system.", now.cpu_seconds_total),
        ("resident_memory_bytes", "Resident memory.", real(now.resident_memory_bytes)),
        ("virtual_memory_bytes", "Virtual memory.", real(now.virtual_memory_bytes)),
        ("open_fds", "Open files and sockets.", real(now.open_fds)),
        ("max_fds", "The limit on open files and sockets.", real(now.max_fds)),
        ("threads", "Threads.", real(now.threads)),
        ("start_time_seconds", "When it started, in Unix time.", real(now.start_time_seconds)),
    ] {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        if let Some(value) = value {
            let name = format!("process_{name}");
            _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n");
        }
    }
    page
}
