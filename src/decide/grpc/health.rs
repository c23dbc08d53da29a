//! `grpc.health.v1.Health`, which says what `/readyz` says.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{HeaderMap, Response};

use super::schema::SERVICES;
use super::wire::{self, Code, Messages, Status};
use crate::decide::body::Body;

const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;
const SERVICE_UNKNOWN: i32 = 3;
const WATCH_POLL: Duration = Duration::from_millis(100);

#[derive(prost::Message)]
struct HealthCheckRequest {
    #[prost(string, tag = 1)]
    service: String,
}

#[derive(prost::Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = 1)]
    status: i32,
}

async fn status(mut messages: Messages, ready: &AtomicBool) -> Result<i32, Status> {
    let HealthCheckRequest { service } = messages.only().await?;
    // Probes that were set up for envoyproxy/ratelimit ask for it by its name.
    if !["", "ratelimit"].iter().chain(&SERVICES).any(|known| *known == service) {
        return Ok(SERVICE_UNKNOWN);
    }
    Ok(if ready.load(Relaxed) { SERVING } else { NOT_SERVING })
}

pub async fn check(messages: Messages, ready: &AtomicBool) -> Result<Response<Body>, Status> {
    match status(messages, ready).await? {
        SERVICE_UNKNOWN => Err(Status::new(Code::NotFound, "no service has this name")),
        status => Ok(wire::unary(HeaderMap::new(), &HealthCheckResponse { status })),
    }
}

/// The stream ends once shutdown begins, so that it does not hold up the drain.
pub async fn watch(messages: Messages, ready: Arc<AtomicBool>) -> Result<Response<Body>, Status> {
    let first = status(messages, &ready).await?;
    let change = stream::once(async move {
        while ready.load(Relaxed) {
            tokio::time::sleep(WATCH_POLL).await;
        }
        stream::iter((first == SERVING).then_some(NOT_SERVING))
    });
    let statuses = stream::iter([first]).chain(change.flatten());
    Ok(wire::streaming(statuses.map(|status| Ok(HealthCheckResponse { status }))))
}
