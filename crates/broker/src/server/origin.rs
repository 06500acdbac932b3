//! Which WebSocket requests are upgraded.
//!
//! Any web page can open a socket to a broker that its reader can reach, and says where it is from in
//! Origin. Comparing that with Host is not enough, since a page's own name can be made to resolve here.

use std::net::{IpAddr, SocketAddr};

use tokio_tungstenite::tungstenite::handshake::server::{
    Callback, ErrorResponse, Request, Response,
};
use tokio_tungstenite::tungstenite::http::header::{HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode};
use topicroute_cli::text::quoted;
use url::{Host, Url};

use crate::allowed_origin::AllowedOrigin;

const SUBPROTOCOLS: [&str; 2] = ["mqtt", "mqttv3.1"];

pub(super) struct Gate<'a> {
    pub(super) allowed: &'a [AllowedOrigin],
    /// The address that the client reached.
    pub(super) local: SocketAddr,
    /// A browser has then checked our certificate against Host.
    pub(super) is_tls: bool,
}

impl Gate<'_> {
    fn admits(&self, origin: &str, host: Option<&str>) -> bool {
        let url = Url::parse(origin).ok();
        let is_listed = |allowed: &AllowedOrigin| allowed.admits(url.as_ref());
        let is_ours = |url: &Url| {
            let address = match url.host() {
                Some(Host::Ipv4(address)) => IpAddr::V4(address),
                Some(Host::Ipv6(address)) => IpAddr::V6(address),
                _ => return url.domain() == Some("localhost"),
            };
            let local = (self.local.ip().to_canonical(), Some(self.local.port()));
            address.is_loopback() || (address, url.port_or_known_default()) == local
        };
        let own =
            host.filter(|_| self.is_tls).and_then(|it| Url::parse(&format!("https://{it}")).ok());
        self.allowed.iter().any(is_listed)
            || url.is_some_and(|url| {
                is_ours(&url) || own.is_some_and(|it| it.origin() == url.origin())
            })
    }
}

impl Callback for Gate<'_> {
    fn on_request(
        self,
        request: &Request,
        mut response: Response,
    ) -> Result<Response, ErrorResponse> {
        let refuse = |status, cause: String| {
            let mut refusal = ErrorResponse::new(Some(cause));
            *refusal.status_mut() = status;
            refusal
        };
        let values =
            |name| request.headers().get_all(name).iter().map(|it| it.to_str().unwrap_or("?"));
        if let Some(origin) =
            values(ORIGIN).find(|origin| !self.admits(origin, values(HOST).next()))
        {
            let cause = format!("the Origin {} is not in --ws-origin", quoted(origin));
            return Err(refuse(StatusCode::FORBIDDEN, cause));
        }
        let offered = Vec::from_iter(values(SEC_WEBSOCKET_PROTOCOL).flat_map(|it| it.split(',')));
        match SUBPROTOCOLS.into_iter().find(|ours| offered.iter().any(|it| it.trim() == *ours)) {
            Some(name) => {
                response
                    .headers_mut()
                    .insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
            }
            None if offered.is_empty() => {}
            None => Err(refuse(StatusCode::BAD_REQUEST, "the subprotocol is not mqtt".to_owned()))?,
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_listed_and_the_brokers_own_origins_are_admitted() {
        let allowed = ["https://App.example/".parse().unwrap()];
        for (origin, [over_tcp, over_tls]) in [
            ("http://localhost:3000", [true; 2]),
            ("http://127.0.0.1:3000", [true; 2]),
            ("http://[::1]", [true; 2]),
            ("https://app.example:443", [true; 2]),
            ("http://192.0.2.1:9001", [true; 2]),
            ("https://broker.example:9001", [false, true]),
            ("http://broker.example:9001", [false; 2]),
            ("http://192.0.2.1", [false; 2]),
            ("http://app.example", [false; 2]),
            ("https://app.example.evil.example", [false; 2]),
            ("http://localhost.evil.example", [false; 2]),
            ("null", [false; 2]),
        ] {
            for (is_tls, expected) in [(false, over_tcp), (true, over_tls)] {
                let gate = Gate { allowed: &allowed, local: ([192, 0, 2, 1], 9001).into(), is_tls };
                assert_eq!(gate.admits(origin, Some("broker.example:9001")), expected, "{origin}");
            }
        }
    }
}
