//! One thread's side of the deciders.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::FutureExt;
use futures_util::future::Either;
use http::{Request, Response};
use hyper::body::Incoming;
use tower::{Service, service_fn};

use super::body::Body;
use super::view::Deciding;
use super::{envoy, subrequest};
use crate::config::Dialect;
use crate::listen::Peer;
use crate::replica::Replica;
use crate::view::Latest;

/// Makes the services for one thread's connections.
pub struct Worker {
    replica: Arc<Replica>,
    /// What `/readyz` reports.
    ready: Arc<AtomicBool>,
    /// Made for the first connection, as most replicas never decide.
    view: OnceCell<Latest<Deciding>>,
}

impl Worker {
    pub fn new(replica: Arc<Replica>, ready: Arc<AtomicBool>) -> Self {
        Self { replica, ready, view: OnceCell::new() }
    }

    /// The dialect of the listener at this place in `listen`, or `None` if it forwards.
    pub fn dialect(&self, listener: usize) -> Option<Dialect> {
        self.replica.snapshot().config().listen[listener].decide
    }

    /// The service for one connection. It is always ready.
    pub fn service(
        &self,
        dialect: Dialect,
        peer: Peer,
    ) -> impl Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: 'static> + use<>
    {
        let view = self.view.get_or_init(|| Latest::follow(&self.replica)).clone();
        let ready = self.ready.clone();
        let peer = Peer { address: peer.address.to_canonical(), ..peer };
        service_fn(move |request| {
            let answer = match dialect {
                Dialect::Envoy => envoy::serve(view.get(), &ready, peer.address, request),
                Dialect::ForwardAuth | Dialect::Nginx => {
                    Either::Right(subrequest::answer(view.get(), dialect, peer, request).boxed_local())
                }
            };
            answer.map(Ok)
        })
    }
}
