//! One thread's side of the proxy.
//!
//! Cloning an `Arc` or a `Bytes` that other workers also clone moves its count between cores. So
//! each worker keeps a [`View`] of the snapshot with its own copy of whatever a request clones.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::sync::watch;
use tower::{Service, service_fn};

use super::exchange::{Connection, Exchange};
use super::quota::Quota;
use super::{Body, Rulebook, Shared, Snapshot, layers, reply};
use crate::listen::Peer;
use crate::telemetry::{LimitMeter, Meter, NO_ROUTE, Outcome, Refusals, RouteMeter, access_log};
use crate::upstream::{Pool, TrailerScreen};

/// Makes the services for one thread's connections. Clones share everything.
#[derive(Clone)]
pub struct Worker(Rc<RefCell<Current>>);

struct Current {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    view: Rc<View>,
}

impl Worker {
    /// Must be called in the worker's own local runtime.
    pub fn new(shared: Arc<Shared>) -> Self {
        let mut snapshots = shared.snapshots.subscribe();
        let snapshot = snapshots.borrow_and_update().clone();
        let tools = Rc::new(Tools {
            meter: shared.metrics.meter(),
            refusals: shared.most_refused.table(),
            log: shared.access_log.buffer(),
            shared,
        });
        let current = Rc::new(RefCell::new(Current {
            snapshots: snapshots.clone(),
            view: View::new(snapshot, tools, &[]),
        }));
        tokio::task::spawn_local(follow_reloads(Rc::downgrade(&current), snapshots));
        Self(current)
    }

    /// Counts a request that was answered before it reached any service.
    pub fn count_unrouted(&self, status: StatusCode) {
        self.0.borrow().view.route_meter(None).count(status.as_u16(), Outcome::Error);
    }

    /// The service for one connection. It is always ready.
    pub fn service(
        &self,
        peer: Peer,
    ) -> impl Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: 'static>
    + Clone
    + use<> {
        let (worker, connection) = (self.clone(), Rc::new(Connection::new(peer)));
        service_fn(move |request| {
            let view = worker.0.borrow_mut().refresh().clone();
            layers::stack().call(Exchange::new(request, connection.clone(), view))
        })
    }
}

impl Current {
    fn refresh(&mut self) -> &Rc<View> {
        if self.snapshots.has_changed().unwrap_or(false) {
            let snapshot = self.snapshots.borrow_and_update().clone();
            self.view = View::new(snapshot, self.view.tools.clone(), &self.view.pools);
        }
        &self.view
    }
}

/// Without this an idle worker would keep an old snapshot, and its health checks, alive.
async fn follow_reloads(current: Weak<RefCell<Current>>, mut all: watch::Receiver<Arc<Snapshot>>) {
    while all.changed().await.is_ok()
        && let Some(current) = current.upgrade()
    {
        current.borrow_mut().refresh();
    }
}

/// What a worker keeps across reloads.
pub(super) struct Tools {
    pub shared: Arc<Shared>,
    pub meter: Meter,
    pub refusals: Refusals,
    pub log: access_log::Buffer,
}

/// One worker's view of one snapshot. Entries are made on first use, so a reload of ten thousand
/// routes does not stall the worker.
pub(super) struct View {
    snapshot: Arc<Snapshot>,
    pub tools: Rc<Tools>,
    /// In the order of the snapshot's upstreams.
    pub pools: Vec<Pool>,
    pub trailer_screen: TrailerScreen,
    /// One for each route, then one for requests that match none.
    routes: Vec<OnceCell<Rc<RouteMeter>>>,
    limits: Vec<OnceCell<LimitView>>,
}

pub(super) struct LimitView {
    pub meter: Arc<LimitMeter>,
    /// The body of a refusal by this limit alone.
    pub refusal: Bytes,
    /// One for each plan.
    pub quotas: Vec<Quota>,
}

impl View {
    fn new(snapshot: Arc<Snapshot>, tools: Rc<Tools>, old_pools: &[Pool]) -> Rc<Self> {
        let kept: HashMap<_, _> = old_pools.iter().map(|pool| (Arc::as_ptr(pool.upstream()), pool)).collect();
        let pools = snapshot.upstreams.iter().map(|upstream| {
            let kept = kept.get(&Arc::as_ptr(upstream));
            kept.map_or_else(|| Pool::new(upstream.clone()), |&pool| pool.clone())
        });
        let config = snapshot.config();
        Rc::new(Self {
            tools,
            pools: pools.collect(),
            trailer_screen: snapshot.rulebook.screen.for_trailers(),
            routes: vec![OnceCell::new(); config.routes.len() + 1],
            limits: config.limits.iter().map(|_| OnceCell::new()).collect(),
            snapshot,
        })
    }

    pub fn rulebook(&self) -> &Rulebook {
        &self.snapshot.rulebook
    }

    pub fn config(&self) -> &crate::config::Config {
        self.snapshot.config()
    }

    pub fn route_meter(&self, route: Option<usize>) -> &RouteMeter {
        let routes = &self.config().routes;
        self.routes[route.unwrap_or(routes.len())].get_or_init(|| {
            let name = route.map_or(NO_ROUTE, |route| &routes[route].name);
            self.tools.meter.route(name)
        })
    }

    pub fn limit(&self, limit: usize) -> &LimitView {
        self.limits[limit].get_or_init(|| {
            let compiled = &self.rulebook().limits()[limit];
            let (name, style) = (&compiled.config.name, self.config().rate_limit_headers);
            let plans = compiled.plans.iter();
            LimitView {
                meter: self.tools.meter.limit(name),
                refusal: reply::refusal_body(&[name]),
                quotas: plans.map(|p| Quota::new(name, &p.rule, style)).collect(),
            }
        })
    }
}
