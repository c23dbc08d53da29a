//! Choosing a server for a request, and deciding whether a failure may be tried again.
//!
//! A request that no server can have acted on is always safe to send elsewhere. One that may have
//! been acted on is sent again only if its method is idempotent, and only within a budget, so that
//! retries cannot multiply the load on servers that are already failing.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::header::{CONTENT_TYPE, EXPECT, UPGRADE};
use http::{Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::breaker::Pass;
use super::downstream::{Downstream, signs_in_connection};
use super::lane::{Lane, Lease};
use super::link::{Delivery, Failure};
use super::upload::{RequestBody, TrailerScreen, Upload};
use super::{Error, ResponseBody, Upstream};
use crate::config::Protocol;
use crate::grpc;

/// Each request earns one credit, so retries are at most a fifth of the traffic.
const RETRY_PRICE: u32 = 5;
const MOST_CREDIT: u32 = 100 * RETRY_PRICE;
const MOST_RESENDS: u8 = 3;
/// With more requests than this at one server, even a pooled connection is charged to its client.
const CROWDED: usize = 128;

/// One worker's way to an [`Upstream`]. Clones share their connections.
#[derive(Clone)]
pub struct Pool(Rc<Lanes>);

struct Lanes {
    upstream: Arc<Upstream>,
    lanes: RefCell<Vec<Rc<Lane>>>,
    directory_version: Cell<usize>,
    turn: Cell<usize>,
    credit: Cell<u32>,
}

/// One request, across its attempts.
struct Errand {
    request: Request<RequestBody>,
    upload: Upload,
    upgrade: Option<OnUpgrade>,
    protocol: Protocol,
    /// The one that the client spoke.
    version: Version,
    is_idempotent: bool,
    failed_on: Vec<Rc<Lane>>,
    resends: u8,
}

impl Pool {
    pub fn new(upstream: Arc<Upstream>) -> Self {
        Self(Rc::new(Lanes {
            upstream,
            lanes: RefCell::default(),
            directory_version: Cell::new(0),
            turn: Cell::new(0),
            credit: Cell::new(MOST_CREDIT),
        }))
    }

    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.0.upstream
    }

    /// Sends a request that has an origin-form URI and no hop-by-hop fields. Its body is cut off
    /// once it passes `max_body`.
    pub fn send(
        &self,
        request: Request<Incoming>,
        max_body: Option<u64>,
        screen: &TrailerScreen,
        downstream: Downstream<'_>,
    ) -> impl Future<Output = Result<Response<Box<ResponseBody>>, Error>> {
        let Upstream { config, breaker, .. } = &*self.0.upstream;
        // Done before the future exists, which then need not have room for the request twice.
        let (mut pass, mut errand) = match breaker.as_ref().map(|it| it.admit()).transpose() {
            Ok(pass) => (pass, Ok(Errand::new(request, max_body, screen, config.protocol))),
            Err(wait) => (None, Err(Error::BreakerOpen { wait, request: Box::new(request) })),
        };
        if let (Some(pass), Ok(errand)) = (&mut pass, &errand) {
            pass.allow_for(&errand.upload);
        }
        async move {
            let mut result = match errand {
                Ok(ref mut errand) => self.0.run(errand, downstream).await,
                Err(error) => return Err(error),
            };
            match (pass, &mut result) {
                (Some(pass), Ok(response)) => report(pass, response),
                (Some(pass), Err(error)) if error.is_servers_fault() => pass.settle(true),
                _ => {}
            }
            result
        }
    }
}

/// Tells the breaker how `response` went, or leaves that to its body if it is a gRPC stream.
fn report(pass: Pass, response: &mut Response<Box<ResponseBody>>) {
    let (status, headers) = (response.status(), response.headers());
    let is_call = status == StatusCode::OK && headers.get(CONTENT_TYPE).is_some_and(grpc::is_grpc);
    match if is_call { grpc::http_status(headers) } else { Some(status) } {
        Some(status) => pass.settle(status.is_server_error()),
        None => response.body_mut().pass = pass.settle_for_now(),
    }
}

impl Lanes {
    async fn run(
        &self,
        errand: &mut Errand,
        downstream: Downstream<'_>,
    ) -> Result<Response<Box<ResponseBody>>, Error> {
        self.credit.update(|credit| MOST_CREDIT.min(credit + 1));
        let keeps_case = downstream.config.preserve_header_case;
        let signs_in = signs_in_connection(errand.request.headers());
        let mut kept = downstream.take_private(&self.upstream, errand.version, signs_in);
        kept.take_if(|lane| !self.is_in_service(lane));
        let is_private = signs_in || kept.is_some();
        let own = |lease: Lease| if is_private { lease.into_private() } else { lease };
        let mut lease = match kept.map(|lane| lane.lease(true)).or_else(|| self.choose(&[]).map(own)) {
            Some(lease) => lease,
            None => own(Box::pin(self.await_addresses()).await?),
        };
        loop {
            let lane = Rc::clone(&lease);
            let is_crowded = Rc::strong_count(&lane) > CROWDED;
            // A stream on a shared HTTP/2 connection takes no file of its own.
            let takes_file = errand.protocol == Protocol::Http1 || is_private;
            if takes_file && (is_crowded || !lane.has_idle()) {
                lease.charge = downstream.charge()?;
            }
            // After one stale connection, the others in the pool are likely to be stale too.
            let pooled = (errand.resends == 0).then(|| lane.reuse(errand.protocol, keeps_case)).flatten();
            let was_pooled = pooled.is_some();
            let link = match pooled {
                Some(link) => Ok(link),
                None => Box::pin(lane.connect(errand.protocol, keeps_case)).await,
            };
            let error = match link {
                Ok(_) if (downstream.has_left)() => return Err(Error::BadRequest),
                Ok(link) => match link.send(errand.rewound()?, lease).await {
                    Ok(response) => {
                        lane.endpoint.answered();
                        if is_private {
                            downstream.keep_private(lane, errand.version, response.status());
                        }
                        return errand.finish(response);
                    }
                    Err(failure) => self.recover(errand, lane, failure, was_pooled)?,
                },
                Err(error) => {
                    if error.is_servers_fault() {
                        lane.endpoint.unreachable(&error);
                    }
                    errand.failed_on.push(lane);
                    error
                }
            };
            lease = self.choose(&errand.failed_on).map(own).ok_or(error)?;
        }
    }

    /// Whether a private pool's server is still healthy, and still one of the upstream's.
    fn is_in_service(&self, private: &Lane) -> bool {
        self.follow_directory();
        let is_listed = self.lanes.borrow().iter().any(|it| Arc::ptr_eq(&it.endpoint, &private.endpoint));
        is_listed && private.endpoint.is_healthy()
    }

    /// Readies `errand` for another attempt and returns `Ok`, if there may be one.
    fn recover(
        &self,
        errand: &mut Errand,
        lane: Rc<Lane>,
        Failure { error, delivery }: Failure,
        was_pooled: bool,
    ) -> Result<Error, Error> {
        if error.is_clients_fault() {
            return Err(error);
        }
        let broke_off = matches!(&error, Error::Broken(cause) if !cause.is_parse());
        // A server may close an idle connection at any moment. That is no mark against it.
        let was_stale = was_pooled && broke_off;
        if !was_stale {
            lane.endpoint.failed(&error);
        }
        let is_safe = match delivery {
            Delivery::Unsent if was_pooled => return Ok(error),
            Delivery::Unsent | Delivery::TurnedAway => true,
            Delivery::Unanswered if was_stale => errand.is_idempotent,
            Delivery::Unanswered if broke_off && errand.is_idempotent => {
                errand.failed_on.push(lane);
                self.pay_for_retry()
            }
            Delivery::Unanswered | Delivery::Lost => false,
        };
        errand.resends += 1;
        if is_safe && errand.resends <= MOST_RESENDS && errand.rewound().is_ok() {
            Ok(error)
        } else {
            Err(error)
        }
    }

    fn pay_for_retry(&self) -> bool {
        let left = self.credit.get().checked_sub(RETRY_PRICE);
        left.inspect(|&left| self.credit.set(left)).is_some()
    }

    /// The least loaded of the healthy lanes, in turn on a tie. With none healthy, any is worth
    /// a try.
    fn choose(&self, excluded: &[Rc<Lane>]) -> Option<Lease> {
        self.follow_directory();
        let lanes = self.lanes.borrow();
        if let ([only], []) = (lanes.as_slice(), excluded) {
            return Some(only.clone().lease(false));
        }
        let mut candidates =
            lanes.iter().filter(|lane| !excluded.iter().any(|it| Arc::ptr_eq(&it.endpoint, &lane.endpoint)));
        let rank = |lane: &&Rc<Lane>| (!lane.endpoint.is_healthy(), lane.endpoint.load.load(Relaxed));
        let chosen = candidates.clone().find(|lane| lane.endpoint.claim_trial()).or_else(|| {
            let best = candidates.clone().map(|lane| rank(&lane)).min()?;
            let tied = candidates.clone().filter(|lane| rank(lane) <= best);
            self.turn.update(|turn| turn.wrapping_add(1));
            let place = self.turn.get() % tied.clone().count().max(1);
            // Other workers change the loads meanwhile, so the tie may have dissolved.
            tied.clone().nth(place).or_else(|| candidates.next())
        })?;
        Some(chosen.clone().lease(true))
    }

    /// Drops the lanes to addresses that are gone, and with them their connections, however busy.
    fn follow_directory(&self) {
        let version = self.upstream.directory.version();
        if self.directory_version.replace(version) == version {
            return;
        }
        let old = self.lanes.take();
        let lanes = self.upstream.directory.endpoints().into_iter().map(|endpoint| {
            let known = old.iter().find(|lane| Arc::ptr_eq(&lane.endpoint, &endpoint));
            known.cloned().unwrap_or_else(|| Lane::new(self.upstream.clone(), endpoint))
        });
        self.lanes.replace(lanes.collect());
    }

    async fn await_addresses(&self) -> Result<Lease, Error> {
        self.upstream.start();
        let looked_up = self.upstream.directory.looked_up.cancelled();
        let _ = tokio::time::timeout(self.upstream.config.connect_timeout, looked_up).await;
        let unresolved = || Error::Unreachable(io::Error::other("no server's name resolves"));
        self.choose(&[]).ok_or_else(unresolved)
    }
}

impl Errand {
    fn new(
        request: Request<Incoming>,
        max_body: Option<u64>,
        screen: &TrailerScreen,
        protocol: Protocol,
    ) -> Box<Self> {
        let (mut head, body) = request.into_parts();
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let upgrade = upgrade.filter(|_| head.headers.contains_key(UPGRADE));
        // Only HTTP/1.1 can switch protocols.
        let protocol = if upgrade.is_some() { Protocol::Http1 } else { protocol };
        let is_idempotent = head.method.is_idempotent();
        if !http_body::Body::is_end_stream(&body) {
            // The client gets its 100 from us, when the body is first read.
            head.headers.remove(EXPECT);
        }
        Box::new(Self {
            version: head.version,
            request: Request::from_parts(head, RequestBody::default()),
            upload: Upload::new(body, max_body, screen, is_idempotent || protocol == Protocol::Http2),
            upgrade,
            protocol,
            is_idempotent,
            failed_on: Vec::new(),
            resends: 0,
        })
    }

    /// The request with its body from the first byte, if that is still to be had.
    fn rewound(&mut self) -> Result<&mut Request<RequestBody>, Error> {
        *self.request.body_mut() = self.upload.rewind().ok_or(Error::BadRequest)?;
        Ok(&mut self.request)
    }

    fn finish(
        &mut self,
        mut response: Response<Box<ResponseBody>>,
    ) -> Result<Response<Box<ResponseBody>>, Error> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            response.body_mut().upgrade = Some(self.upgrade.take().ok_or(Error::UnaskedUpgrade)?);
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use std::net::SocketAddr;
    use std::time::Duration;

    /// A pool for one named server, and a way to say what ports its name resolves to.
    fn pool() -> (Pool, impl Fn(&[u16])) {
        let yaml = "routes: [{path: /, upstream: http://api.test}]";
        let config = Config::parse(yaml, "proxy.yaml".as_ref()).unwrap().config;
        let upstream = Upstream::new(&config.upstreams[0], None).unwrap();
        (Pool::new(upstream.clone()), move |ports: &[u16]| {
            let addresses = ports.iter().map(|&port| SocketAddr::from(([127, 0, 0, 1], port)));
            upstream.directory.update(&upstream.config.servers[0], &Vec::from_iter(addresses));
        })
    }

    fn next_ports<const N: usize>(pool: &Pool) -> [u16; N] {
        [(); N].map(|()| pool.0.choose(&[]).unwrap().endpoint.address.port())
    }

    #[test]
    fn traffic_leaves_a_busy_address_that_the_name_no_longer_has() {
        let (pool, resolve) = pool();
        resolve(&[1]);
        let busy = pool.0.choose(&[]).unwrap();
        resolve(&[1]);
        assert!(Rc::ptr_eq(&busy, &pool.0.choose(&[]).unwrap()));
        resolve(&[2]);
        assert_eq!(next_ports(&pool), [2, 2]);
        assert_eq!(Rc::strong_count(&busy), 1, "its connections close with its last request");
    }

    #[tokio::test(start_paused = true)]
    async fn an_ejected_address_gets_one_trial_after_its_rest() {
        let (pool, resolve) = pool();
        resolve(&[1, 2]);
        let ill = pool.upstream().directory.endpoints().remove(0);
        ill.unreachable(&"refused");
        assert_eq!(next_ports(&pool), [2, 2, 2]);
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(next_ports(&pool), [1, 2, 2]);
        ill.answered();
        assert!(next_ports::<2>(&pool).contains(&1));
    }
}
