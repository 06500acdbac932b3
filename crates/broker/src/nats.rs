//! Joining a cluster, as the command line and the environment say.

use std::env;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use topicroute::Router;
use topicroute_cli::document::{Document, InputError};
use topicroute_cli::text::escaped;
use topicroute_cluster::{Cluster, ClusterBuilder, Event};

use crate::args::NatsArgs;
use crate::content::Content;
use crate::log::Log;

pub(crate) async fn join(
    args: &NatsArgs,
    router: &Router<Content>,
    log: Arc<Log>,
) -> Result<Option<Cluster<Content>>> {
    let Some(urls) = &args.nats else { return Ok(None) };
    let mut builder = ClusterBuilder::new(urls)
        .prefix(&args.nats_prefix)
        .subscription_budget(args.nats_budget)
        .max_buffered_bytes(args.nats_buffer)
        .on_event(move |event| match event {
            Event::LinkUp | Event::BucketUp => log.info(event),
            _ => log.warn(event),
        });
    if let Some(servers) = args.nats_replicas {
        builder = builder.replicas(servers);
    }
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
    Ok(Some(builder.join(router).await?))
}

/// The error names the flag and not the file, since a secret may have been given in its place.
fn read(flag: &str, file: &Path) -> Result<String> {
    let name = escaped(&file.to_string_lossy()).to_string();
    let document = Document::read(file, 16);
    let unread = |cause: InputError| anyhow!(cause.to_string().replacen(&name, flag, 1));
    Ok(document.map_err(unread)?.text().to_owned())
}
