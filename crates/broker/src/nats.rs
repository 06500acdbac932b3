//! Joining a cluster, as the command line and the environment say.

use std::env;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use topicroute::Recovered;
use topicroute_cli::document::{Document, InputError};
use topicroute_cli::text::escaped;
use topicroute_cluster::{ClusterBuilder, Event};

use crate::args::NatsArgs;
use crate::broker::Broker;
use crate::moves::Host;

/// `address` is where the broker listens, and `recovered` what its store had.
pub(crate) async fn join(
    broker: &Arc<Broker>,
    address: SocketAddr,
    recovered: Option<Recovered>,
) -> Result<()> {
    let (args, log) = (&broker.args.nats, Arc::clone(&broker.log));
    let Some(urls) = &args.nats else { return Ok(()) };
    let mut builder = with_login(ClusterBuilder::new(urls), args)?
        .prefix(&args.nats_prefix)
        .name(args.nats_node.clone().unwrap_or_else(|| default_name(address)))
        .host(Host(Arc::downgrade(broker)))
        .retention(args.nats_retention, args.nats_retention_bytes.as_u64())
        .failure_timeout(args.nats_failure_timeout)
        .subscription_budget(args.nats_budget)
        .max_buffered_bytes(args.nats_buffer)
        .on_event(move |event| match event {
            Event::LinkUp | Event::BucketUp | Event::NodeUp(_) | Event::NodeLeft(_) => {
                log.info(event)
            }
            _ => log.warn(event),
        });
    if let Some(recovered) = recovered {
        builder = builder.recovered(&recovered);
    }
    if let Some(servers) = args.nats_replicas {
        builder = builder.replicas(servers);
    }
    let cluster = builder.join(&broker.router).await?;
    let carried = cluster.max_message_size();
    if let Some(promised) = broker.args.max_packet_size.filter(|&promised| promised > carried) {
        bail!(
            "NATS carries packets of only {carried} bytes, and --max-packet-size is {promised}: lower \
             that, or raise max_payload for the server and the account"
        );
    }
    broker.log.info(format_args!("joined the cluster as {}", cluster.name()));
    _ = broker.cluster.set(cluster);
    Ok(())
}

/// The same at each start, and different for each broker on a host.
fn default_name(address: SocketAddr) -> String {
    let host = gethostname::gethostname().to_string_lossy().into_owned();
    let is_usual = address.ip().is_unspecified() || address.ip() == std::net::Ipv4Addr::LOCALHOST;
    let place = if is_usual { address.port().to_string() } else { address.to_string() };
    let name = format!("{host}-{place}").replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    name[name.len().saturating_sub(64)..].to_owned()
}

fn with_login(mut builder: ClusterBuilder, args: &NatsArgs) -> Result<ClusterBuilder> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    builder = match (variable("NATS_USER"), variable("NATS_PASSWORD"), variable("NATS_TOKEN")) {
        (Some(user), Some(password), _) => builder.user_and_password(user, password),
        // NATS's own tools take a user with no password for a token.
        (_, _, Some(token)) | (Some(token), ..) => builder.token(token),
        _ => builder,
    };
    if let Some(file) = &args.nats_creds {
        builder = builder.credentials(read("--nats-creds", file)?);
    }
    if let Some(file) = &args.nats_nkey {
        let text = read("--nats-nkey", file)?;
        let seed = text.split_whitespace().find(|word| word.starts_with("SU"));
        builder = builder.nkey(seed.context("--nats-nkey: the file has no user's seed (SU...)")?);
    }
    // The client reads these on each connection, but would not say which one is missing.
    if let Some(file) = &args.nats_ca {
        read("--nats-ca", file)?;
        builder = builder.root_certificates(file);
    }
    if let (Some(chain), Some(key)) = (&args.nats_cert, &args.nats_key) {
        read("--nats-cert", chain).and(read("--nats-key", key))?;
        builder = builder.client_certificate(chain, key);
    }
    Ok(builder)
}

/// The error names the flag and not the file, since a secret may have been given in its place.
fn read(flag: &str, file: &Path) -> Result<String> {
    let name = escaped(&file.to_string_lossy()).to_string();
    let document = Document::read(file, 16);
    let unread = |cause: InputError| anyhow!(cause.to_string().replacen(&name, flag, 1));
    Ok(document.map_err(unread)?.text().to_owned())
}
