//! `tidegate explain`: what would happen to one request, and why.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::net::IpAddr;

use anyhow::Context;
use http::header::HOST;
use http::{HeaderName, HeaderValue, Method, Request, Uri};

use crate::admission::{Attributes, Head, Rejection, Rulebook, Treatment, address_header};
use crate::canonical::path;
use crate::config::{Attribute, Config, HostPattern, PathPattern, Route, RouteLimit, Target};
use crate::route::forwarded_target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: super::ConfigFile,
    /// The request's method
    #[arg(short = 'X', long = "request", default_value = "GET", value_parser = method)]
    method: Method,
    /// A request header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The address that the connection comes from
    #[arg(long, default_value = "203.0.113.1")]
    ip: IpAddr,
    /// Explain one of Envoy's descriptors in this domain
    #[arg(long, conflicts_with_all = ["method", "headers", "ip"])]
    domain: Option<String>,
    /// A URL, or a path alone; with --domain, a descriptor such as user=ann,path=/cart
    url: String,
}

fn method(text: &str) -> Result<Method, http::method::InvalidMethod> {
    text.to_ascii_uppercase().parse()
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let rulebook = Rulebook::new(args.file.load()?)?;
    if let Some(domain) = &args.domain {
        return super::print(super::explain_descriptor::explain(&rulebook, domain, &args.url)?);
    }
    let (mut request, peer) = (request(&args)?, args.ip.to_canonical());
    let sent: Vec<_> = request.headers().keys().cloned().collect();
    let arrival = rulebook.header_filter.apply(request.headers_mut(), peer);
    let dropped = sent.into_iter().filter(|name| !request.headers().contains_key(name)).collect();
    super::print(Explanation {
        rulebook: &rulebook,
        head: Head::of(&request, arrival.address),
        peer,
        address_unreadable: arrival.address_unreadable,
        dropped,
    })
}

/// The request that `curl` would send. Errors do not repeat the input, which may hold a key.
fn request(args: &Args) -> anyhow::Result<Request<()>> {
    let has_scheme = args.url.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/'));
    let url = match has_scheme || args.url.starts_with('/') {
        true => args.url.clone(),
        false => format!("http://{}", args.url),
    };
    let url: Uri = url.parse().context("the URL is not valid")?;
    let mut request = Request::new(());
    *request.method_mut() = args.method.clone();
    *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    for (position, line) in args.headers.iter().enumerate() {
        let parsed = line.split_once(':').and_then(|(name, value)| {
            let name = HeaderName::try_from(name.trim()).ok()?;
            Some((name, HeaderValue::try_from(value.trim()).ok()?))
        });
        let problem = || format!("-H number {} is not of the form 'Name: value'", position + 1);
        let (name, value) = parsed.with_context(problem)?;
        request.headers_mut().append(name, value);
    }
    if let Some(authority) = url.authority() {
        let host = authority.as_str().try_into()?;
        request.headers_mut().entry(HOST).or_insert(host);
    }
    Ok(request)
}

struct Explanation<'a> {
    rulebook: &'a Rulebook,
    head: Head<'a>,
    peer: IpAddr,
    address_unreadable: bool,
    dropped: Vec<HeaderName>,
}

fn row(f: &mut fmt::Formatter, label: &str, text: impl Display) -> fmt::Result {
    writeln!(f, "{label:<9}{text}")
}

impl Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.client(f)?;
        let mut request = self.rulebook.attributes(&self.head, None);
        let routed = match self.rulebook.route(&mut request) {
            Ok(routed) => routed,
            Err(Rejection::NoRoute) if self.rulebook.config().listen.iter().all(|it| it.decide.is_some()) => {
                return row(f, "Result", "allowed, as no route matches and every listener decides");
            }
            Err(why) => return rejected(f, &why),
        };
        let config = self.rulebook.config();
        let route = &config.routes[routed.route];
        row(f, "Route", format_args!("{} ({})", route.name, route.pattern()))?;
        row(f, "", why_route(route, &routed.path))?;

        let path = forwarded_target(route, &routed.path, None).ok().flatten().map_or(routed.path, Cow::Owned);
        let charges = [&route.limits[..], &self.rulebook.respelled_charges(&request)].concat();
        if charges.is_empty() {
            row(f, "Limits", "none")?;
        }
        for charge in &charges {
            self.limit(f, &request, *charge, &path)?;
        }
        if let Err(why) = self.rulebook.claims(&request) {
            return rejected(f, &why);
        }
        row(f, "Result", format_args!("if admitted, {}", destination(config, &route.target, &path)))
    }
}

impl Explanation<'_> {
    fn client(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (clients, peer) = (&self.rulebook.config().clients, self.peer);
        let header = address_header(clients);
        let why = match (clients.trusts(peer), self.head.address == peer) {
            (false, _) => "the peer, which is not in trusted_proxies".into(),
            _ if self.address_unreadable => format!("a trusted proxy, as no client can be read in {header}"),
            (true, true) => format!("the peer: it is trusted, but names nobody in {header}"),
            (true, false) => format!("from {header}, because the peer {peer} is trusted"),
        };
        row(f, "Client", format_args!("{}, {why}", self.head.address))?;
        for name in &self.dropped {
            row(f, "", format_args!("{name} is dropped before any key is read"))?;
        }
        Ok(())
    }

    fn limit(
        &self,
        f: &mut fmt::Formatter,
        request: &Attributes,
        charge: RouteLimit,
        forwarded_path: &str,
    ) -> fmt::Result {
        let compiled = &self.rulebook.limits()[charge.limit];
        let (limit, name) = (&compiled.config, &compiled.config.name);
        let claims = match compiled.treat(request, charge.cost) {
            Treatment::Counted(claims) => claims,
            Treatment::Exempt => return row(f, "Limit", format_args!("{name}: the client is exempt")),
            Treatment::Inapplicable => return row(f, "Limit", format_args!("{name}: does not apply")),
            Treatment::Skipped => {
                return row(f, "Limit", format_args!("{name}: skipped, as it finds no key"));
            }
            Treatment::Rejected(why) => return row(f, "Limit", format_args!("{name}: {why}")),
        };
        let source = |part: &Attribute| match request.read(part) {
            Ok(values) if values.is_empty() => format!("{part} (missing, so the address stands in)"),
            _ => part.to_string(),
        };
        let sources = Vec::from_iter(limit.key.iter().map(source)).join(" + ");
        for claim in claims {
            let plan = &compiled.plans[claim.plan];
            row(f, "Limit", format_args!("{name}: {}, cost {}", plan.rule.budget(), claim.cost))?;
            match &plan.name {
                Some(plan) => row(f, "", format_args!("override {plan}, the first to list this client"))?,
                None if limit.overrides.is_empty() => {}
                None => row(f, "", "no override lists this client")?,
            }
            let visible = compiled.visible_key(request, claim.client);
            let visible = visible.map(|key| format!(" = {}", key.escape_debug()));
            row(f, "", format_args!("key {sources}{}", visible.unwrap_or_default()))?;
            row(f, "", format_args!("fingerprint {}", claim.client))?;
        }
        match &limit.on_limit {
            _ if limit.policy.shadow => row(f, "", "in shadow: it counts, and never refuses"),
            Some(target) => {
                let destination = destination(self.rulebook.config(), target, forwarded_path);
                row(f, "", format_args!("past the limit, {destination}"))
            }
            None => Ok(()),
        }
    }
}

fn why_route(route: &Route, resolved: &str) -> String {
    let matched = match (route.case_sensitive, &route.path) {
        (false, _) => path::matched(resolved),
        (true, PathPattern::Regex(_)) => path::literal(resolved),
        (true, _) => path::with_case(resolved).into(),
    };
    let kind = match route.path {
        PathPattern::Exact(_) => "an exact match for",
        PathPattern::Regex(_) => "the first path_regex to match",
        PathPattern::Prefix(_) => "the longest prefix of",
    };
    let host = match &route.host {
        HostPattern::Any => String::new(),
        HostPattern::Exact(host) => format!(" among the routes for {host}"),
        HostPattern::SubdomainsOf(host) => format!(" among the routes for *.{host}"),
    };
    format!("it is {kind} {}{host}", matched.escape_ascii())
}

fn destination(config: &Config, target: &Target, path: &str) -> String {
    match target {
        Target::Upstream(at) => format!("sent to {} as {path}", config.upstreams[*at].name),
        Target::Asker => "left to the proxy that asks".into(),
        Target::Respond(respond) => format!("answered here with {}", respond.status),
    }
}

fn rejected(f: &mut fmt::Formatter, why: &Rejection) -> fmt::Result {
    row(f, "Result", format_args!("{}: {why}", why.status()))
}
