//! One thread's side of the proxy, which follows reloads.

use std::convert::Infallible;
use std::rc::Rc;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tower::{Service, service_fn};

use super::connection::Connection;
use super::handler::handle;
use super::response::Body;
use super::view::Forwarding;
use crate::boxed::boxed;
use crate::client_body::{ClientBody, SmallReads};
use crate::listen::Peer;
use crate::replica::Replica;
use crate::telemetry::Outcome;
use crate::view::Latest;

/// Makes the services for one thread's connections. Clones share everything.
#[derive(Clone)]
pub struct Worker(Latest<Forwarding>);

impl Worker {
    /// Must be called in the worker's own local runtime.
    pub fn new(replica: &Replica) -> Self {
        Self(Latest::follow(replica))
    }

    /// Counts a request that was answered before it reached any service.
    pub fn count_unrouted(&self, status: StatusCode) {
        self.0.get().recorder.route_meter(None).count(status.as_u16(), Outcome::Error);
    }

    /// The service for one connection. It is always ready.
    pub fn service(
        &self,
        peer: Peer,
        small_reads: SmallReads,
    ) -> impl Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: 'static>
    + Clone
    + use<> {
        let (worker, connection) = (self.clone(), Rc::new(Connection::new(peer, small_reads)));
        service_fn(move |request: Request<Incoming>| {
            let request = Box::new(request.map(|body| ClientBody::new(body, &connection.small_reads)));
            let view = worker.0.get();
            // Unboxed, hyper would copy all of this large future, and keep its room for the connection's life.
            boxed(|| handle(view, connection.clone(), request))
        })
    }
}
