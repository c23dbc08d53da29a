//! The routes of each server: what each location does, under the patterns that pick it.

use serde_yaml::Value;

use super::action::Action;
use super::directive::Directive;
use super::guards::{self, Access};
use super::limits::Limits;
use super::listeners::Listeners;
use super::locations::{Location, Matcher};
use super::notes::Notes;
use super::precedence::{self, Pattern};
use super::scope::Scope;
use super::servers::Server;
use super::upstreams::Upstreams;
use super::{headers, yaml};

/// The default of `client_max_body_size`.
const NGINX_MAX_BODY: &str = "1MiB";

pub struct Routes<'a> {
    pub all: Vec<Value>,
    /// How many of them answer 501.
    pub closed: usize,
    /// Whether any stands for a location or a `return`, and does what it did.
    pub any_carried_over: bool,
    pub limits: Limits<'a>,
    pub upstreams: Upstreams<'a>,
    listeners: &'a Listeners,
    notes: &'a Notes,
}

impl<'a> Routes<'a> {
    pub fn new(http: &Scope<'a>, listeners: &'a Listeners, notes: &'a Notes) -> Self {
        Self {
            all: Vec::new(),
            closed: 0,
            any_carried_over: false,
            limits: Limits::new(http, listeners.client_ip_header.as_deref(), notes),
            upstreams: Upstreams::new(http, notes),
            listeners,
            notes,
        }
    }

    pub fn add(&mut self, server: &Server<'a>) -> anyhow::Result<()> {
        let root = Location::root(server, self.notes);
        let actions = self.actions(&root, server);
        let closed = Action::closed();
        for route in precedence::routes(&root, &actions, self.notes) {
            let action = if route.is_closed { &closed } else { &actions[route.location.id] };
            let is_fallback = route.location.id == root.id && server.scope.own("return").is_empty();
            self.any_carried_over |= !is_fallback && !action.is_closed();
            // With no route the answer is 404 too. A named host needs one, or it would fall to the default.
            if is_fallback
                && server.hosts == [None]
                && !root.nested.is_empty()
                && matches!(route.pattern, Pattern::Prefix(_))
            {
                continue;
            }
            let pattern = route.pattern.to_yaml();
            yaml::verify_route(pattern.clone()).map_err(|why| route.location.directive.error(why))?;
            for host in &server.hosts {
                self.push(host.as_deref(), pattern.clone(), action);
            }
        }
        Ok(())
    }

    /// Answers 501 for every host that no server has.
    pub fn close_other_hosts(&mut self) {
        self.push(None, Pattern::Prefix("/".into()).to_yaml(), &Action::closed());
    }

    fn push(&mut self, host: Option<&str>, pattern: [(&'static str, Value); 2], action: &Action) {
        let keys = [("host", yaml::optional(host))].into_iter().chain(pattern).chain(action.to_yaml());
        self.all.push(yaml::map(keys));
        self.closed += usize::from(action.is_closed());
    }

    /// By the id of their location.
    fn actions(&mut self, root: &Location<'a>, server: &Server<'a>) -> Vec<Action> {
        let locations = root.all();
        let each =
            locations.iter().map(|location| self.action(location, server).unwrap_or_else(Action::closed));
        let mut actions: Vec<_> = each.collect();
        for location in locations {
            let covers = |inner: &&Location<'_>| actions[location.id].covers(&actions[inner.id]);
            let why = match location.matcher {
                Matcher::Regex { is_widened: true, .. } => {
                    "a route cannot match as this expression does, and takes a wider one"
                }
                Matcher::Regex { .. } if !location.all().iter().all(covers) => {
                    "a route cannot match two expressions at once"
                }
                _ => continue,
            };
            self.notes.close(location.directive, why);
            actions[location.id] = Action::closed();
        }
        actions
    }

    /// `None`, with a note of each cause, if the location cannot be carried over.
    fn action(&mut self, location: &Location<'a>, server: &Server<'a>) -> Option<Action> {
        let scope = &location.scope;
        if scope.get("internal").is_some() {
            return Some(Action::status(404));
        }
        if let Some(answer) = scope.own("return").first() {
            for limit in scope.own("limit_req").iter().chain(scope.own("limit_conn")) {
                self.notes.skip(limit, "nginx runs `return` before any limit, so it had no effect");
            }
            if server.lacks_a_listener && answer.arg(0).starts_with('2') {
                self.notes.close(answer, "it would be served on a listener that its server lacks");
                return None;
            }
            return self.answer(answer, scope).filter(|_| guards::are_all_known(scope, self.notes));
        }
        if !scope.is_location() {
            return Some(Action::status(404));
        }
        let limits = self.limits.names(scope, server.name());
        let access = guards::access(scope, self.notes);
        if access == Access::Denied {
            return Some(Action::status(403));
        }
        let is_unguarded = guards::are_all_known(scope, self.notes) && access == Access::Open;
        let Some(pass) = scope.own("proxy_pass").iter().chain(scope.own("grpc_pass")).next() else {
            self.notes.close(location.directive, "it has no upstream");
            return None;
        };
        let mut action = self.forward(pass, location)?;
        action.limits = limits?;
        is_unguarded.then_some(action)
    }

    fn answer(&self, answer: &Directive, scope: &Scope<'_>) -> Option<Action> {
        // `return URL` is short for `return 302 URL`.
        let (code, text) = answer.arg(0).parse().map_or((302, answer.arg(0)), |code| (code, answer.arg(1)));
        if code == 444 {
            self.notes.add(answer, "answers 403 in place of closing the connection");
            return Some(Action::status(403));
        }
        let is_redirect = matches!(code, 301..=303 | 307 | 308);
        let mut respond = vec![("status", code.into())];
        if is_redirect && !text.is_empty() {
            respond.push(("headers", yaml::map([("location", text.into())])));
        } else if !text.is_empty() {
            let content_type = scope.get("default_type").map_or("text/plain", |kind| kind.arg(0));
            respond.push(("headers", yaml::map([("content-type", content_type.into())])));
            respond.push(("body", text.into()));
        }
        let respond = yaml::map(respond);
        let checked = if text.contains('$') {
            Err("a response cannot hold variables".into())
        } else {
            yaml::verify([("routes", yaml::map([("respond", respond.clone())]))])
        };
        self.notes.or_close(answer, checked)?;
        let response_headers = headers::of_response(scope, None, self.notes)?;
        Some(Action::new(vec![("respond", respond), ("response_headers", response_headers)]))
    }

    fn forward(&mut self, directive: &'a Directive, location: &Location<'a>) -> Option<Action> {
        let (scope, notes) = (&location.scope, self.notes);
        let to = notes.or_close(directive, self.upstreams.read(directive, scope))?;
        // With its own path kept, a request could reach parts of the upstream that nginx never showed.
        let strips = match location.path() {
            _ if to.path.is_empty() => Ok(false),
            Some(path) if path == to.path => Ok(false),
            Some(_) if to.path == "/" => Ok(true),
            _ => Err("a prefix can be stripped but not replaced"),
        };
        let strips = notes.or_close(directive, strips);
        let max_body = match scope.get("client_max_body_size") {
            Some(size) => notes.or_close(size, max_body(size.arg(0))),
            None => Some(NGINX_MAX_BODY.into()),
        };
        let module = directive.name.trim_end_matches("_pass");
        let request_headers = headers::of_request(scope, module, to.authority, self.listeners, notes);
        let response_headers = headers::of_response(scope, Some(module), notes);
        Some(Action::new(vec![
            ("upstream", to.upstream.into()),
            ("strip_prefix", yaml::optional(strips?.then_some(true))),
            ("max_body", max_body?),
            ("request_headers", request_headers?),
            ("response_headers", response_headers?),
        ]))
    }
}

fn max_body(written: &str) -> Result<Value, String> {
    let size = written.to_ascii_uppercase();
    // To nginx, 0 means no cap.
    if size.trim_end_matches(['K', 'M', 'G']).parse() == Ok(0_u64) {
        return Ok(Value::Null);
    }
    let size = if size.ends_with(['K', 'M', 'G']) { size + "iB" } else { size + "B" };
    yaml::verify_route([("max_body", size.as_str().into())]).map(|()| size.into())
}
