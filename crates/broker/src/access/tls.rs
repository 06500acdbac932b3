//! The broker's certificate, and the authorities for its clients'.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use topicroute_wire::tls::{certificates, private_key, provider};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::args::AccessArgs;

pub(crate) struct Tls {
    pub(crate) config: Arc<ServerConfig>,
    /// With `--tls-client-ca`.
    pub(crate) authorities: Option<Arc<Authorities>>,
}

pub(crate) struct Authorities {
    roots: Vec<CertificateDer<'static>>,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    /// `None` without `--tls-cert`.
    pub(super) fn read(args: &AccessArgs) -> Option<Result<Self>> {
        let (chain, key) = args.tls_cert.as_ref().zip(args.tls_key.as_ref())?;
        Some(Self::of(chain, key, args.tls_client_ca.as_deref()))
    }

    fn of(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Self> {
        let authorities = client_ca.map(Authorities::read).transpose()?.map(Arc::new);
        let verifier = authorities.as_ref().map(|authorities| Arc::clone(&authorities.verifier));
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(
                verifier.unwrap_or_else(WebPkiClientVerifier::no_client_auth),
            )
            .with_single_cert(certificates(chain)?, private_key(key)?)
            .with_context(|| format!("cannot use {chain:?} with the key in {key:?}"))?;
        Ok(Self { config: config.into(), authorities })
    }
}

impl Authorities {
    fn read(path: &Path) -> Result<Self> {
        let (roots, mut store) = (certificates(path)?, RootCertStore::empty());
        for (number, root) in (1..).zip(&roots) {
            store
                .add(root.clone())
                .with_context(|| format!("cannot trust certificate {number} of {path:?}"))?;
        }
        let verifier =
            WebPkiClientVerifier::builder_with_provider(store.into(), provider()).build()?;
        Ok(Self { roots, verifier })
    }

    pub(super) fn trust(&self, chain: &[CertificateDer<'_>]) -> bool {
        let verify = |(own, rest)| self.verifier.verify_client_cert(own, rest, UnixTime::now());
        chain.split_first().is_some_and(|chain| verify(chain).is_ok())
    }
}

impl PartialEq for Authorities {
    fn eq(&self, other: &Self) -> bool {
        self.roots == other.roots
    }
}

pub(crate) fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let name = String::from(certificate.tbs_certificate().subject().common_name().ok()??);
    (!name.is_empty()).then_some(name)
}
