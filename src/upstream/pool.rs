//! Sending a request, and deciding whether a failure may be tried again.
//!
//! A request that no server can have acted on is always safe to send elsewhere. One that may have
//! been acted on is sent again only if its method is idempotent, and only within a budget, so that
//! retries cannot multiply the load on servers that are already failing.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, EXPECT, UPGRADE};
use http::{Request, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;

use super::attempt::{Delivery, Failure};
use super::balancer::Balancer;
use super::breaker::Pass;
use super::downstream::{Downstream, signs_in_connection};
use super::endpoint_pool::{Checkout, EndpointPool};
use super::error::Error;
use super::response::ResponseBody;
use super::servers::Upstream;
use super::upload::{RequestBody, TrailerFilter, Upload};
use crate::canonical::path::with_query;
use crate::client_body::ClientBody;
use crate::config::{self, Protocol};
use crate::grpc;
use crate::measure::{MeteredBody, Transfer};

/// Each request earns one credit, so retries are at most a fifth of the traffic.
const RETRY_PRICE: u32 = 5;
const MOST_CREDIT: u32 = 100 * RETRY_PRICE;
const MOST_RESENDS: u8 = 3;
/// With more requests than this at one server, even a pooled connection is charged to its client.
const CROWDED: usize = 128;

/// One worker's connections to an [`Upstream`]. Clones share their connections.
#[derive(Clone)]
pub struct Pool {
    balancer: Rc<Balancer>,
    retry_credit: Rc<Cell<u32>>,
}

/// One request, across its attempts.
struct Outgoing {
    request: Request<RequestBody>,
    upload: Upload,
    upgrade: Option<OnUpgrade>,
    protocol: Protocol,
    /// The one that the client spoke.
    version: Version,
    is_idempotent: bool,
    failed_on: Vec<Rc<EndpointPool>>,
    resends: u8,
}

impl Pool {
    pub fn new(upstream: Arc<Upstream>) -> Self {
        Self { balancer: Rc::new(Balancer::new(upstream)), retry_credit: Rc::new(Cell::new(MOST_CREDIT)) }
    }

    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.balancer.upstream
    }

    /// Sends a request that has an origin-form URI and no hop-by-hop fields. Its body is cut off
    /// once it passes `max_body`.
    pub async fn send(
        &self,
        request: Box<Request<ClientBody>>,
        max_body: Option<u64>,
        filter: &TrailerFilter,
        downstream: Downstream<'_>,
    ) -> Result<Response<Box<ResponseBody>>, Error> {
        let Upstream { config, breaker, .. } = &**self.upstream();
        let mut pass = match breaker.as_ref().map(|it| it.admit()).transpose() {
            Ok(pass) => pass,
            Err(wait) => return Err(Error::BreakerOpen { wait, request }),
        };
        let mut outgoing = Outgoing::new(*request, max_body, filter, config, downstream.transfer)?;
        pass.iter_mut().for_each(|pass| pass.allow_for(&outgoing.upload));
        let mut result = self.run(&mut outgoing, &downstream).await;
        match (pass, &mut result) {
            (Some(pass), Ok(response)) => report(pass, response),
            (Some(pass), Err(error)) if error.is_servers_fault() => pass.settle(true),
            _ => {}
        }
        result
    }

    async fn run(
        &self,
        outgoing: &mut Outgoing,
        downstream: &Downstream<'_>,
    ) -> Result<Response<Box<ResponseBody>>, Error> {
        self.retry_credit.update(|credit| MOST_CREDIT.min(credit + 1));
        let keeps_case = downstream.config.preserve_header_case;
        let signs_in = signs_in_connection(outgoing.request.headers());
        let mut kept = downstream.take_private(self.upstream(), outgoing.version, signs_in);
        kept.take_if(|pool| !self.balancer.is_in_service(pool));
        let is_private = signs_in || kept.is_some();
        let own = |checkout: Checkout| if is_private { checkout.into_private() } else { checkout };
        let chosen = kept.map(|pool| pool.checkout(true)).or_else(|| self.balancer.choose(&[]).map(own));
        let mut checkout = match chosen {
            Some(checkout) => checkout,
            None => own(Box::pin(self.balancer.await_addresses()).await?),
        };
        loop {
            let pool = Rc::clone(&checkout);
            let is_crowded = Rc::strong_count(&pool) > CROWDED;
            // A stream on a shared HTTP/2 connection takes no file of its own.
            let takes_file = outgoing.protocol == Protocol::Http1 || is_private;
            if takes_file && (is_crowded || !pool.has_idle()) {
                checkout.charge = downstream.charge(outgoing.version)?;
            }
            // After one stale connection, the others in the pool are likely to be stale too.
            let pooled = (outgoing.resends == 0).then(|| pool.reuse(outgoing.protocol, keeps_case)).flatten();
            let was_pooled = pooled.is_some();
            let connection = match pooled {
                Some(connection) => Ok(connection),
                None => Box::pin(pool.connect(outgoing.protocol, keeps_case)).await,
            };
            let error = match connection {
                Ok(_) if (downstream.has_left)() => return Err(Error::BadRequest),
                Ok(connection) => match connection.send(outgoing.rewound()?, checkout).await {
                    Ok(response) => {
                        pool.endpoint.answered();
                        if is_private {
                            downstream.keep_private(pool, outgoing.version, response.status());
                        }
                        return outgoing.finish(response);
                    }
                    Err(failure) => self.recover(outgoing, pool, failure, was_pooled)?,
                },
                Err(error) => {
                    if error.is_servers_fault() {
                        pool.endpoint.unreachable(&error);
                    }
                    outgoing.failed_on.push(pool);
                    error
                }
            };
            checkout = self.balancer.choose(&outgoing.failed_on).map(own).ok_or(error)?;
        }
    }

    /// Records a failed attempt. Returns its error as `Ok` if `outgoing` may be sent again.
    fn recover(
        &self,
        outgoing: &mut Outgoing,
        pool: Rc<EndpointPool>,
        Failure { error, delivery }: Failure,
        was_pooled: bool,
    ) -> Result<Error, Error> {
        if error.is_clients_fault() {
            return Err(error);
        }
        let broke_off = matches!(&error, Error::Broken(cause) if !cause.is_parse());
        // A server may close an idle connection at any moment. That does not count against its health.
        let was_stale = was_pooled && broke_off;
        if !was_stale {
            pool.endpoint.failed(&error);
        }
        let is_safe = match delivery {
            Delivery::Unsent if was_pooled => return Ok(error),
            Delivery::Unsent | Delivery::TurnedAway => true,
            Delivery::Unanswered if was_stale => outgoing.is_idempotent,
            Delivery::Unanswered if broke_off && outgoing.is_idempotent => {
                outgoing.failed_on.push(pool);
                self.pay_for_retry()
            }
            Delivery::Unanswered | Delivery::Lost => false,
        };
        outgoing.resends += 1;
        let may_resend = is_safe && outgoing.resends <= MOST_RESENDS && outgoing.rewound().is_ok();
        if may_resend { Ok(error) } else { Err(error) }
    }

    fn pay_for_retry(&self) -> bool {
        let left = self.retry_credit.get().checked_sub(RETRY_PRICE);
        left.inspect(|&left| self.retry_credit.set(left)).is_some()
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

impl Outgoing {
    #[inline]
    fn new(
        request: Request<ClientBody>,
        max_body: Option<u64>,
        filter: &TrailerFilter,
        upstream: &config::Upstream,
        transfer: Option<&Rc<Transfer>>,
    ) -> Result<Self, Error> {
        let (mut head, body) = request.into_parts();
        let prefix = &upstream.servers[0].path;
        // `OPTIONS *` has no path to put it in front of.
        if !prefix.is_empty() && head.uri.path().starts_with('/') {
            let target = with_query([prefix, head.uri.path()].concat(), head.uri.query());
            head.uri = target.try_into().map_err(|_| Error::BadRequest)?;
        }
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let upgrade = upgrade.filter(|_| head.headers.contains_key(UPGRADE));
        // Only HTTP/1.1 can switch protocols.
        let protocol = if upgrade.is_some() { Protocol::Http1 } else { upstream.protocol };
        let is_idempotent = head.method.is_idempotent();
        if !http_body::Body::is_end_stream(&body) {
            // The client gets its 100 from us, when the body is first read.
            head.headers.remove(EXPECT);
        }
        Ok(Self {
            version: head.version,
            request: Request::from_parts(head, RequestBody::default()),
            upload: Upload::new(
                MeteredBody::new(body, transfer),
                max_body,
                filter,
                is_idempotent || protocol == Protocol::Http2,
            ),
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
