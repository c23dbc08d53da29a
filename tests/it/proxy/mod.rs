//! A request's way through a running proxy: routes, identity, limits, replies and the access log.

mod access_log;
mod endings;
mod explain;
mod forwarding;
mod identity;
mod library;
mod log_fields;
mod measures;
mod overload;
mod policies;
mod properties;
pub mod recipes;
mod replies;
mod rewriting;
mod routes;
mod templates;

use std::cell::Cell;
use std::ops::Deref;
use std::path::Path;

use tidegate::admission::{Claims, Head, Rejection, Rulebook};
use tidegate::config::Config;

use crate::support::redis::Redis;
use crate::support::{Call, Echo, Proxy, eventually};

/// Where a test's configuration sends requests. A [`Site`] puts its echo upstream there.
const UPSTREAM: &str = "http://127.0.0.1:3000";

/// A configuration with one route, under one limit named `l`.
pub fn one_limit(options: &str) -> String {
    format!("limits: {{l: {{{options}}}}}\nroutes: [{{name: all, upstream: {UPSTREAM}, limits: l}}]\n")
}

/// A configuration from its `limits` and `routes`, in which `app` names the upstream.
pub fn config(limits: &str, routes: &str) -> String {
    format!("upstreams: {{app: {UPSTREAM}}}\nlimits: {{{limits}}}\nroutes: [{routes}]\n")
}

pub fn rulebook(yaml: &str) -> Rulebook {
    Rulebook::new(Config::parse(yaml, Path::new("proxy.yaml")).unwrap().config).unwrap()
}

/// What a request claims on `route`.
fn claims(rulebook: &Rulebook, route: usize, head: &Head) -> Result<Claims, Rejection> {
    rulebook.claims(&rulebook.attributes(head, Some(route)))
}

/// An echo upstream behind one or more replicas. Each use as a [`Proxy`] is of the next replica.
pub struct Site {
    pub echo: Echo,
    replicas: Vec<Proxy>,
    turn: Cell<usize>,
}

impl Site {
    pub async fn start(yaml: &str) -> Self {
        Self::with_replicas(1, yaml).await
    }

    async fn with_replicas(count: usize, yaml: &str) -> Self {
        let echo = Echo::start().await;
        let mut replicas = Vec::new();
        for _ in 0..count {
            replicas.push(Proxy::start(&yaml.replace(UPSTREAM, &echo.url)).await);
        }
        Self { echo, replicas, turn: Cell::new(0) }
    }

    pub fn keyed(&self, key: &str) -> Call {
        self.get("/").header("x-api-key", key)
    }

    /// How many of `count` requests, one after another, are not refused.
    pub async fn admits(&self, count: usize, call: impl Fn() -> Call) -> usize {
        let mut admitted = 0;
        for _ in 0..count {
            admitted += usize::from(call().await.status != 429);
        }
        admitted
    }

    pub async fn decisions(&self, decision: &str) -> f64 {
        let mut total = 0.0;
        for replica in &self.replicas {
            total += replica.metric("tidegate_limit_decisions_total", &[("decision", decision)]).await;
        }
        total
    }
}

impl Deref for Site {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        let turn = self.turn.replace(self.turn.get() + 1);
        &self.replicas[turn % self.replicas.len()]
    }
}

/// Runs `test` on one replica that counts in memory, then on two that share a Redis.
pub async fn on_both_stores(yaml: &str, test: impl AsyncFn(&Site)) {
    eprintln!("in memory");
    test(&Site::start(yaml).await).await;

    eprintln!("through Redis");
    let redis = Redis::start();
    // A long timeout, so that a loaded machine does not make a replica count alone.
    let site =
        Site::with_replicas(2, &format!("{yaml}\nredis: {{url: '{}', timeout: 10s}}", redis.url())).await;
    for replica in &site.replicas {
        eventually("Redis is up", async || replica.metric("tidegate_store_up", &[]).await == 1.0).await;
    }
    test(&site).await;
}
