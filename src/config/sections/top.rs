//! The top level of the file.

use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;
use strum::{EnumIter, IntoStaticStr};

use super::condition::{AccessFields, describe_access};
use super::deciders;
use super::files::Files;
use super::jwt::{self, IssuerFields};
use super::limit::{self, LimitFields, Limits};
use super::logs::{self, AccessLogFields};
use super::mentions::Mentions;
use super::network::{self, AdminFields, ListenerFields, network, origin};
use super::nginx_variables;
use super::prose::{counted, joined};
use super::redis::{self, RedisFields};
use super::route::{self, RouteFields};
use super::upstream::{self, UpstreamFields, Upstreams};
use super::vocabulary::Vocabulary;
use crate::config::declare::*;
use crate::config::model::{
    Attribute, Clients, Config, DEFAULT_ADMIN, DEFAULT_LISTEN, DEFAULT_MAX_LOCAL_KEYS, LogFormat, MAX_COUNT,
    RateLimitHeaders, Shutdown, Span, parse_header_name,
};

section!(TopFields {
    ..access: AccessFields;
    routes: Vec<Node> = RouteFields::mapping().unread().one_or_more(), "Which requests go where, under which limits.";
    limits: Vec<LimitFields> = LimitFields::mapping().by_name(), "Budgets by name, one for each client key.";
    upstreams: Vec<UpstreamFields> = UpstreamFields::bare_or_mapping().by_name(), "Services by name.";
    listen: Vec<ListenerFields> = ListenerFields::bare_or_mapping().one_or_more().or(DEFAULT_LISTEN), "Where to serve.";
    admin: Option<AdminFields> = AdminFields::bare_or_mapping().or_off().or(DEFAULT_ADMIN),
        "Health, metrics, dashboard.";
    redis: RedisFields = RedisFields::bare_or_mapping().or("off"),
        "Where replicas share counts. With none, each counts in memory.";
    jwt: Vec<IssuerFields> = IssuerFields::mapping().one_or_more().or_value(Vec::new()),
        "The issuers whose tokens claim:NAME reads.";
    max_inspected_body: Option<u64> = route::inspected_size(), "The largest body that is read for a limit. Default 1MiB.";
    trusted_proxies: Vec<IpNet> = text().read_by(network).list(),
        "Addresses or networks whose forwarding headers are believed.";
    client_ip_header: Option<HeaderName> = parsed(parse_header_name).optional(),
        "Read in place of X-Forwarded-For. May be forwarded or cloudfront-viewer-address.";
    client_ip_skip: usize = number(0, 16).or(0), "Entries that a balancer adds after the client's address.";
    ipv6_prefix: u8 = number(1, 128).or(64), "The leading bits of an IPv6 address that make one client.";
    workers: Option<usize> = number(1, 1024).optional(), "Threads. Default: one for each usable CPU.";
    max_local_keys: usize = number(1, MAX_COUNT).or(DEFAULT_MAX_LOCAL_KEYS), "Client budgets kept in memory.";
    rate_limit_headers: Option<Vec<Style>> = choice(Style::XRatelimit).list().or_off().or(Style::XRatelimit),
        "Which quota headers responses carry.";
    cors_origins: Vec<String> = parsed(origin).list(), "Browser origins that may read a refusal, or *.";
    max_connections: Option<usize> = number(1, MAX_COUNT).or_off(), "Open client connections on each replica.";
    max_connections_per_ip: Option<usize> = number(1, MAX_COUNT).or_off(),
        "Open connections from one client on each replica.";
    idle_timeout: Duration = duration().or("75s"), "How long a client's connection may stay open between requests.";
    preserve_header_case: bool = flag(), "Keeps HTTP/1 field names as they were written.";
    shutdown: ShutdownFields = ShutdownFields::mapping().or_value(ShutdownFields::of(&Node::unwritten(""), None)),
        "How to stop.";
    access_log: AccessLogFields = AccessLogFields::bare_or_mapping().or("off"), "One JSON line for each request.";
    log_format: LogFormat = choice(LogFormat::Text), "How diagnostics are written.";
});

section!(ShutdownFields {
    delay: Duration = duration_or_off().or("0s"), "How long to go on serving once /readyz fails.";
    timeout: Duration = duration_or_off().or("30s"), "How long requests in flight may take to end.";
});

#[derive(Clone, Copy, PartialEq, EnumIter, IntoStaticStr, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Style {
    XRatelimit,
    Ietf,
    Both,
    Off,
}

pub fn read(root: &Node, origin: &Path, warnings: &mut Vec<ConfigError>) -> Result<Config> {
    let top = TopFields::mapping().read(root)?;
    let mut files = Files::beside(origin);

    let clients = clients(&top)?;
    let listen = network::listeners(&top.listen.get()?, &clients, &mut files)?;
    let at = top.admin.written.as_ref().or(top.listen.written.as_ref()).unwrap_or(root);
    let admin = top.admin.get()?.map(|admin| network::admin(&admin, &listen, at, warnings)).transpose()?;
    let redis = redis::read(&top.redis.get()?, &mut files)?;
    let mut upstreams = Upstreams::read(&top.upstreams.get()?, &mut files)?;
    let definitions = top.limits.get()?;
    let mut mentions = Mentions { files, vocabulary: Vocabulary::default() };
    let mut limits = Limits::read(&definitions, &mut upstreams, &mut mentions)?;
    let forwards = deciders::forwards(&listen);
    let routes = match top.routes.written {
        None if !forwards => deciders::unwritten_routes(!limits.on_all_routes.is_empty())?,
        _ => top.routes.get()?,
    };
    let routes = route::routes(&routes, forwards, &mut limits, &mut upstreams, &mut mentions)?;
    warnings.extend(limits.names.unused("no route uses this limit; list it in a route's `limits`"));
    warnings.extend(upstreams.names.unused("no route uses this upstream"));

    nginx_variables::warn(root, warnings);

    let rate_limit_headers = rate_limit_headers(&top)?;
    if rate_limit_headers.ietf
        && let Some(node) = definitions.iter().map(|limit| &limit.node).find(|node| !node.key().is_ascii())
    {
        return Err(node.error("the IETF headers carry a limit's name, so it must be ASCII; rename it"));
    }

    let (shutdown, access_log) = (top.shutdown.get()?, top.access_log.get()?);
    let issuers = top.jwt.get()?;
    let issuers = issuers.iter().map(|fields| jwt::read(fields, &mut mentions, warnings));
    let mut config = Config {
        issuers: issuers.collect::<Result<_>>()?,
        max_inspected_body: top.max_inspected_body.get()?,
        listen,
        admin,
        redis,
        clients,
        upstreams: upstreams.all,
        limits: limits.all,
        routes,
        access: top.access.read(&mut mentions)?,
        attributes: Vec::new(),
        workers: top.workers.get()?,
        max_local_keys: top.max_local_keys.get()?,
        rate_limit_headers,
        cors_origins: top.cors_origins.get()?,
        max_connections: top.max_connections.get()?,
        max_connections_per_ip: top.max_connections_per_ip.get()?,
        idle_timeout: top.idle_timeout.get()?,
        preserve_header_case: top.preserve_header_case.get()?,
        shutdown: Shutdown { delay: shutdown.delay.get()?, timeout: shutdown.timeout.get()? },
        access_log: logs::destination(&access_log, &mentions.files)?,
        logged_headers: access_log.headers.get()?,
        log_format: top.log_format.get()?,
        expiries: mentions.files.expiries(warnings),
        sources: mentions.files.into_sources(),
    };
    mentions.vocabulary.finish(&mut config, warnings)?;
    if !config.issuers.is_empty() && !config.attributes.iter().any(|read| matches!(read, Attribute::Claim(_)))
    {
        warnings.push(
            top.jwt.error(
                "nothing reads a claim, so no token is checked; use claim:NAME in a key or a condition",
            ),
        );
    }
    deciders::check_reach(&config, root, warnings)?;
    Ok(config)
}

fn clients(top: &TopFields) -> Result<Clients> {
    let trusted_proxies = top.trusted_proxies.get()?;
    if trusted_proxies.is_empty() {
        let because = "without `trusted_proxies`; list the proxies that set it";
        forbid(&[&top.client_ip_header, &top.client_ip_skip], because)?;
    }
    Ok(Clients {
        trusted_proxies,
        client_ip_header: top.client_ip_header.get()?,
        client_ip_skip: top.client_ip_skip.get()?,
        ipv6_prefix: top.ipv6_prefix.get()?,
    })
}

fn rate_limit_headers(top: &TopFields) -> Result<RateLimitHeaders> {
    let styles = top.rate_limit_headers.get()?.unwrap_or_default();
    if styles.len() > 1 && styles.contains(&Style::Off) {
        return Err(top.rate_limit_headers.error("`off` cannot stand beside a style; keep one"));
    }
    let has = |style| styles.contains(&style) || styles.contains(&Style::Both);
    Ok(RateLimitHeaders { x_ratelimit: has(Style::XRatelimit), ietf: has(Style::Ietf) })
}

/// What `tidegate check` prints. It holds no password, token, client key or header value.
pub struct Description<'a>(pub &'a Config);

impl Display for Description<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let config = self.0;
        describe_process(f, config)?;
        describe_clients(f, config)?;
        config.issuers.iter().try_for_each(|issuer| jwt::describe(f, issuer))?;
        if config.attributes.iter().any(Attribute::is_in_body) {
            let most = config.largest_inspected_body(None);
            writeln!(
                f,
                "A body that must be inspected gets 413 past {most} bytes, and 415 if it is compressed."
            )?;
        }
        describe_access(f, "", &config.access)?;
        if !config.limits.is_empty() {
            writeln!(f, "\nLimits")?;
        }
        config.limits.iter().try_for_each(|limit| limit::describe(f, config, limit))?;
        if !config.routes.is_empty() {
            writeln!(f, "\nRoutes")?;
        }
        config.routes.iter().try_for_each(|route| route::describe(f, config, route))?;
        if !config.upstreams.is_empty() {
            writeln!(f, "\nUpstreams")?;
        }
        config.upstreams.iter().try_for_each(|upstream| upstream::describe(f, config, upstream))
    }
}

fn describe_process(f: &mut Formatter<'_>, config: &Config) -> fmt::Result {
    for listener in &config.listen {
        let scheme = if listener.tls.is_empty() { "http" } else { "https" };
        let purpose = deciders::purpose(listener);
        let behind = if listener.proxy_protocol { ", behind the PROXY protocol" } else { "" };
        let only = if listener.redirect_to_https { ", and redirects to HTTPS" } else { "" };
        writeln!(f, "Listens on {scheme}://{}{behind}{purpose}{only}.", listener.address)?;
    }
    if let Some(admin) = &config.admin {
        let guard = if admin.token.is_some() { ", with a token" } else { "" };
        writeln!(f, "The admin port is http://{}{guard}.", admin.address)?;
    }
    redis::describe(f, config.redis.as_ref())?;
    if let Some(workers) = config.workers {
        writeln!(f, "Runs {}.", counted(workers, "worker"))?;
    }
    logs::describe(f, config)?;
    writeln!(
        f,
        "On shutdown, serves for {} more, then drains for up to {}.",
        Span(config.shutdown.delay),
        Span(config.shutdown.timeout)
    )
}

fn describe_clients(f: &mut Formatter<'_>, config: &Config) -> fmt::Result {
    let clients = &config.clients;
    if clients.trusted_proxies.is_empty() {
        write!(f, "A client's address is the peer's")?;
    } else {
        let header = clients.client_ip_header.as_ref().map_or("x-forwarded-for", |name| name.as_str());
        write!(
            f,
            "A client's address is read from {header} when the peer is in {}",
            joined(&clients.trusted_proxies, ", ")
        )?;
        match clients.client_ip_skip {
            0 => {}
            1 => write!(f, ", passing over the last entry")?,
            entries => write!(f, ", passing over the last {entries} entries")?,
        }
    }
    writeln!(f, "; an IPv6 /{} is one client.", clients.ipv6_prefix)?;
    for (cap, whose) in
        [(config.max_connections, "in all"), (config.max_connections_per_ip, "from one address")]
    {
        if let Some(cap) = cap {
            writeln!(f, "Each replica takes at most {} {whose}.", counted(cap, "connection"))?;
        }
    }
    writeln!(f, "A client's connection closes after {} with no request.", Span(config.idle_timeout))?;
    if config.preserve_header_case {
        writeln!(f, "HTTP/1 field names keep their letter case.")?;
    }
    if !config.cors_origins.is_empty() {
        writeln!(f, "Pages from {} can read a refusal (CORS).", config.cors_origins.join(", "))?;
    }
    let headers = match (config.rate_limit_headers.x_ratelimit, config.rate_limit_headers.ietf) {
        (true, true) => "X-RateLimit and IETF RateLimit",
        (true, false) => "X-RateLimit",
        (false, true) => "IETF RateLimit",
        (false, false) => "no quota",
    };
    writeln!(f, "Responses carry {headers} headers.")
}
