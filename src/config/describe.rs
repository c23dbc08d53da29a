//! A configuration in plain words, so that its author can see whether it says what was meant.

use std::fmt::{self, Display, Formatter};

use super::{
    AccessLog, Budget, CircuitBreaker, Config, HeaderEdits, KeyPart, Limit, Members, OnMissingKey,
    OnStoreFailure, Protocol, Route, Scope, Span, Target, Trip, Upstream,
};

/// What `tidegate check` prints. It holds no password, token, client key or header value.
pub struct Description<'a>(pub &'a Config);

impl Display for Description<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let config = self.0;
        self.serving(f)?;
        self.clients(f)?;
        if !config.limits.is_empty() {
            writeln!(f, "\nLimits")?;
        }
        config.limits.iter().try_for_each(|limit| self.limit(f, limit))?;
        writeln!(f, "\nRoutes")?;
        config.routes.iter().try_for_each(|route| self.route(f, route))?;
        if !config.upstreams.is_empty() {
            writeln!(f, "\nUpstreams")?;
        }
        config.upstreams.iter().try_for_each(|upstream| self.upstream(f, upstream))
    }
}

impl Description<'_> {
    fn serving(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let config = self.0;
        for listener in &config.listen {
            let scheme = if listener.tls.is_empty() { "http" } else { "https" };
            let behind = if listener.proxy_protocol { ", behind the PROXY protocol" } else { "" };
            writeln!(f, "Listens on {scheme}://{}{behind}.", listener.address)?;
        }
        if let Some(admin) = &config.admin {
            let guard = if admin.token.is_some() { ", with a token" } else { "" };
            writeln!(f, "The admin port is http://{}{guard}.", admin.address)?;
        }
        match &config.redis {
            Some(redis) => writeln!(
                f,
                "Replicas share counts in Redis under the prefix `{}`, waiting at most {} for it.",
                redis.prefix,
                Span(redis.timeout)
            )?,
            None => writeln!(f, "With no Redis, each replica counts on its own, in memory.")?,
        }
        if let Some(redis) = &config.redis {
            for (what, file) in [("client certificate", &redis.cert), ("password", &redis.password_file)] {
                if let Some(file) = file {
                    writeln!(f, "The {what} for Redis is read from {}.", file.display())?;
                }
            }
        }
        if let Some(workers) = config.workers {
            writeln!(f, "Runs {}.", counted(workers, "worker"))?;
        }
        match &config.access_log {
            Some(AccessLog::Stdout) => writeln!(f, "Logs each request to stdout.")?,
            Some(AccessLog::File(path)) => writeln!(f, "Logs each request to {}.", path.display())?,
            None => {}
        }
        writeln!(
            f,
            "On shutdown, serves for {} more, then drains for up to {}.",
            Span(config.shutdown.delay),
            Span(config.shutdown.timeout)
        )
    }

    fn clients(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let config = self.0;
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

    fn limit(&self, f: &mut Formatter<'_>, limit: &Limit) -> fmt::Result {
        let policy = limit.policy;
        let whom = match limit.key[..] {
            [KeyPart::Global] => "All clients together get".into(),
            _ => format!("Each {} gets", joined(limit.key.iter().map(key_part), " and ")),
        };
        writeln!(f, "  {}: {}\n    {whom} {}.", limit.name, limit.budget, allowance(&limit.budget))?;
        let mut say = |sentence: &str| writeln!(f, "    {sentence}.");
        for plan in &limit.overrides {
            say(&format!(
                "Plan {} ({}) gets {}",
                plan.name,
                members(&plan.members),
                allowance(&plan.budget)
            ))?;
        }
        if !limit.exempt.ips.is_empty() || !limit.exempt.keys.is_empty() {
            say(&format!("Exempt: {}", members(&limit.exempt)))?;
        }
        if limit.key.iter().any(KeyPart::may_be_missing) {
            say(match limit.on_missing_key {
                OnMissingKey::Ip => "A request without that key is counted by its address",
                OnMissingKey::Reject => "A request without that key is rejected with 401",
                OnMissingKey::Skip => "A request without that key skips this limit",
            })?;
        }
        if !limit.count_status.is_empty() {
            let statuses = limit.count_status.iter().map(|range| match range.start() {
                only if only == range.end() => only.to_string(),
                first => format!("{}xx", first / 100),
            });
            say(&format!("Only requests answered {} count", joined(statuses, " or ")))?;
        }
        if !policy.max_wait.is_zero() {
            say(&format!("A request waits in a queue up to {} for its turn", Span(policy.max_wait)))?;
        }
        if !policy.ban.is_zero() {
            say(&format!("A refused client is banned for {}", Span(policy.ban)))?;
        }
        if let Some(target) = &limit.on_limit {
            say(&format!("In place of a 429, a request over the limit {}", self.fate(target)))?;
        }
        if policy.shadow {
            say("In shadow: it counts and reports, but never delays or refuses")?;
        }
        if limit.reveal_keys {
            say("Its keys are shown in clear on the dashboard and in logs")?;
        }
        match (policy.scope, policy.on_store_failure) {
            _ if self.0.redis.is_none() => Ok(()),
            (Scope::Local, _) => say("Each replica counts on its own"),
            (_, OnStoreFailure::Local) => say("While Redis is away, each replica enforces the full limit"),
            (_, OnStoreFailure::Share) => say(
                "While Redis is away, each replica admits its share of what the client had left, by where that client's requests went",
            ),
            (_, OnStoreFailure::Allow) => say("While Redis is away, every request is allowed"),
            (_, OnStoreFailure::Deny) => say("While Redis is away, every request gets 503"),
        }
    }

    fn fate(&self, target: &Target) -> String {
        match target {
            Target::Upstream(index) => format!("goes to {}", self.0.upstreams[*index].name),
            Target::Respond(respond) => format!("is answered {}", respond.status.as_u16()),
        }
    }

    fn route(&self, f: &mut Formatter<'_>, route: &Route) -> fmt::Result {
        let pattern = route.pattern().to_string();
        let name = if route.name == pattern { String::new() } else { format!("{}: ", route.name) };
        let charges =
            route.limits.iter().map(|charge| match (&self.0.limits[charge.limit].name, charge.cost) {
                (name, 1) => name.clone(),
                (name, cost) => format!("{name} (cost {cost})"),
            });
        let limits = if route.limits.is_empty() { "no limit".into() } else { joined(charges, ", ") };
        writeln!(f, "  {name}{pattern} {}, under {limits}.", self.fate(&route.target))?;
        if route.strip_prefix {
            writeln!(f, "    The prefix is stripped.")?;
        }
        if let Some(bytes) = route.max_body {
            writeln!(f, "    A body over {bytes} bytes gets 413.")?;
        }
        header_edits(f, "request", &route.request_headers)?;
        header_edits(f, "response", &route.response_headers)
    }

    fn upstream(&self, f: &mut Formatter<'_>, upstream: &Upstream) -> fmt::Result {
        let servers = joined(&upstream.servers, ", ");
        let name = if upstream.name == servers { String::new() } else { format!("{}: ", upstream.name) };
        let protocol = match upstream.protocol {
            Protocol::Http1 => "HTTP/1.1",
            Protocol::Http2 => "HTTP/2",
        };
        writeln!(
            f,
            "  {name}{servers} over {protocol}, with {} to connect and {} of silence allowed.",
            Span(upstream.connect_timeout),
            Span(upstream.timeout)
        )?;
        if let Some(file) = &upstream.ca_file {
            writeln!(f, "    Certificates are verified against {}.", file.display())?;
        }
        if let Some(check) = &upstream.health_check {
            writeln!(f, "    Health is checked at {} every {}.", check.path.path(), Span(check.interval))?;
        }
        upstream.circuit_breaker.iter().try_for_each(|breaker| self.breaker(f, breaker))
    }

    fn breaker(&self, f: &mut Formatter<'_>, breaker: &CircuitBreaker) -> fmt::Result {
        let cause = match breaker.trip {
            Trip::ErrorRatio(ratio) => format!("an error ratio of {ratio}"),
            Trip::ErrorCount(count) => format!("an error count of {count}"),
            Trip::SlowRatio { ratio, slow_after } => {
                format!("a ratio of {ratio} slower than {}", Span(slow_after))
            }
        };
        let fate = breaker.fallback.as_ref().map_or("is answered 503".into(), |target| self.fate(target));
        writeln!(
            f,
            "    The circuit breaker opens past {cause}, among at least {} requests in {}.",
            breaker.min_requests,
            Span(breaker.window)
        )?;
        writeln!(f, "    For the next {}, a request {fate}.", Span(breaker.open_for))
    }
}

fn allowance(budget: &Budget) -> String {
    let requests = counted(budget.capacity(), "request");
    match budget {
        _ if budget.capacity() == 0 => "nothing: every request is refused".into(),
        Budget::SlidingWindow(rate) => format!("at most {requests} in any span of {}", Span(rate.window)),
        Budget::SlidingLog(rate) => {
            format!("at most {requests} in any span of {}, to the millisecond", Span(rate.window))
        }
        Budget::FixedWindow(rate) => {
            format!("{requests} in the {} that starts with the first", Span(rate.window))
        }
        Budget::TokenBucket { rate, .. } => format!("up to {requests} at once, refilled at {rate}"),
        Budget::LeakyBucket { rate, warmup, .. } if warmup.is_zero() => {
            format!("{requests} at once, then {rate} evenly spaced")
        }
        Budget::LeakyBucket { rate, warmup, .. } => {
            format!(
                "{requests} at once, then {rate} evenly spaced, after warming up from a third of that over {}",
                Span(*warmup)
            )
        }
        Budget::Calendar { period, timezone, .. } => {
            format!("{requests} each calendar {period} in {}", timezone.iana_name().unwrap_or("UTC"))
        }
        Budget::Concurrency(_) => format!("at most {requests} in flight at once"),
    }
}

fn key_part(part: &KeyPart) -> String {
    match part {
        KeyPart::Ip => "client address".into(),
        KeyPart::Header(name) => format!("{name} header"),
        KeyPart::Bearer => "bearer token".into(),
        KeyPart::Query(name) => format!("{name} query parameter"),
        KeyPart::Cookie(name) => format!("{name} cookie"),
        plain => plain.to_string(),
    }
}

fn members(members: &Members) -> String {
    match (counted(members.keys.len(), "key"), counted(members.ips.len(), "address range")) {
        (keys, _) if members.ips.is_empty() => keys,
        (_, ranges) if members.keys.is_empty() => ranges,
        (keys, ranges) => format!("{keys} and {ranges}"),
    }
}

fn header_edits(f: &mut Formatter<'_>, side: &str, edits: &HeaderEdits) -> fmt::Result {
    for (verb, names) in [("Sets", joined(edits.set.keys(), ", ")), ("Removes", joined(&edits.remove, ", "))]
    {
        if !names.is_empty() {
            writeln!(f, "    {verb} the {side}'s {names}.")?;
        }
    }
    Ok(())
}

fn counted<N: Display + From<u8> + PartialEq>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

fn joined(items: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}
