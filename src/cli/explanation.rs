//! What `explain` prints about one request.

use std::fmt::{self, Display};
use std::net::IpAddr;

use http::HeaderName;

use super::explain_conditions::{self, ACCESS, WHEN};
use crate::admission::{Attributes, Rejection, Routed, Rulebook, Treatment, address_header};
use crate::canonical::path;
use crate::config::{Attribute, Config, Guard, HostPattern, Measure, PathPattern, Route, RouteLimit, Target};
use crate::jwt::Fault;
use crate::route::forwarded_target;

pub struct Explanation<'a> {
    pub rulebook: &'a Rulebook,
    /// With its route, its token and its body.
    pub request: Attributes<'a>,
    pub routed: Result<Routed<'a>, Rejection>,
    pub token: Result<Option<Fault>, Rejection>,
    pub peer: IpAddr,
    pub address_unreadable: bool,
    pub dropped: Vec<HeaderName>,
}

fn row(f: &mut fmt::Formatter, label: &str, text: impl Display) -> fmt::Result {
    writeln!(f, "{label:<9}{text}")
}

impl Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.client(f)?;
        self.token(f)?;
        let (request, config) = (&self.request, self.rulebook.config());
        self.conditions(f, "Access", &config.access, ACCESS)?;
        for route in self.rulebook.passed_over(request).into_iter().map(|at| &config.routes[at]) {
            row(f, "Route", format_args!("{} is passed over", route.name))?;
            self.conditions(f, "", &route.guard, WHEN)?;
        }
        let routed = match &self.routed {
            Ok(routed) => routed,
            Err(Rejection::NoRoute) if self.rulebook.config().listen.iter().all(|it| it.decide.is_some()) => {
                return row(f, "Result", "allowed, as no route matches and every listener decides");
            }
            Err(why) => return rejected(f, why),
        };
        let route = &config.routes[routed.route];
        row(f, "Route", format_args!("{} ({})", route.name, route.pattern()))?;
        row(f, "", why_route(route, &routed.path))?;
        self.conditions(f, "", &route.guard, WHEN)?;
        self.conditions(f, "Access", &route.access, ACCESS)?;
        if let Err(why) = self.rulebook.permit(request) {
            return rejected(f, &why);
        }

        let path = forwarded_target(route, &routed.path, None)
            .ok()
            .flatten()
            .unwrap_or_else(|| routed.path.to_string());
        let charges = self.rulebook.charges(request).unwrap_or(route.limits[..].into());
        if charges.is_empty() {
            row(f, "Limits", "none")?;
        }
        for charge in charges.iter() {
            self.limit(f, request, *charge, &path)?;
            self.limit_conditions(f, *charge)?;
        }
        if let Err(why) = self.rulebook.claims(request) {
            return rejected(f, &why);
        }
        row(f, "Result", format_args!("if admitted, {}", destination(config, &route.target, &path)))
    }
}

impl Explanation<'_> {
    fn token(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.token {
            _ if self.rulebook.config().issuers.is_empty() => Ok(()),
            Ok(None) => row(f, "Token", "verified"),
            Ok(Some(fault)) => row(f, "Token", format_args!("no claim is read, as {fault}")),
            Err(why) => row(f, "Token", why),
        }
    }

    fn conditions(&self, f: &mut fmt::Formatter, label: &str, guard: &Guard, keys: [&str; 2]) -> fmt::Result {
        let lines = explain_conditions::lines(&self.request, guard, keys);
        lines.iter().enumerate().try_for_each(|(at, line)| row(f, if at == 0 { label } else { "" }, line))
    }

    /// Those of the limit, and of each plan that was tried.
    fn limit_conditions(&self, f: &mut fmt::Formatter, charge: RouteLimit) -> fmt::Result {
        let limit = &self.rulebook.limits()[charge.limit];
        self.conditions(f, "", &limit.config.guard, WHEN)?;
        let tried = match limit.treat(&self.request, charge.cost) {
            Treatment::Counted(claims) if claims[0].plan > 0 => claims[0].plan,
            Treatment::Counted(_) | Treatment::Rejected(_) => usize::MAX,
            _ => 0,
        };
        for plan in limit.config.overrides.iter().take(tried) {
            for line in explain_conditions::lines(&self.request, &plan.guard, WHEN) {
                let name =
                    if line.starts_with('`') { format!("plan {}: ", plan.name) } else { String::new() };
                row(f, "", format_args!("{name}{line}"))?;
            }
        }
        Ok(())
    }

    fn client(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (clients, peer) = (&self.rulebook.config().clients, self.peer);
        let header = address_header(clients);
        let why = match (clients.trusts(peer), self.request.head.address == peer) {
            (false, _) => "the peer, which is not in trusted_proxies".into(),
            _ if self.address_unreadable => format!("a trusted proxy, as no client can be read in {header}"),
            (true, true) => format!("the peer: it is trusted, but names nobody in {header}"),
            (true, false) => format!("from {header}, because the peer {peer} is trusted"),
        };
        row(f, "Client", format_args!("{}, {why}", self.request.head.address))?;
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
            let cost = match &limit.measure {
                Measure::Requests => format!("cost {}", claim.cost),
                Measure::Bytes => "charged for each byte that passes".into(),
                measure => format!(
                    "reserves {} {}, and settles by {measure}",
                    compiled.cost_of(&claim),
                    measure.unit()
                ),
            };
            row(f, "Limit", format_args!("{name}: {}, {cost}", plan.rule.budget()))?;
            match &plan.name {
                Some(plan) => row(f, "", format_args!("override {plan}, the first that takes this request"))?,
                None if limit.overrides.is_empty() => {}
                None => row(f, "", "no override takes this request")?,
            }
            let visible = compiled.visible_key(request, claim.client);
            let visible = visible.map(|key| format!(" = {}", key.escape_debug()));
            row(f, "", format_args!("key {sources}{}", visible.unwrap_or_default()))?;
            row(f, "", format_args!("fingerprint {}", claim.client))?;
            if let Some((precedence, sharing)) = claim.precedence.zip(limit.sharing.as_ref()) {
                let (class, classes, fair_by) =
                    (precedence.class + 1, limit.classes(), source(&sharing.fair_by));
                row(
                    f,
                    "",
                    format_args!("waits for a slot with priority {class} of {classes}, shared by {fair_by}"),
                )?;
            }
            if let Some(min) = limit.policy.adaptive_min {
                row(f, "", format_args!("adaptive: as few as {min} under strain, and a refusal is 503"))?;
            }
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
        Target::Quota(_) => "answered here with the caller's own usage".into(),
    }
}

fn rejected(f: &mut fmt::Formatter, why: &Rejection) -> fmt::Result {
    row(f, "Result", format_args!("{}: {why}", why.status()))
}
