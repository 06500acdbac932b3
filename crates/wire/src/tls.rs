//! What both ends of a TLS connection need: the cryptography, and files in PEM.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use topicroute_cli::document::{Document, InputError};

const MOST_MIB: u64 = 16;

/// The cryptography to use.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no build tools")]
    Arc::new(ring::default_provider())
}

/// The one or more certificates in a file.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, InputError> {
    let file = Document::read(path, MOST_MIB)?;
    match Result::<Vec<_>, _>::from_iter(CertificateDer::pem_slice_iter(file.text().as_bytes())) {
        Ok(found) if found.is_empty() => Err(file.error("it holds no certificate in PEM")),
        found => {
            found.map_err(|cause| file.error(format_args!("cannot read a certificate: {cause}")))
        }
    }
}

/// The first private key in a file. The error repeats none of the file.
pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, InputError> {
    let file = Document::read(path, MOST_MIB)?;
    let key = PrivateKeyDer::from_pem_slice(file.text().as_bytes());
    key.map_err(|_| file.error("it holds no private key in PEM, without a passphrase"))
}
