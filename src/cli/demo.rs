//! `tidegate demo`: the shipped `proxy.yaml`, a service behind it and clients in front of it.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep};

use super::client::exchange;
use super::demo_tokens::{ACCOUNT_PATH, SampleIssuer};
use crate::config::{self, Config, Server};
use crate::server;

/// The sample service answers this path with a 429 of its own.
const BUSY_PATH: &str = "/reports";
const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);

/// A made-up client. It has its own address and keys, so it spends nothing of the reader's.
struct Visitor {
    name: &'static str,
    keys: u32,
    path: &'static str,
    /// Requests a second at the ebb and at the flood of its tide.
    rate: (f64, f64),
    tide_seconds: f64,
}

#[rustfmt::skip]
const VISITORS: [Visitor; 5] = [
    Visitor { name: "shop",      keys: 40,  path: "/items",  rate: (12.0, 30.0), tide_seconds: 47.0 },
    Visitor { name: "scraper",   keys: 1,   path: "/items",  rate: (2.0, 25.0),  tide_seconds: 31.0 },
    Visitor { name: "poller",    keys: 2,   path: "/status", rate: (4.0, 7.0),   tide_seconds: 19.0 },
    Visitor { name: "key-mill",  keys: 999, path: "/login",  rate: (1.0, 110.0), tide_seconds: 83.0 },
    Visitor { name: "reporting", keys: 3,   path: BUSY_PATH, rate: (0.5, 3.0),   tide_seconds: 29.0 },
];

pub fn run() -> anyhow::Result<()> {
    let samples = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let service = samples.block_on(tokio::net::TcpListener::bind(ANY_PORT));
    let service = service.context("cannot start the sample service")?;
    let issuer = SampleIssuer::new();
    let config = config_for(service.local_addr()?, &issuer)?;
    let visitors = samples.handle().clone();
    std::thread::spawn(move || samples.block_on(serve_samples(service)));

    server::run(config, None, |bound| {
        let (Some(&proxy), Some(admin)) = (bound.listen.first(), bound.admin) else {
            return;
        };
        for (visitor, host) in VISITORS.iter().zip(1..) {
            visitors.spawn(visitor.visit(proxy, Ipv4Addr::new(203, 0, 113, host)));
        }
        let (free, pro) = (issuer.token("ann", "free"), issuer.token("bob", "pro"));
        // Serving goes on even if nobody reads this.
        let _ = super::print(format_args!(
            "Tidegate is limiting a sample service to 100 requests a minute for each API key.\n\n\
             Earn a 429:\n  \
             curl -s -o /dev/null -w '%{{http_code}} ' -H 'x-api-key: me' 'http://{proxy}/?[1-105]'\n\n\
             See a token's `plan` claim choose the budget, 3 a minute on free and 6 on pro:\n  \
             curl -s -o /dev/null -w '%{{http_code}} ' --oauth2-bearer {free} 'http://{proxy}{ACCOUNT_PATH}?[1-8]'\n  \
             curl -s -o /dev/null -w '%{{http_code}} ' --oauth2-bearer {pro} 'http://{proxy}{ACCOUNT_PATH}?[1-8]'\n\n\
             Watch it among the sample traffic:\n  \
             http://{admin}/\n\n\
             Ctrl-C stops it.\n"
        ));
    })
}

fn config_for(service: SocketAddr, issuer: &SampleIssuer) -> anyhow::Result<Config> {
    let mut config = Config::parse(&issuer.added_to(config::SHIPPED), Path::new("proxy.yaml"))?.config;
    config.redis = None;
    // Visitors give their made-up addresses as a load balancer would.
    config.clients.trusted_proxies = vec![service.ip().into()];
    for upstream in &mut config.upstreams {
        let host = service.ip().to_string();
        upstream.servers = vec![Server { host, port: service.port(), ..Server::default() }];
    }
    let listeners = config.listen.iter_mut().map(|listener| &mut listener.address);
    for address in listeners.chain(config.admin.as_mut().map(|admin| &mut admin.address)) {
        if TcpListener::bind(*address).is_err() {
            super::diagnose(format_args!("{address} is taken, so a free port stands in."));
            address.set_port(0);
        }
    }
    Ok(config)
}

async fn serve_samples(listener: tokio::net::TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        let service = service_fn(|request| async move { Ok::<_, Infallible>(answer(&request)) });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

fn answer(request: &Request<Incoming>) -> Response<Full<Bytes>> {
    let path = request.uri().path();
    let body = serde_json::json!({"service": "sample", "path": path});
    let mut response = Response::new(format!("{body}\n").into());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if path == BUSY_PATH {
        headers.insert(RETRY_AFTER, 30.into());
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    }
    response
}

impl Visitor {
    async fn visit(&self, proxy: SocketAddr, address: Ipv4Addr) -> anyhow::Result<()> {
        let started = Instant::now();
        loop {
            let key = format!("{}-{}", self.name, fastrand::u32(..self.keys));
            let request = Request::get(self.path)
                .header("x-api-key", key)
                .header("x-forwarded-for", address.to_string())
                .body(Full::default())?;
            exchange(&proxy.to_string(), request).await?;

            let phase = started.elapsed().as_secs_f64() / self.tide_seconds;
            let height = (phase * std::f64::consts::PI).cos().powi(2);
            let (ebb, flood) = self.rate;
            sleep(Duration::from_secs_f64(1.0 / (ebb + (flood - ebb) * height))).await;
        }
    }
}
