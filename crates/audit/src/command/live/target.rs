//! Which broker to audit, and how to reach it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use topicroute_wire::Version;
use topicroute_wire::address::{BrokerAddress, password_for};

use crate::command::args::Live;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) address: BrokerAddress,
    pub(super) version: Version,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    /// For each answer.
    pub(super) timeout: Duration,
    tls: Option<TlsConnector>,
}

/// One broker, under the login that is audited and the one that publishes.
pub(super) struct Targets {
    pub(super) subscriber: Target,
    pub(super) publisher: Target,
}

impl Targets {
    /// The publisher is the audited client, except for the login and the certificate that it is given.
    pub(super) fn new(url: &str, args: &Live) -> Result<Self> {
        let subscriber = Target::new(url, args)?;
        let mut publisher = subscriber.clone();
        let username = &args.publisher_username;
        let password = password_for(username.as_deref(), args.publisher_password.clone())
            .map_err(|_| anyhow!("the publisher's password needs --publisher-username"))?;
        if username.is_some() {
            (publisher.username, publisher.password) = (username.clone(), password);
        }
        let identity = args.publisher_cert_file.as_ref().zip(args.publisher_key_file.as_ref());
        if identity.is_some() {
            publisher.tls = Some(tls(args, identity)?);
        }
        Ok(Self { subscriber, publisher })
    }
}

impl Target {
    fn new(url: &str, args: &Live) -> Result<Self> {
        let address = BrokerAddress::parse(url)?;
        let password = password_for(args.username.as_deref(), args.password.clone())?;
        let certificates = [&args.ca_file, &args.cert_file, &args.publisher_cert_file];
        ensure!(
            address.is_tls || certificates.iter().all(|file| file.is_none()),
            "certificates are for TLS: write the broker as mqtts://HOST:PORT"
        );
        let identity = args.cert_file.as_ref().zip(args.key_file.as_ref());
        Ok(Self {
            version: if args.protocol == "3.1.1" { Version::V311 } else { Version::V5 },
            username: args.username.clone(),
            password,
            timeout: args.timeout,
            tls: address.is_tls.then(|| tls(args, identity)).transpose()?,
            address,
        })
    }

    pub(super) async fn open(&self) -> Result<Box<dyn Stream>> {
        let socket = TcpStream::connect(self.address.to_string()).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(self.address.host.trim_matches(['[', ']']).to_owned())?;
        Ok(Box::new(tls.connect(name, socket).await.context("TLS failed")?))
    }
}

/// `identity` is a client certificate and its key.
fn tls(args: &Live, identity: Option<(&PathBuf, &PathBuf)>) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &args.ca_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    ensure!(!roots.is_empty(), "there is no certificate to trust; name one with --ca-file");
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no build tools")]
    let provider = Arc::new(ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let config = match identity {
        Some((certificate, path)) => {
            let key = PrivateKeyDer::from_pem_file(path)
                .with_context(|| format!("cannot read a private key from {path:?}"))?;
            let config = config.with_client_auth_cert(certificates(certificate)?, key);
            config
                .with_context(|| format!("cannot use {certificate:?} with the key in {path:?}"))?
        }
        None => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {path:?}"))?;
    ensure!(!found.is_empty(), "{path:?} holds no certificate in PEM");
    Ok(found)
}
