//! The admin API: JSON over HTTP on `--admin-addr`.

mod gate;
mod query;
mod routes;
mod tap;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::sleep_until;
use topicroute_cli::http::header::{CACHE_CONTROL, HeaderValue, WWW_AUTHENTICATE};
use topicroute_cli::http::{self, Method, Request, Response, StatusCode};
use topicroute_cli::output::to_json;

use self::gate::Gate;
use self::query::{Failure, Query, decode};
use crate::args::AdminArgs;
use crate::broker::Broker;

/// Listings take at most one part in this many of the machine's processor time, however many are
/// asked for, unless the rest between two would then be longer than this.
const PARTS: u32 = 25;
const LONGEST_REST: Duration = Duration::from_millis(600);

const MOST_TAPS: usize = 4;

const ROUTES: &str = "GET /health, /ready, /sessions, /sessions/ID, /subscriptions, /groups, \
    /groups/unserved, /route, /unmatched, /takeovers and /tap; POST /sessions/ID/disconnect, \
    /sessions/ID/end and /groups/retire";

pub(crate) struct Admin {
    gate: Gate,
    /// There is none until the store has been read, and the cluster joined.
    broker: OnceLock<Arc<Broker>>,
    /// When the next listing may start.
    next_listing: Mutex<Instant>,
    taps: Semaphore,
}

impl Admin {
    /// Serves until the process ends, if there is an address. Gives the one that it got.
    pub(crate) fn serve(args: &AdminArgs) -> Result<Option<(Arc<Self>, SocketAddr)>> {
        let Some(address) = args.admin_addr else { return Ok(None) };
        let admin = Arc::new(Self {
            gate: Gate::new(address, args)?,
            broker: OnceLock::new(),
            next_listing: Mutex::new(Instant::now()),
            taps: Semaphore::new(MOST_TAPS),
        });
        let shared = Arc::clone(&admin);
        let answer = move |request| Arc::clone(&shared).respond(request);
        let served = http::serve("admin", address, answer, async {});
        Ok(Some((admin, served.with_context(|| format!("cannot listen on {address}"))?)))
    }

    pub(crate) fn attach(&self, broker: &Arc<Broker>) {
        self.broker.get_or_init(|| Arc::clone(broker));
    }

    async fn respond(self: Arc<Self>, request: Request) -> Response {
        let (status, body) = match self.answer(&request).await {
            Ok(body) => (StatusCode::OK, body),
            Err(Failure(status, cause)) => (status, json!({ "error": cause })),
        };
        let body = to_json(&body).expect("a value is JSON");
        let mut response = http::respond(status, "application/json", body);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }

    async fn answer(&self, request: &Request) -> Result<Value, Failure> {
        self.gate.check_site(request)?;
        let (method, path) = (&request.head.method, request.head.uri.path());
        let unavailable = |cause: &str| Failure(StatusCode::SERVICE_UNAVAILABLE, cause.to_owned());
        let (broker, now) = (self.broker.get(), Instant::now());
        let trouble = match path {
            "/health" => Some(broker.and_then(|broker| broker.why_unhealthy(now))),
            "/ready" => Some(broker.map_or(Some(STARTING), |broker| broker.why_unready(now))),
            _ => None,
        };
        if let Some(trouble) = trouble {
            return trouble.map_or(Ok(json!({ "status": "ok" })), |cause| Err(unavailable(cause)));
        }
        self.gate.check_token(request)?;
        let broker = broker.ok_or_else(|| unavailable(STARTING))?;
        let query = Query::parse(request.head.uri.query().unwrap_or_default())?;
        let session = path.strip_prefix("/sessions/");
        let action = |name| session.and_then(|rest| rest.strip_suffix(name)).map(decode);
        if method == Method::POST {
            return match (path, action("/disconnect"), action("/end")) {
                ("/groups/retire", ..) => routes::retire_group(broker, query),
                (_, Some(id), _) => routes::disconnect(broker, &id?, query, request.peer),
                (_, _, Some(id)) => routes::end(broker, &id?, query, request.peer),
                _ => Err(no_route(StatusCode::METHOD_NOT_ALLOWED)),
            };
        } else if method != Method::GET || action("/disconnect").or(action("/end")).is_some() {
            return Err(no_route(StatusCode::METHOD_NOT_ALLOWED));
        }
        match (path, session) {
            ("/sessions", _) => self.list(broker, || routes::sessions(broker, query)).await,
            ("/subscriptions", _) => {
                self.list(broker, || routes::subscriptions(broker, query)).await
            }
            ("/route", _) => self.list(broker, || routes::route(broker, query)).await,
            ("/groups", _) => routes::groups(broker, query),
            ("/groups/unserved", _) => routes::unserved_groups(broker, query),
            ("/unmatched", _) => routes::unmatched(broker, query),
            ("/takeovers", _) => routes::takeovers(broker, query),
            ("/tap", _) => {
                let busy = |_| unavailable(&format!("{MOST_TAPS} taps are open already"));
                let _place = self.taps.try_acquire().map_err(busy)?;
                tap::listen(broker, query).await
            }
            (_, Some(id)) => routes::session(broker, &decode(id)?, query),
            _ => Err(no_route(StatusCode::NOT_FOUND)),
        }
    }

    /// For a call that may look at every session.
    async fn list<T>(&self, broker: &Broker, listing: impl FnOnce() -> T) -> T {
        let mut next_listing = self.next_listing.lock().await;
        sleep_until((*next_listing).into()).await;
        let (began, list) = (Instant::now(), listing());
        let period = began.elapsed() * PARTS / broker.workers.count() as u32;
        *next_listing = (began + period).min(Instant::now() + LONGEST_REST);
        list
    }
}

const STARTING: &str = "the broker is starting";

fn no_route(status: StatusCode) -> Failure {
    Failure(status, format!("the routes are {ROUTES}"))
}
