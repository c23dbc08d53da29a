//! One thread's side of the proxy, which follows reloads.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::sync::watch;
use tower::{Service, service_fn};

use super::connection::Connection;
use super::handler::handle;
use super::response::Body;
use super::view::View;
use crate::admission::{Record, Sinks};
use crate::listen::Peer;
use crate::replica::{Replica, Snapshot};
use crate::telemetry::Outcome;

/// Makes the services for one thread's connections. Clones share everything.
#[derive(Clone)]
pub struct Worker(Rc<RefCell<Current>>);

struct Current {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    view: Rc<View>,
}

impl Worker {
    /// Must be called in the worker's own local runtime.
    pub fn new(replica: &Replica) -> Self {
        let mut snapshots = replica.snapshots();
        let snapshot = snapshots.borrow_and_update().clone();
        let sinks = Rc::new(Sinks {
            meter: replica.metrics.meter(),
            refusals: replica.most_refused.table(),
            log: replica.access_log.buffer(),
        });
        let current = Rc::new(RefCell::new(Current {
            snapshots: snapshots.clone(),
            view: View::new(&snapshot, replica.limiter.clone(), sinks, &[]),
        }));
        tokio::task::spawn_local(follow_reloads(Rc::downgrade(&current), snapshots));
        Self(current)
    }

    /// Counts a request that was answered before it reached any service.
    pub fn count_unrouted(&self, status: StatusCode) {
        self.0.borrow().view.recorder.route_meter(None).count(status.as_u16(), Outcome::Error);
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
            let record = Record::begin(view.recorder.clone());
            handle(view, connection.clone(), Box::new(request), record)
        })
    }
}

impl Current {
    fn refresh(&mut self) -> &Rc<View> {
        if self.snapshots.has_changed().unwrap_or(false) {
            let snapshot = self.snapshots.borrow_and_update().clone();
            let View { limiter, recorder, pools, .. } = &*self.view;
            self.view = View::new(&snapshot, limiter.clone(), recorder.sinks.clone(), pools);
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
