//! The TLS and WebSocket handshakes, which come before CONNECT.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{self, ServerConnection};
use tokio_tungstenite::tungstenite::Error as HttpError;
use tokio_tungstenite::tungstenite::http::StatusCode;
use tokio_util::sync::CancellationToken;
use topicroute_wire::websocket::{LARGEST_FRAME, WebSocket};
use topicroute_wire::{Fault, Reason};

use super::origin::Gate;
use super::stream::{Layer, Stream};
use crate::access::Proof;
use crate::broker::Broker;
use crate::connection::Connection;
use crate::listeners::Layers;

/// The most unfinished handshakes. The libraries keep each to 64 KiB of input.
const MOST_UNFINISHED: usize = 1024;

/// At that limit, new sockets wait in the system's backlog until the oldest has had this long. So a
/// crowd of real clients gets through in turn, and idle sockets cannot keep them out.
const LEAST_TIME: Duration = Duration::from_secs(1);
const RECHECK: Duration = Duration::from_millis(5);

/// The most that waits in TLS to be written.
const TLS_OUTPUT: usize = 16 << 10;

/// What the layers' buffers count for in the memory budget: that, and a record that is arriving.
pub(super) fn memory(layers: Layers) -> usize {
    usize::from(layers.has_tls) * 2 * TLS_OUTPUT + usize::from(layers.has_websocket) * LARGEST_FRAME
}

/// By their connections' numbers, so the oldest is first.
#[derive(Default)]
pub(super) struct Unfinished(Mutex<BTreeMap<usize, (Instant, CancellationToken)>>);

impl Unfinished {
    /// Waits for a place. The token is cancelled if a later handshake takes it.
    pub(super) async fn enter(&self, number: usize) -> CancellationToken {
        loop {
            if let Some(token) = self.try_enter(number) {
                return token;
            }
            sleep(RECHECK).await;
        }
    }

    fn try_enter(&self, number: usize) -> Option<CancellationToken> {
        let mut all = self.0.lock();
        if all.len() >= MOST_UNFINISHED {
            all.first_entry().filter(|it| it.get().0.elapsed() >= LEAST_TIME)?.remove().1.cancel();
        }
        let token = CancellationToken::new();
        all.insert(number, (Instant::now(), token.clone()));
        Some(token)
    }

    pub(super) fn leave(&self, number: usize) {
        self.0.lock().remove(&number);
    }
}

/// Gives `connection` the client's certificate, if it shows one.
pub(super) async fn upgrade(
    tcp: TcpStream,
    layers: Layers,
    connection: &mut Connection,
    broker: &Broker,
    evicted: CancellationToken,
) -> Result<Stream, Fault> {
    let handshakes = async {
        let stream = match layers.has_tls {
            true => start_tls(tcp, connection, broker).await?,
            false => Stream::Left(tcp),
        };
        if layers.has_websocket {
            start_websocket(stream, layers, broker).await
        } else {
            Ok(stream)
        }
    };
    let patience = Duration::from_secs(broker.args.connect_timeout.into());
    match timeout(patience, evicted.run_until_cancelled(handshakes)).await {
        Ok(Some(outcome)) => outcome,
        Ok(None) => Err(Fault::new(Reason::QuotaExceeded, "too many handshakes are unfinished")),
        Err(_) => Err(Fault::new(Reason::MaximumConnectTime, "a handshake did not end in time")),
    }
}

async fn start_tls(
    tcp: TcpStream,
    connection: &mut Connection,
    broker: &Broker,
) -> Result<Stream, Fault> {
    let tls = broker.access.tls.as_ref().expect("a TLS listener needs a certificate").load_full();
    let limit = |session: &mut ServerConnection| session.set_buffer_limit(Some(TLS_OUTPUT));
    let accepted = TlsAcceptor::from(Arc::clone(&tls.config)).accept_with(tcp, limit).await;
    let stream = accepted.map_err(|cause| {
        let reason = match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented) => {
                Reason::NotAuthorized
            }
            _ => Reason::ProtocolError,
        };
        Fault::new(reason, format!("TLS failed: {cause}"))
    })?;
    if let Some(chain) = stream.get_ref().1.peer_certificates() {
        let mut proof = Proof::default();
        proof.certificate = tls.authorities.clone().map(|voucher| (chain.to_vec(), voucher));
        connection.set_proof(proof);
    }
    Ok(Stream::Right(Box::new(stream)))
}

async fn start_websocket(stream: Stream, layers: Layers, broker: &Broker) -> Result<Stream, Fault> {
    let failed = |cause: &dyn std::fmt::Display| format!("the WebSocket handshake failed: {cause}");
    let local = stream.tcp().local_addr().map_err(|cause| Fault::protocol(failed(&cause)))?;
    let gate = Gate { allowed: &broker.args.ws_origin, local, is_tls: layers.has_tls };
    match WebSocket::accept(stream, gate).await {
        Ok(socket) => Ok(Stream::Right(Box::new(socket))),
        Err(HttpError::Http(answer)) => {
            let is_forbidden = answer.status() == StatusCode::FORBIDDEN;
            let reason = if is_forbidden { Reason::NotAuthorized } else { Reason::ProtocolError };
            let cause = String::from_utf8_lossy(answer.body().as_deref().unwrap_or_default());
            Err(Fault::new(reason, failed(&cause)))
        }
        Err(cause) => Err(Fault::protocol(failed(&cause))),
    }
}
