//! The Prometheus endpoint.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use crate::note;
use anyhow::{Context, Result};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use topicroute::HISTOGRAM_BUCKETS;

/// Serves until the process ends. Only an address that the user chose has to be free.
pub fn serve(chosen: Option<SocketAddr>, default_port: u16) -> Result<()> {
    let address = chosen.unwrap_or((Ipv4Addr::LOCALHOST, default_port).into());
    match listen(address).with_context(|| format!("cannot serve metrics on {address}")) {
        Ok(address) => note!("Metrics at http://{address}/metrics"),
        Err(error) if chosen.is_none() => note!("warning: {error:#}; see --metrics-addr"),
        Err(error) => return Err(error),
    }
    Ok(())
}

fn listen(address: SocketAddr) -> Result<SocketAddr> {
    // The exporter does not say which port it got for port 0, so that is settled first.
    let address = TcpListener::bind(address)?.local_addr()?;
    let mut builder = PrometheusBuilder::new().with_http_listener(address);
    for &(name, buckets) in HISTOGRAM_BUCKETS {
        builder = builder.set_buckets_for_metric(Matcher::Full(name.to_owned()), buckets)?;
    }
    builder.install()?;
    Ok(address)
}
