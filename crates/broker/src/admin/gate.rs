//! Who may use the admin API.
//!
//! Any web page can send requests to an address that its reader can reach, and can make its own name
//! resolve there. A browser gives that away in Origin, Sec-Fetch-Site or Host.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Result, ensure};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;
use topicroute_cli::document::Document;
use topicroute_cli::http::{Request, StatusCode};
use topicroute_cli::text::quoted;
use url::{Host, Url};

use super::query::Failure;
use crate::args::AdminArgs;

const SHORTEST_TOKEN: usize = 16;

pub(super) struct Gate {
    /// Its hash, so that comparing takes the same time for any length.
    token: Option<Digest>,
    hosts: Vec<Host>,
}

impl Gate {
    pub(super) fn new(address: SocketAddr, args: &AdminArgs) -> Result<Self> {
        let token = args.admin_token_file.as_deref().map(read_token).transpose()?;
        ensure!(
            token.is_some() || address.ip().to_canonical().is_loopback(),
            "anybody who can reach {address} could list and disconnect clients: give --admin-token-file"
        );
        Ok(Self { token, hosts: args.admin_host.clone() })
    }

    pub(super) fn check_site(&self, request: &Request) -> Result<(), Failure> {
        let refuse = |cause: String| Err(Failure(StatusCode::FORBIDDEN, cause));
        let own = |host: &str| format!("http://{host}");
        if let Some(host) = values(request, "host").find(|it| !self.is_ours(&own(it), request)) {
            return refuse(format!("the Host {} is not in --admin-host", quoted(host)));
        }
        let own = values(request, "host").next().map(own);
        if values(request, "origin").any(|origin| Some(origin) != own.as_deref())
            || values(request, "sec-fetch-site").any(|it| !["none", "same-origin"].contains(&it))
        {
            return refuse("a web page may not use the admin API".to_owned());
        }
        Ok(())
    }

    pub(super) fn check_token(&self, request: &Request) -> Result<(), Failure> {
        let Some(wanted) = &self.token else { return Ok(()) };
        let given = values(request, "authorization").next().and_then(|it| it.split_once(' '));
        let is_right = given.is_some_and(|(scheme, token)| {
            let hash = digest(&SHA256, token.trim().as_bytes());
            scheme.eq_ignore_ascii_case("bearer") && hash.as_ref().ct_eq(wanted.as_ref()).into()
        });
        let cause = "send the token of --admin-token-file, as Authorization: Bearer TOKEN";
        is_right.then_some(()).ok_or_else(|| Failure(StatusCode::UNAUTHORIZED, cause.to_owned()))
    }

    fn is_ours(&self, url: &str, request: &Request) -> bool {
        let url = Url::parse(url).ok().filter(|url| url.username().is_empty());
        let Some(host) = url.as_ref().and_then(Url::host) else { return false };
        let is_local = |ip: IpAddr| {
            ip.is_loopback() || ip.is_unspecified() || ip == request.local.ip().to_canonical()
        };
        self.hosts.contains(&host.to_owned())
            || match host {
                Host::Domain(name) => name == "localhost",
                Host::Ipv4(ip) => is_local(ip.into()),
                Host::Ipv6(ip) => is_local(ip.into()),
            }
    }
}

fn values<'a>(request: &'a Request, name: &str) -> impl Iterator<Item = &'a str> {
    request.head.headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or("?"))
}

/// No error repeats any of the file.
fn read_token(file: &Path) -> Result<Digest> {
    let document = Document::read(file, 1)?;
    let token = document.text().trim();
    let is_sound = token.len() >= SHORTEST_TOKEN && token.bytes().all(|it| it.is_ascii_graphic());
    let form = format!("a token is one word of at least {SHORTEST_TOKEN} ASCII characters");
    ensure!(is_sound, document.error(form));
    Ok(digest(&SHA256, token.as_bytes()))
}
