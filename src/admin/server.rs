//! Accepts the admin port's connections, and sends each request to the part that answers it.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;

use super::clients::Clients;
use super::gauges::Gauges;
use super::history::History;
use super::listing::{Listings, Page};
use super::query::Query;
use super::reply::{self, Problem, Reply};
use super::verb::Verb;
use super::{access, assets, csv, health, overview};
use crate::replica::Replica;
use crate::telemetry::Metrics;

const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Accepting fails when descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Admin {
    replica: Arc<Replica>,
    ready: Arc<AtomicBool>,
    on_loopback: bool,
    gauges: Gauges,
    history: History,
    clients: Clients,
    listings: Listings,
}

/// Serves until it is dropped. It spawns local tasks, so it needs a `LocalRuntime`.
///
/// With no `listener` it still posts this replica's notes and follows the others' resets and bans.
pub async fn serve(listener: Option<TcpListener>, replica: Arc<Replica>, ready: Arc<AtomicBool>) {
    if listener.is_none() && !replica.limiter.has_redis() {
        return;
    }
    let address = listener.as_ref().and_then(|listener| listener.local_addr().ok());
    let admin = Rc::new(Admin {
        on_loopback: address.is_some_and(|address| address.ip().to_canonical().is_loopback()),
        gauges: Gauges::register(&replica.metrics),
        history: History::default(),
        clients: Clients::default(),
        listings: Listings::default(),
        replica,
        ready,
    });
    let accept = async {
        let Some(listener) = listener else { return };
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(spawn_local(admin.clone().serve_connection(stream))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    };
    tokio::join!(
        accept,
        admin.history.record(&admin.replica),
        health::report(&admin.replica),
        admin.clients.local_changes.follow(&admin.replica),
    );
}

impl Admin {
    async fn serve_connection(self: Rc<Self>, stream: TcpStream) {
        let service = service_fn(|request| async {
            let answer = self.answer(request).await;
            Ok::<_, Infallible>(answer.unwrap_or_else(Problem::into_reply))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        if let Err(error) = connection.await {
            tracing::debug!(%error, "an admin connection ended");
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Problem> {
        let path = request.uri().path();
        if let Some(name) = path.strip_prefix("/api/client/") {
            let verb = (name != "list").then(|| name.parse()).transpose().map_err(|_| Problem::NoSuchPath)?;
            self.authorize(&request)?;
            access::require_method(&request, Method::POST)?;
            return match verb {
                Some(verb) => self.act(verb, access::json_body(request).await?).await,
                None => self.list(request).await,
            };
        }

        access::require_method(&request, Method::GET)?;
        match path {
            "/healthz" => Ok(reply::text(StatusCode::OK, "ok\n")),
            "/readyz" if self.ready.load(Ordering::Relaxed) => Ok(reply::text(StatusCode::OK, "ready\n")),
            "/readyz" => Ok(reply::text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n")),
            "/metrics" => {
                self.gauges.refresh(&self.replica);
                let page = self.replica.metrics.encode();
                Ok(reply::new(StatusCode::OK, Metrics::CONTENT_TYPE, page))
            }
            "/api/overview" => {
                self.authorize(&request)?;
                let selection = overview::Selection::parse(request.uri().query().unwrap_or_default())?;
                Ok(reply::json(&selection.overview(&self.replica, &self.history, &self.clients.bans).await))
            }
            "/api/openapi.json" => Ok(assets::openapi()),
            "/" => match self.authorize(&request) {
                Ok(()) => Ok(assets::page(StatusCode::OK)),
                // The page holds no data, and it is what asks for the token.
                Err(Problem::NoToken) => Ok(assets::page(StatusCode::UNAUTHORIZED)),
                Err(problem) => Err(problem),
            },
            _ => assets::find(path).ok_or(Problem::NoSuchPath),
        }
    }

    async fn act(&self, verb: Verb, query: Query) -> Result<Reply, Problem> {
        let clients = self.clients.act(&self.replica, verb, &query).await?;
        Ok(match (&query.keys, &clients[..]) {
            (None, [only]) => reply::json(only),
            _ => reply::json(&Page::whole(clients)),
        })
    }

    async fn list(&self, request: Request<Incoming>) -> Result<Reply, Problem> {
        let as_csv = csv::is_wanted(request.headers());
        let page = self.listings.page(&self.replica, access::json_body(request).await?).await?;
        Ok(if as_csv { csv::reply(&page) } else { reply::json(&page) })
    }

    fn authorize(&self, request: &Request<Incoming>) -> Result<(), Problem> {
        let snapshot = self.replica.snapshot();
        let token = snapshot.config().admin.as_ref().and_then(|admin| admin.token.as_ref());
        access::authorize(request.headers(), token, self.on_loopback)
    }
}
