//! What a request leaves behind: a count, a duration and a line in the access log.

use std::fmt::Display;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use http::StatusCode;

use super::Head;
use super::worker::View;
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
        line.text("host", &rulebook.loggable_host(route, head));
        line.text("path", &rulebook.loggable_path(route, head, address));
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
