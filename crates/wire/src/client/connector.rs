//! Opens a byte stream to a broker: TCP, and then TLS and WebSocket as its address says.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::address::BrokerAddress;
use super::args::ConnectArgs;
use crate::Version;
use crate::tls::{certificates, private_key, provider};
use crate::websocket::WebSocket;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// How to reach one broker. A clone is cheap.
#[derive(Clone)]
pub struct Connector {
    broker: Arc<Broker>,
    tls: Option<TlsConnector>,
}

struct Broker {
    address: BrokerAddress,
    version: Version,
    /// Looked up at the first connection.
    sockets: OnceCell<Vec<SocketAddr>>,
    /// `None` without TLS.
    roots: Option<Arc<RootCertStore>>,
}

impl Connector {
    /// Reads the certificates of each broker that has TLS, and opens no socket.
    pub fn for_each(urls: &[String], args: &ConnectArgs) -> Result<Vec<Self>> {
        let all = urls.iter().map(|url| Self::new(BrokerAddress::parse(url)?, args));
        let all = all.collect::<Result<Vec<_>>>()?;
        let has_certificates = args.ca_file.is_some() || args.cert_file.is_some();
        ensure!(!has_certificates || all.iter().any(Self::is_tls), NEEDS_TLS);
        Ok(all)
    }

    fn new(address: BrokerAddress, args: &ConnectArgs) -> Result<Self> {
        let roots = address.is_tls().then(|| roots(args.ca_file.as_deref())).transpose()?;
        let identity = args.cert_file.as_deref().zip(args.key_file.as_deref());
        let tls = roots.as_ref().map(|roots| tls(roots, identity)).transpose()?;
        let broker = Broker { address, version: args.version(), sockets: OnceCell::new(), roots };
        Ok(Self { broker: Arc::new(broker), tls })
    }

    /// The same broker, with another client certificate and its key.
    pub fn with_certificate(&self, certificate: &Path, key: &Path) -> Result<Self> {
        let roots = self.broker.roots.as_ref().context(NEEDS_TLS)?;
        Ok(Self { tls: Some(tls(roots, Some((certificate, key)))?), ..self.clone() })
    }

    /// Where the broker is.
    pub fn address(&self) -> &BrokerAddress {
        &self.broker.address
    }

    /// The version of MQTT to speak.
    pub fn version(&self) -> Version {
        self.broker.version
    }

    /// Whether its connections have TLS.
    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub(super) async fn open(&self, source: Option<IpAddr>) -> Result<Box<dyn Stream>> {
        let (address, socket) = (self.address(), self.open_socket(source).await?);
        socket.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match &self.tls {
            None => Box::new(socket),
            Some(tls) => {
                let name = ServerName::try_from(address.host.trim_matches(['[', ']']).to_owned())?;
                Box::new(tls.connect(name, socket).await.context("TLS failed")?)
            }
        };
        if !address.is_websocket() {
            return Ok(stream);
        }
        Ok(Box::new(WebSocket::connect(address.url.as_str(), stream).await?))
    }

    async fn open_socket(&self, source: Option<IpAddr>) -> Result<TcpStream> {
        let look_up =
            || async { lookup_host(self.address().to_string()).await.map(Vec::from_iter) };
        let sockets =
            self.broker.sockets.get_or_try_init(look_up).await.context("cannot find it")?;
        let Some(source) = source else { return Ok(TcpStream::connect(&sockets[..]).await?) };
        let remote = (sockets.iter().find(|remote| remote.is_ipv4() == source.is_ipv4()))
            .ok_or_else(|| anyhow!("it has no address that {source} can reach"))?;
        let socket = bound(source).with_context(|| format!("cannot send from {source}"))?;
        Ok(socket.connect(*remote).await?)
    }
}

const NEEDS_TLS: &str = "certificates are for TLS: write the broker as mqtts://HOST:PORT or wss://";

fn bound(source: IpAddr) -> io::Result<TcpSocket> {
    let socket = if source.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind((source, 0).into())?;
    Ok(socket)
}

fn roots(ca_file: Option<&Path>) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    ensure!(!roots.is_empty(), "there is no certificate to trust; name one with --ca-file");
    Ok(Arc::new(roots))
}

/// `identity` is a client certificate and its key.
fn tls(roots: &Arc<RootCertStore>, identity: Option<(&Path, &Path)>) -> Result<TlsConnector> {
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(Arc::clone(roots));
    let mut config = match identity {
        Some((certificate, path)) => {
            let config =
                config.with_client_auth_cert(certificates(certificate)?, private_key(path)?);
            config
                .with_context(|| format!("cannot use {certificate:?} with the key in {path:?}"))?
        }
        None => config.with_no_client_auth(),
    };
    // Real clients do not share their tickets, so each pays for a whole handshake.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}
