//! From a logged request to the budgets that it draws on, as far as the log can tell.

use std::net::IpAddr;

use foldhash::HashMap;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::fields::Headers;
use super::line::{Request, Rest};
use crate::admission::{Attributes, Claim, Claims, Head, Rejection, Rulebook, Treatment, client_address};
use crate::clock::Micros;
use crate::config::{Attribute, Budget, HostPattern, Limit, Measure, RouteLimit};

pub struct Event {
    pub time: Micros,
    pub address: IpAddr,
    pub status: u16,
    pub route: usize,
    pub claims: Claims,
    /// By limit, for those with a `measure`.
    pub used: Vec<(usize, u64)>,
    /// By limit, for those with `reveal_keys`.
    pub revealed: Vec<(usize, String)>,
}

impl Event {
    /// What the request came to under `claim`.
    pub fn amount(&self, claim: &Claim) -> u64 {
        self.used.iter().find(|(limit, _)| *limit == claim.limit).map_or(claim.cost, |(_, amount)| *amount)
    }
}

pub struct Interpreter<'a> {
    rulebook: &'a Rulebook,
    default_host: &'a str,
    headers: HeaderMap,
    /// Whether anything in the configuration depends on a header.
    pub reads_headers: bool,
    routes_by_host: bool,
    routes_by_name: HashMap<&'a str, usize>,
    /// For each limit, the names of those with the same key, whose logged fingerprints it can use.
    same_key: Vec<Vec<&'a str>>,
    /// For each limit, the requests on its routes that the log says too little about.
    pub not_evaluated: Vec<u64>,
    /// Requests that no route takes, or that are turned away before any limit.
    pub rejected: u64,
    /// Requests with no host, where routes depend on it.
    pub without_host: u64,
    /// Requests whose route, `deny` or `allow` rests on something that the log lacks.
    pub undecided: u64,
}

impl<'a> Interpreter<'a> {
    pub fn new(rulebook: &'a Rulebook, default_host: &'a str) -> Self {
        let config = rulebook.config();
        let mut parts = config.attributes.iter();
        Self {
            rulebook,
            default_host,
            headers: HeaderMap::new(),
            reads_headers: !config.clients.trusted_proxies.is_empty() || parts.any(may_be_in_headers),
            routes_by_host: config.routes.iter().any(|route| route.host != HostPattern::Any),
            routes_by_name: config.routes.iter().map(|route| route.name.as_str()).zip(0..).collect(),
            same_key: config.limits.iter().map(|limit| same_key(limit, &config.limits)).collect(),
            not_evaluated: vec![0; config.limits.len()],
            rejected: 0,
            without_host: 0,
            undecided: 0,
        }
    }

    /// `None` when the request draws on no budget.
    pub fn event(&mut self, request: &Request<'_>) -> Option<Event> {
        let (rulebook, config) = (self.rulebook, self.rulebook.config());
        let mut address = request.address.to_canonical();
        let logged_headers = match &request.rest {
            Rest::Headers(logged) => Some(logged),
            Rest::Fingerprints(_) => None,
        };
        self.headers.clear();
        if let Some(logged) = logged_headers.filter(|_| self.reads_headers) {
            self.read_headers(logged);
            address = client_address(&config.clients, address, &self.headers);
        }
        let (path, query) = match request.target.split_once('?') {
            Some((path, query)) => (path, Some(query)),
            None => (&*request.target, None),
        };
        let hosts = [&*request.host, self.default_host];
        let host =
            hosts.into_iter().find(|host| !host.is_empty() && !host.starts_with(':')).unwrap_or_default();
        let listener = hosts.into_iter().find_map(|host| {
            let port = host.rsplit_once(':')?.1.parse::<u16>().ok()?;
            config.listen.iter().find(|listener| listener.address.port() == port)
        });
        self.without_host += u64::from(self.routes_by_host && host.is_empty());
        let head = Head {
            address,
            method: &request.method,
            host,
            path,
            query,
            headers: &self.headers,
            tls: false,
            port: listener.map_or(0, |listener| listener.address.port()),
        };
        let tells_of = |name: &str| logged_headers.is_some_and(|logged| logged.tell_of(name));
        let is_logged = |part: &Attribute| match part {
            Attribute::Ip | Attribute::Subnet | Attribute::Method | Attribute::Route | Attribute::Global => {
                true
            }
            Attribute::Path | Attribute::DecodedPath | Attribute::Segment(_) => request.masked_on.is_none(),
            Attribute::Host => !host.is_empty(),
            Attribute::Query(_) | Attribute::QueryString | Attribute::Target => logged_headers.is_some(),
            Attribute::Header(name) => tells_of(name.as_str()) || tells_of(&name.as_str().replace('_', "-")),
            Attribute::Bearer | Attribute::BasicUser => tells_of("authorization"),
            Attribute::Cookie(_) => tells_of("cookie"),
            Attribute::Claim(_) | Attribute::Body(_) => false,
            Attribute::Port => listener.is_some(),
            Attribute::Scheme | Attribute::Entry(_) | Attribute::Entries => false,
        };
        let is_unlogged = |part: &Attribute| !is_logged(part);
        let logged_route =
            request.masked_on.as_deref().and_then(|name| self.routes_by_name.get(name).copied());
        let mut attributes = rulebook.attributes(&head, logged_route);
        attributes.is_unlogged = Some(&is_unlogged);
        let (route, is_sure) = admit(rulebook, &mut attributes, logged_route);
        self.undecided += u64::from(!is_sure);
        let Some(route) = route else {
            self.rejected += 1;
            return None;
        };

        let mut event = Event {
            time: request.time,
            address,
            status: request.status,
            route,
            claims: Claims::new(),
            used: Vec::new(),
            revealed: Vec::new(),
        };
        for &charge in &config.routes[route].limits {
            let (limit, compiled) = (&config.limits[charge.limit], &rulebook.limits()[charge.limit]);
            let used = (!limit.measure.is_requests()).then(|| request.used.under(limit));
            event.used.extend(used.flatten().map(|amount| (charge.limit, amount)));
            // The body that the reservation was made from is not logged.
            let charge = match (&limit.measure, used) {
                (Measure::LlmTokens { .. }, Some(Some(cost))) => RouteLimit { cost, ..charge },
                _ => charge,
            };
            let treatment = if attributes.passes(&limit.guard) == Ok(false) {
                continue;
            } else if matches!(limit.budget, Budget::Concurrency(_)) || used == Some(None) {
                None
            } else if limit.key.iter().all(is_logged) {
                let treatment = compiled.treat(&attributes, charge.cost);
                if let (true, Treatment::Counted(claims)) = (limit.reveal_keys, &treatment)
                    && let Some(key) = compiled.visible_key(&attributes, claims[0].client)
                {
                    event.revealed.push((charge.limit, key));
                }
                Some(treatment)
            } else {
                self.by_fingerprint(request, &attributes, charge)
            };
            match treatment {
                Some(Treatment::Counted(claims)) => event.claims.extend(claims),
                Some(Treatment::Exempt | Treatment::Inapplicable | Treatment::Skipped) => {}
                Some(Treatment::Rejected(Rejection::Unread(_))) | None => {
                    self.not_evaluated[charge.limit] += 1
                }
                Some(Treatment::Rejected(_)) => {
                    self.rejected += 1;
                    return None;
                }
            }
        }
        (!event.claims.is_empty()).then_some(event)
    }

    fn read_headers(&mut self, headers: &Headers<'_>) {
        for (name, value) in headers.logged.iter().filter(|(_, value)| !value.is_empty()) {
            if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), HeaderValue::from_bytes(value)) {
                // A map holds some thousands, which is more than any server takes.
                self.headers.try_append(name, value).ok();
            }
        }
    }

    fn by_fingerprint(
        &self,
        request: &Request<'_>,
        attributes: &Attributes,
        charge: RouteLimit,
    ) -> Option<Treatment> {
        let Rest::Fingerprints(clients) = &request.rest else { return None };
        let logged = self.same_key[charge.limit].iter().find_map(|name| clients.get(*name))?.parse().ok()?;
        let limit = &self.rulebook.limits()[charge.limit];
        Some(limit.treat_fingerprint(attributes, logged, charge.cost))
    }
}

/// The route of a request that is not turned away, and whether the log says enough to be sure.
/// If not, a route whose conditions have no answer is passed over, and the request is not denied.
fn admit<'a>(
    rulebook: &'a Rulebook,
    request: &mut Attributes<'a>,
    logged: Option<usize>,
) -> (Option<usize>, bool) {
    let mut is_sure = true;
    let route = logged.map_or_else(|| rulebook.route(request).map(|routed| routed.route), Ok);
    let route = match route {
        Err(Rejection::Unread(_)) => {
            is_sure = false;
            rulebook.surest_route(request)
        }
        route => route.ok(),
    };
    match rulebook.permit(request) {
        Ok(()) => (route, is_sure),
        Err(Rejection::Unread(_)) => (route, false),
        Err(_) => (None, is_sure),
    }
}

fn may_be_in_headers(part: &Attribute) -> bool {
    matches!(part, Attribute::Header(_) | Attribute::Bearer | Attribute::BasicUser | Attribute::Cookie(_))
}

/// Its own name first. A few others are enough, and keep a file of many limits from going quadratic.
fn same_key<'a>(limit: &'a Limit, all: &'a [Limit]) -> Vec<&'a str> {
    const OTHERS: usize = 32;
    let others = all.iter().filter(|other| other.key == limit.key).take(OTHERS);
    std::iter::once(limit).chain(others).map(|limit| limit.name.as_str()).collect()
}
