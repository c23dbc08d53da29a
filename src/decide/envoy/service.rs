//! One call's steps, from its head to its response.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response, StatusCode};
use hyper::body::Incoming;

use super::answer::answer;
use super::claims::{self, Claims};
use super::messages::{RateLimitRequest, RateLimitResponse};
use super::verdict;
use crate::admission::{Decision, Head, Record, Reply, ReplyFormat, assign_plans};
use crate::decide::body::Body;
use crate::decide::grpc::wire::{self, Code, Messages, Status};
use crate::decide::grpc::{health, reflection};
use crate::decide::view::{UNTRUSTED, View};
use crate::grpc::is_grpc;
use crate::limit::{Caller, Outcome};

const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// Everything but a question is boxed, which keeps the future of a question small.
pub fn serve(
    view: Rc<View>,
    ready: &Arc<AtomicBool>,
    asker: IpAddr,
    request: Request<Incoming>,
) -> Either<impl Future<Output = Response<Body>> + use<>, LocalBoxFuture<'static, Response<Body>>> {
    if request.uri().path() != SHOULD_RATE_LIMIT {
        return Either::Right(other_call(view, ready.clone(), asker, request).boxed_local());
    }
    let (head, body) = request.into_parts();
    Either::Left(should_rate_limit(view, asker, head.headers, Messages::new(body)))
}

async fn should_rate_limit(
    view: Rc<View>,
    asker: IpAddr,
    headers: HeaderMap,
    mut messages: Messages,
) -> Response<Body> {
    let mut record = Record::begin(view.recorder.clone());
    match decide(&view, asker, &headers, &mut messages, &mut record).await {
        Ok(answer) => wire::unary(headers, &answer),
        Err(status) => {
            record.failed(&status);
            record.answered(status.http_status());
            status.response()
        }
    }
}

async fn decide(
    view: &View,
    asker: IpAddr,
    headers: &HeaderMap,
    messages: &mut Messages,
    record: &mut Record,
) -> Result<RateLimitResponse, Status> {
    check_asker(view, asker)?;
    let call: RateLimitRequest = messages.only().await?;
    claims::check(&call)?;
    let (rulebook, limits) = (&view.rulebook, view.rulebook.limits());
    let (head, address) = (Head::blank(asker, headers), client_address(&call));
    let descriptor = |at: usize| {
        let mut attributes = rulebook.attributes(&head, None);
        attributes.entries = &call.descriptors[at].entries;
        attributes
    };
    record.asked(address.unwrap_or(asker), &call.domain);
    let descriptors = (0..call.descriptors.len()).map(descriptor);
    let mut matches = rulebook.domains.matches(limits, &call.domain, descriptors);
    assign_plans(&view.limiter, limits, matches.iter_mut().flat_map(|found| &mut found.claim));
    let claims = Claims::of(&call, limits, &matches)?;

    let caller = Caller { address, arrived: record.arrived.into() };
    let mut verdict = verdict::ask(&view.limiter, &claims.all, caller, headers).await;
    let answer = answer(view, call.descriptors.len(), &claims, &verdict);

    let configured: crate::admission::Claims =
        claims.all.iter().map_while(|claim| claim.configured).collect();
    verdict.readings.truncate(configured.len());
    let status = match verdict.outcome {
        Outcome::Admitted => StatusCode::OK,
        Outcome::Refused => StatusCode::TOO_MANY_REQUESTS,
        Outcome::Unavailable | Outcome::Busy => StatusCode::SERVICE_UNAVAILABLE,
    };
    record.decided_with(&Decision::new(limits, configured, verdict), &|limit, claim| {
        let (maker, _) = claims.made_by.iter().find(|(_, at)| claims.all[*at].configured == Some(*claim))?;
        limit.visible_key(&descriptor(*maker), claim.client)
    });
    record.answered(status);
    Ok(answer)
}

/// The client, if Envoy names it. When checks must wait, they are shared out by address.
fn client_address(call: &RateLimitRequest) -> Option<IpAddr> {
    let mut entries = call.descriptors.iter().flat_map(|descriptor| &descriptor.entries);
    let value = &entries.find(|entry| entry.name == "remote_address")?.value;
    str::from_utf8(value).ok()?.parse().ok()
}

fn check_asker(view: &View, asker: IpAddr) -> Result<(), Status> {
    if view.may_ask(asker) { Ok(()) } else { Err(Status::new(Code::PermissionDenied, UNTRUSTED)) }
}

async fn other_call(
    view: Rc<View>,
    ready: Arc<AtomicBool>,
    asker: IpAddr,
    request: Request<Incoming>,
) -> Response<Body> {
    // A gRPC error has the status 200, which a proxy that speaks another dialect would take for an allow.
    if !request.headers().get(CONTENT_TYPE).is_some_and(is_grpc) {
        let why = "this listener decides for Envoy, and takes only gRPC";
        let reply = Reply::default().problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, why);
        return ReplyFormat::of(&request, false, &[]).render(reply).map(Body::from);
    }
    let (head, body) = request.into_parts();
    let messages = Messages::new(body);
    let response = match head.uri.path() {
        _ if let Err(status) = check_asker(&view, asker) => Err(status),
        "/grpc.health.v1.Health/Check" => health::check(messages, &ready).await,
        "/grpc.health.v1.Health/Watch" => health::watch(messages, ready).await,
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => Ok(reflection::serve(messages)),
        _ => Err(Status::new(Code::Unimplemented, format!("no such method; call {SHOULD_RATE_LIMIT}"))),
    };
    response.unwrap_or_else(|status| status.response())
}
