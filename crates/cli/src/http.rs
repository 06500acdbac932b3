//! A small HTTP server on a thread of its own, so that it answers however busy the rest is.

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
pub use hyper::{Method, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

/// The connections that are served at once. Others wait to be accepted.
const MOST_CONNECTIONS: usize = 32;

/// The time that a client has for its request's head, and for the whole exchange.
const HEAD_TIME: Duration = Duration::from_secs(5);
const WHOLE_TIME: Duration = Duration::from_secs(60);

/// The pause after a failure to accept, such as at the limit of open files.
const PAUSE: Duration = Duration::from_millis(100);

/// A request without its body, which nothing here reads.
pub struct Request {
    /// Its method, target and headers.
    pub head: Parts,
    /// The address that the client reached.
    pub local: SocketAddr,
    /// The client's.
    pub peer: SocketAddr,
}

/// An answer, whole.
pub type Response = hyper::Response<Full<Bytes>>;

/// An answer that a browser will not take for any other type.
pub fn respond(status: StatusCode, media_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Answers requests and runs `background` until the process ends. Gives the address that it got.
pub fn serve<F: Future<Output = Response> + Send>(
    name: &str,
    address: SocketAddr,
    answer: impl Fn(Request) -> F + Send + Sync + 'static,
    background: impl Future<Output = ()> + Send + 'static,
) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _entered = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    runtime.spawn(background);
    let thread = std::thread::Builder::new().name(name.to_owned());
    thread.spawn(move || runtime.block_on(accept(listener, Arc::new(answer))))?;
    Ok(address)
}

async fn accept<F: Future<Output = Response> + Send>(
    listener: tokio::net::TcpListener,
    answer: Arc<impl Fn(Request) -> F + Send + Sync + 'static>,
) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let accepted = listener.accept().await;
        let accepted = accepted.and_then(|(tcp, peer)| Ok((tcp.local_addr()?, peer, tcp)));
        let Ok((local, peer, tcp)) = accepted else {
            sleep(PAUSE).await;
            continue;
        };
        let answer = Arc::clone(&answer);
        tokio::spawn(async move {
            let service = service_fn(|request: hyper::Request<_>| {
                let answering = answer(Request { head: request.into_parts().0, local, peer });
                async { Ok::<_, Infallible>(answering.await) }
            });
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME);
            server.keep_alive(false).half_close(true);
            _ = timeout(WHOLE_TIME, server.serve_connection(TokioIo::new(tcp), service)).await;
            drop(place);
        });
    }
}
