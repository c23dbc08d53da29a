//! The admin port: probes and metrics for machines, a dashboard and its API for people.
//!
//! An operator reaches one replica and needs to see and steer them all. So each replica posts
//! small notes in Redis (`history`, `health`, `local_changes`), and the one that is asked reads
//! them. None of this is on a request's path: it samples the counters that are kept anyway.

mod access;
mod assets;
mod clients;
mod gauges;
mod health;
mod history;
mod local_changes;
mod notes;
mod overview;
mod reply;
mod traffic;
mod verb;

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

pub use self::clients::{ClientStatus, Query};
use self::gauges::UpstreamGauges;
use self::history::History;
use self::local_changes::LocalChanges;
use self::reply::{Problem, Reply};
pub use self::verb::Verb;
use crate::replica::Replica;
use crate::telemetry::Metrics;

const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Accepting fails when descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Admin {
    replica: Arc<Replica>,
    ready: Arc<AtomicBool>,
    on_loopback: bool,
    gauges: UpstreamGauges,
    history: History,
    local_changes: LocalChanges,
}

/// Serves until it is dropped. It spawns local tasks, so it needs a `LocalRuntime`.
///
/// With no `listener` it still posts this replica's notes and follows the others' resets and bans.
pub async fn serve(listener: Option<TcpListener>, replica: Arc<Replica>, ready: Arc<AtomicBool>) {
    if listener.is_none() && replica.limiter.store_up().is_none() {
        return;
    }
    let address = listener.as_ref().and_then(|listener| listener.local_addr().ok());
    let admin = Rc::new(Admin {
        on_loopback: address.is_some_and(|address| address.ip().to_canonical().is_loopback()),
        gauges: UpstreamGauges::register(&replica.metrics),
        history: History::default(),
        local_changes: LocalChanges::default(),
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
        admin.local_changes.follow(&admin.replica),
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
        if let Some(verb) = path.strip_prefix("/api/client/") {
            let verb = Verb::named(verb).ok_or(Problem::NoSuchPath)?;
            self.authorize(&request)?;
            access::require_method(&request, Method::POST)?;
            let query = access::json_body(request).await?;
            let status = clients::act(&self.replica, &self.local_changes, verb, query).await?;
            return Ok(reply::json(&status));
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
                Ok(reply::json(&selection.overview(&self.replica, &self.history).await))
            }
            "/" => match self.authorize(&request) {
                Ok(()) => Ok(assets::page(StatusCode::OK)),
                // The page holds no data, and it is what asks for the token.
                Err(Problem::NoToken) => Ok(assets::page(StatusCode::UNAUTHORIZED)),
                Err(problem) => Err(problem),
            },
            _ => assets::find(path).ok_or(Problem::NoSuchPath),
        }
    }

    fn authorize(&self, request: &Request<Incoming>) -> Result<(), Problem> {
        let snapshot = self.replica.snapshot();
        let token = snapshot.config().admin.as_ref().and_then(|admin| admin.token.as_ref());
        access::authorize(request.headers(), token, self.on_loopback)
    }
}
