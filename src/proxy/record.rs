//! What a request leaves behind: a count, a duration and a line in the access log.

use std::borrow::Cow;
use std::fmt::Display;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use http::StatusCode;
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::worker::View;
use super::{Head, Rulebook};
use crate::config::{KeyPart, PathPattern, Segment};
use crate::telemetry::Outcome;
use crate::telemetry::access_log::Line;

/// nginx's status for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

/// It reports when dropped, so a request that is abandoned half-way is counted too.
pub struct Record {
    pub view: Rc<View>,
    pub arrived: Instant,
    /// `None` with the access log off.
    pub line: Option<Line>,
    pub route: Option<usize>,
    pub status: u16,
    outcome: Outcome,
}

impl Record {
    pub fn new(view: Rc<View>) -> Self {
        let arrived = Instant::now();
        let logs = view.config().access_log.is_some();
        Self {
            line: logs.then(|| view.tools.log.begin(arrived)),
            view,
            arrived,
            route: None,
            status: CLIENT_LEFT,
            outcome: Outcome::Error,
        }
    }

    pub fn routed(&mut self, route: Option<usize>, head: &Head, address: IpAddr) {
        self.route = route;
        let Some(line) = &mut self.line else { return };
        let rulebook = self.view.rulebook();
        line.address("ip", address);
        line.text("method", head.method.as_str());
        line.text("host", head.host);
        line.text("path", &loggable_path(rulebook, route, head, address));
        if let Some(route) = route {
            line.text("route", &rulebook.config().routes[route].name);
        }
    }

    pub fn failed(&mut self, why: &dyn Display) {
        if let Some(line) = &mut self.line {
            line.text("error", &why.to_string());
        }
    }

    pub fn ends(&mut self, status: StatusCode, outcome: Outcome) {
        (self.status, self.outcome) = (status.as_u16(), outcome);
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (took, tools) = (self.arrived.elapsed(), &self.view.tools);
        (self.view.route_meter(self.route)).count(self.status, self.outcome);
        tools.meter.time(took);
        if let Some(line) = &mut self.line {
            line.number("status", self.status.into());
            line.word("outcome", self.outcome.as_str());
            line.millis("duration_ms", took);
            tools.log.end(line);
        }
    }
}

/// The path without its parameters, where session ids travel, and with `*` for each segment that
/// holds a hidden key of the route's limits.
fn loggable_path<'a>(
    rulebook: &Rulebook,
    route: Option<usize>,
    head: &Head<'a>,
    address: IpAddr,
) -> Cow<'a, str> {
    let facts = route.map(|route| (route, rulebook.facts(route, head, address)));
    let mut keys = SmallVec::<[Cow<[u8]>; 2]>::new();
    if let Some((route, facts)) = &facts {
        let route = &rulebook.config().routes[*route];
        for charge in &route.limits {
            let limit = &rulebook.limits()[charge.limit];
            for part in limit.config.key.iter().filter(|part| limit.hides(part)) {
                match part {
                    KeyPart::Path => return only_pattern(&route.path, &facts.path).into(),
                    KeyPart::Host => {}
                    _ => keys.extend(facts.read(part).ok().flatten()),
                }
            }
        }
    }
    let holds_key = |segment: &str| {
        let segment = Cow::from(percent_decode_str(segment));
        keys.iter().any(|key| match key.len() {
            // A short key turns up inside other words by chance.
            ..8 => segment == *key,
            _ => segment.len() >= key.len() && memchr::memmem::find(&segment, key).is_some(),
        })
    };
    let segments = head.path.split('/');
    if !head.path.contains(';') && !segments.clone().any(holds_key) {
        return head.path.into();
    }
    let names = segments.map(|segment| segment.split(';').next().unwrap_or_default());
    let shown: Vec<_> = names.map(|name| if holds_key(name) { "*" } else { name }).collect();
    shown.join("/").into()
}

/// As much of a matched path as its route's pattern gives away already.
fn only_pattern(pattern: &PathPattern, matched: &[u8]) -> String {
    let mut known = match pattern {
        PathPattern::Prefix(segments) | PathPattern::Exact(segments) => segments.iter(),
        PathPattern::Regex(_) => [].iter(),
    };
    let segments = matched.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
    let shown = segments.map(|_| match known.next() {
        Some(Segment::Literal(name)) => String::from_utf8_lossy(name),
        _ => "*".into(),
    });
    format!("/{}", shown.collect::<Vec<_>>().join("/"))
}
