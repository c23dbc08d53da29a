//! What each location does with a request, as the keys of a route.

use indexmap::IndexMap;
use serde_yaml::Value;

use super::limits::Limits;
use super::locations::{self, Location, Pattern};
use super::notes::{Notes, denies_all};
use super::scope::Scope;
use super::servers::Server;
use super::syntax::Directive;
use super::upstreams::Upstreams;
use super::yaml;

type Keys = Vec<(&'static str, Value)>;

/// A location that cannot be served keeps its route, or its requests would reach a broader one.
const NOT_IMPLEMENTED: u16 = 501;

pub struct Routes<'a> {
    pub all: Vec<Value>,
    pub limits: Limits<'a>,
    pub upstreams: Upstreams<'a>,
    notes: &'a Notes,
}

impl<'a> Routes<'a> {
    pub fn new(http: &Scope<'a>, notes: &'a Notes) -> Self {
        Self {
            all: Vec::new(),
            limits: Limits::new(http, notes),
            upstreams: Upstreams::new(http, notes),
            notes,
        }
    }

    pub fn add(&mut self, server: &Server<'a>) {
        let root = Pattern::Prefix("/".into());
        let mut routes = match server.scope.own("return").first() {
            Some(answer) => vec![(root.clone(), self.answer(answer, &server.scope))],
            None => {
                let locations = locations::of(&server.scope, self.notes);
                locations
                    .iter()
                    .map(|location| (location.pattern.clone(), self.action(location, server.name())))
                    .collect()
            }
        };
        // Without a root, a host's other paths would fall to the default server.
        let needs_root = routes.is_empty() || server.hosts != [None];
        if needs_root && routes.iter().all(|(pattern, _)| pattern.normalized() != root.normalized()) {
            routes.push((root, status(404)));
        }
        for host in &server.hosts {
            for (pattern, action) in &routes {
                let matching =
                    [("host", yaml::optional(host.as_deref()))].into_iter().chain(pattern.to_yaml());
                self.all.push(yaml::map(matching.chain(action.clone())));
            }
        }
    }

    fn action(&mut self, location: &Location<'a>, server_name: &str) -> Keys {
        let scope = &location.scope;
        if scope.get("internal").is_some() {
            return status(404);
        }
        if let Some(answer) = scope.own("return").first() {
            for limit in scope.own("limit_req").iter().chain(scope.own("limit_conn")) {
                self.notes.left_out(limit, "nginx runs `return` before any limit, so it had no effect");
            }
            return self.answer(answer, scope);
        }
        let action = match scope.own("proxy_pass").iter().chain(scope.own("grpc_pass")).next() {
            _ if denies_all(&location.directive.block) => Some(status(403)),
            Some(pass) => self.notes.keep(pass, self.forward(pass, location)),
            None => None,
        };
        let mut keys = action.unwrap_or_else(|| {
            self.notes.add(
                location.directive,
                format!("it has no upstream, so its route answers {NOT_IMPLEMENTED}"),
            );
            status(NOT_IMPLEMENTED)
        });
        // Printed right after the upstream or the response.
        keys.insert(1, ("limits", self.limits.names(scope, server_name).into()));
        keys
    }

    fn answer(&self, answer: &Directive, scope: &Scope<'_>) -> Keys {
        // `return URL` is short for `return 302 URL`.
        let (code, text) = answer.arg(0).parse().map_or((302, answer.arg(0)), |code| (code, answer.arg(1)));
        if code == 444 {
            self.notes.add(answer, "answers 403 in place of closing the connection");
            return status(403);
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
        let verdict = if text.contains('$') {
            Err("a response cannot hold variables".into())
        } else {
            yaml::verify([("routes", yaml::map([("respond", respond.clone())]))])
        };
        if let Err(why) = verdict {
            self.notes.left_out(answer, format!("{why}; its route answers {NOT_IMPLEMENTED}"));
            return status(NOT_IMPLEMENTED);
        }
        vec![("respond", respond), ("response_headers", self.response_headers(scope))]
    }

    fn forward(&mut self, directive: &'a Directive, location: &Location<'a>) -> Result<Keys, String> {
        let scope = &location.scope;
        let pass = self.upstreams.pass(directive, scope)?;
        let strips = match &location.pattern {
            _ if pass.path.is_empty() => false,
            Pattern::Prefix(path) | Pattern::Exact(path) if path == pass.path => false,
            Pattern::Prefix(_) | Pattern::Exact(_) if pass.path == "/" => true,
            _ => {
                self.notes.add(directive, "its path is not carried over: a prefix can be stripped but not replaced, so requests keep theirs");
                false
            }
        };
        let max_body = scope.get("client_max_body_size").and_then(|size| self.max_body(size));
        Ok(vec![
            ("upstream", pass.upstream.into()),
            ("strip_prefix", yaml::optional(strips.then_some(true))),
            ("max_body", yaml::optional(max_body)),
            ("request_headers", self.request_headers(scope, pass.authority)),
            ("response_headers", self.response_headers(scope)),
        ])
    }

    fn max_body(&self, directive: &Directive) -> Option<String> {
        let size = directive.arg(0).to_ascii_uppercase();
        let size = if size.ends_with(['K', 'M', 'G']) { size + "iB" } else { size + "B" };
        self.notes.keep(directive, yaml::verify_route([("max_body", size.as_str().into())]))?;
        // To nginx, 0 means no cap.
        (!size.starts_with('0')).then_some(size)
    }

    fn request_headers(&self, scope: &Scope<'_>, authority: &str) -> Value {
        let mut edits = Edits::default();
        let directives = scope.all("proxy_set_header");
        let sets_host = directives.iter().any(|directive| {
            directive.arg(0).eq_ignore_ascii_case("host") && directive.arg(1) != "$proxy_host"
        });
        if !sets_host {
            edits.set.insert("host".into(), vec![authority.into()]);
        }
        for directive in directives {
            match (directive.arg(0).to_lowercase().as_str(), directive.arg(1)) {
                ("connection" | "upgrade", _)
                | ("host" | "x-forwarded-host", "$host" | "$http_host" | "$proxy_host")
                | ("x-forwarded-for", "$proxy_add_x_forwarded_for" | "$remote_addr")
                | ("x-forwarded-proto", "$scheme") => {}
                ("x-real-ip", "$remote_addr") => {
                    self.notes.left_out(directive, "the upstream finds the client in X-Forwarded-For")
                }
                (name, value) => drop(self.notes.keep(directive, edits.add(name, value))),
            }
        }
        edits.into_yaml()
    }

    fn response_headers(&self, scope: &Scope<'_>) -> Value {
        let mut edits = Edits::default();
        for directive in scope.all("proxy_hide_header").iter().chain(scope.all("add_header")) {
            self.notes.keep(directive, edits.add(&directive.arg(0).to_lowercase(), directive.arg(1)));
        }
        edits.into_yaml()
    }
}

fn status(code: u16) -> Keys {
    vec![("respond", yaml::respond(code))]
}

#[derive(Default)]
struct Edits {
    set: IndexMap<String, Vec<String>>,
    remove: Vec<String>,
}

impl Edits {
    /// An empty value removes the header.
    fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        if value.contains('$') {
            return Err("a header cannot hold variables".into());
        }
        let verify = |edit, what| yaml::verify_route([("request_headers", yaml::map([(edit, what)]))]);
        if value.is_empty() {
            verify("remove", name.into())?;
            self.remove.push(name.into());
        } else {
            verify("set", yaml::map([(name, value.into())]))?;
            self.set.entry(name.into()).or_default().push(value.into());
        }
        Ok(())
    }

    fn into_yaml(mut self) -> Value {
        self.remove.retain(|name| !self.set.contains_key(name));
        let set = self.set.into_iter().map(|(name, values)| (name, yaml::compact(values)));
        yaml::map([("set", yaml::map(set)), ("remove", self.remove.into())])
    }
}
