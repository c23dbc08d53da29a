//! The configuration compiled for one question: which route does this request take, and whose
//! budgets does it draw on?
//!
//! It touches no socket and charges nothing, so `explain`, `replay` and the admin API get the very
//! answers that live traffic does.

mod limit;
mod secrets;
mod typed;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use http::header::HOST;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use smallvec::SmallVec;

use self::secrets::Secrets;
use super::screen::Screen;
use crate::config::{Config, KeyPart, RouteLimit};
use crate::fingerprint::Fingerprint;
use crate::identity::Facts;
use crate::limit::Claim;
use crate::normal::{host, path};
use crate::route::Router;

pub use limit::{CompiledLimit, Plan, Standing};
pub use typed::{TypedClient, TypedKeyError};

/// The parts of a request that decide its route and its client.
pub struct Head<'a> {
    pub method: &'a Method,
    /// As sent, with any port.
    pub host: &'a str,
    /// As sent.
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub headers: &'a HeaderMap,
}

impl<'a> Head<'a> {
    pub fn of<B>(request: &'a Request<B>) -> Self {
        Self::with_host(request, request.headers().get(HOST))
    }

    /// For a caller that has found the `Host` field already.
    pub(crate) fn with_host<B>(request: &'a Request<B>, host: Option<&'a HeaderValue>) -> Self {
        let (uri, headers) = (request.uri(), request.headers());
        let authority = uri.authority().map(|authority| authority.as_str());
        let host = authority.or_else(|| host?.to_str().ok());
        Self {
            method: request.method(),
            host: host.unwrap_or_default(),
            path: uri.path(),
            query: uri.query(),
            headers,
        }
    }
}

pub struct Routed<'a> {
    /// An index into [`Config::routes`].
    pub route: usize,
    /// Owned if dot segments were resolved.
    pub path: Cow<'a, str>,
}

/// Why a request is turned away before any budget is asked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("no route matches this request")]
    NoRoute,
    #[error("the path has a dot segment behind an encoded slash, a backslash or a parameter")]
    HiddenDotSegment,
    #[error("the request has two different values for {0}")]
    AmbiguousKey(KeyPart),
    #[error("the request has no {0}")]
    MissingKey(KeyPart),
    #[error("the request body is larger than {0} bytes")]
    BodyTooLarge(u64),
}

impl Rejection {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoRoute => StatusCode::NOT_FOUND,
            Self::HiddenDotSegment | Self::AmbiguousKey(_) => StatusCode::BAD_REQUEST,
            Self::MissingKey(_) => StatusCode::UNAUTHORIZED,
            Self::BodyTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        }
    }
}

/// One client's budget under one limit, and what a request costs it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Account {
    /// An index into [`Config::limits`].
    pub limit: usize,
    /// An index into [`CompiledLimit::plans`].
    pub plan: usize,
    pub client: Fingerprint,
    pub cost: u64,
}

pub type Accounts = SmallVec<[Account; 2]>;

pub struct Rulebook {
    config: Config,
    router: Router,
    limits: Vec<CompiledLimit>,
    pub(crate) screen: Screen,
    secrets: Secrets,
    /// Some key holds the host or the path. Otherwise their matched forms are not worked out.
    keys_on_location: bool,
}

impl Rulebook {
    pub fn new(config: Config) -> Result<Self, regex::Error> {
        let mut parts = config.limits.iter().flat_map(|limit| &limit.key);
        let limits = Vec::from_iter(config.limits.iter().enumerate().map(CompiledLimit::new));
        Ok(Self {
            router: Router::new(&config.routes)?,
            secrets: Secrets::new(&limits, &config.routes)?,
            limits,
            screen: Screen::new(&config),
            keys_on_location: parts.any(|part| matches!(part, KeyPart::Host | KeyPart::Path)),
            config,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// In the order of [`Config::limits`].
    pub fn limits(&self) -> &[CompiledLimit] {
        &self.limits
    }

    pub fn limit(&self, name: &str) -> Option<&CompiledLimit> {
        self.limits.iter().find(|limit| limit.config.name == name)
    }

    pub fn route<'a>(&self, head: &Head<'a>) -> Result<Routed<'a>, Rejection> {
        let path = path::resolved(head.path).map_err(|_| Rejection::HiddenDotSegment)?;
        let route = self.router.find(head.method, head.host, &path::matched(&path));
        let route = route.ok_or(Rejection::NoRoute)?;
        Ok(Routed { route, path })
    }

    /// The budgets that a request from `address` draws on, in the order of its route's limits.
    pub fn identify(&self, route: usize, head: &Head, address: IpAddr) -> Result<Accounts, Rejection> {
        let facts = self.facts(route, head, address);
        let mut accounts = Accounts::new();
        for charge in &self.config.routes[route].limits {
            match self.limits[charge.limit].standing(&facts, charge.cost) {
                Standing::Counted(account) => accounts.push(account),
                Standing::Rejected(why) => return Err(why),
                Standing::Exempt | Standing::Skipped => {}
            }
        }
        Ok(accounts)
    }

    /// How one of its route's limits treats a request.
    pub fn standing(&self, route: usize, charge: RouteLimit, head: &Head, address: IpAddr) -> Standing {
        self.limits[charge.limit].standing(&self.facts(route, head, address), charge.cost)
    }

    /// A request's key under a limit, if it may be shown.
    pub fn clear_key(&self, route: usize, limit: usize, head: &Head, address: IpAddr) -> Option<String> {
        self.limits[limit].clear_key(&self.facts(route, head, address))
    }

    pub fn plan(&self, account: &Account) -> &Plan {
        &self.limits[account.limit].plans[account.plan]
    }

    pub fn claim(&self, account: &Account) -> Claim<'_> {
        Claim { rule: &self.plan(account).rule, client: account.client, cost: account.cost }
    }

    pub(crate) fn facts<'a>(&'a self, route: usize, head: &Head<'a>, address: IpAddr) -> Facts<'a> {
        self.facts_on(&self.config.routes[route].name, head, address)
    }

    fn facts_on<'a>(&'a self, route: &'a str, head: &Head<'a>, address: IpAddr) -> Facts<'a> {
        let (host, path) = match self.keys_on_location {
            true => (host::matched(head.host), path::of_request(head.path)),
            false => Default::default(),
        };
        Facts {
            address: address.to_canonical(),
            clients: &self.config.clients,
            address_text: OnceCell::new(),
            method: head.method,
            route,
            host,
            path,
            query: head.query.unwrap_or_default(),
            headers: head.headers,
        }
    }
}
