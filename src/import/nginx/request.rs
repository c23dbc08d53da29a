//! A request of which nothing is known yet, and the questions that nginx can ask of it.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::condition::{Expected, PATH, Test};
use super::listeners::Listeners;
use super::notes::Notes;
use super::pattern::Pattern;
use super::scope::Scope;
use super::text::{Piece, Text, is_optional};
use super::ways::Way;
use crate::config::Template;

/// They belong to one connection, and Tidegate never passes them on as they came.
pub const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
/// Dropped unless a trusted proxy sent them.
const FORWARDING: [&str; 6] =
    ["x-forwarded-for", "x-real-ip", "forwarded", "x-forwarded-host", "x-forwarded-proto", "via"];

/// What is the same for every request to one server.
pub struct Site<'s, 'a> {
    pub scope: &'s Scope<'a>,
    pub ports: &'s [String],
    pub listeners: &'s Listeners,
    /// The URL of the server that takes over nginx's files.
    pub file_server: Option<&'s str>,
    pub notes: &'s Notes,
}

pub struct Request<'s, 'a> {
    pub site: &'s Site<'s, 'a>,
    pub way: &'s mut Way,
    /// Those that were set or looked up, and groups by number. `None` if no route can know the value.
    pub variables: HashMap<String, Option<Text>>,
    pub target: Target,
    /// A `rewrite` stopped at `break`, after which the path in `proxy_pass` is not used.
    pub is_path_final: bool,
}

/// A path and a query, as far as `rewrite` has changed them.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub path: Text,
    /// What stands before the client's own query.
    pub query: Text,
    pub keeps_query: bool,
}

impl Target {
    pub fn as_sent() -> Self {
        Self { path: Text::attribute(PATH), query: Text::default(), keeps_query: true }
    }
}

impl<'s, 'a> Request<'s, 'a> {
    pub fn new(site: &'s Site<'s, 'a>, way: &'s mut Way) -> Self {
        Self { site, way, variables: HashMap::new(), target: Target::as_sent(), is_path_final: false }
    }

    pub fn is_empty(&mut self, text: &Text) -> Result<bool, String> {
        for piece in text.pieces() {
            match piece {
                Piece::Attribute(name) if !self.has(name)? => {}
                Piece::Group(..) => return Err(UNTESTABLE.into()),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    pub fn has(&mut self, attribute: &str) -> Result<bool, String> {
        Ok(!is_optional(attribute) || self.holds(attribute, Expected::Present)?)
    }

    pub fn equals(&mut self, text: &Text, value: &str) -> Result<bool, String> {
        match (text.fixed(), text.as_attribute()) {
            (Some(fixed), _) => Ok(fixed == value),
            _ if value.is_empty() => self.is_empty(text),
            (_, Some("ip")) => {
                Ok(value.parse::<IpAddr>().is_ok_and(|address| self.is_from(vec![address.into()])))
            }
            // In a condition a listed value loses its outer spaces, and `*` draws a warning.
            (_, Some(name)) if name != PATH && value == value.trim() && !value.contains('*') => {
                encodes_nothing(name, value.contains(['%', '+']))?;
                self.holds(name, Expected::OneOf(vec![value.into()]))
            }
            _ => self.fits(text, &Pattern::exact(value)),
        }
    }

    pub fn is_from(&mut self, networks: Vec<IpNet>) -> bool {
        self.way.holds(Test::new("ip", Expected::Within(networks)))
    }

    /// Like [`Self::matches`], but it leaves the groups alone.
    pub fn fits(&mut self, text: &Text, pattern: &Pattern) -> Result<bool, String> {
        match (text.fixed(), text.as_attribute()) {
            (Some(fixed), _) => Ok(pattern.matches(fixed)),
            (_, Some("ip" | "port")) => Err("an address or a port cannot be matched as text".into()),
            (_, Some(name)) if pattern.matches("") && !self.has(name)? => Ok(true),
            (_, Some(name)) => {
                encodes_nothing(name, pattern.source.contains('%'))?;
                let seeks_raw =
                    pattern.source.replace("(?<", "").contains(['<', '"']) && !pattern.source.contains('%');
                if seeks_raw && ["target", "query_string"].contains(&name) {
                    return Err("a route sees `<` and `\"` in a query percent-encoded".into());
                }
                self.holds(name, Expected::Matches(pattern.clone()))
            }
            _ => pattern.matches_from(text.beginning()).ok_or(UNTESTABLE.into()),
        }
    }

    pub fn matches(&mut self, text: &Text, pattern: &Pattern) -> Result<bool, String> {
        let matches = self.fits(text, pattern)?;
        if matches {
            self.capture(text, pattern);
        }
        Ok(matches)
    }

    /// Sets the groups of a `pattern` that `text` matches.
    pub fn capture(&mut self, text: &Text, pattern: &Pattern) {
        let Some(regex) = pattern.regex() else { return };
        self.forget_groups();
        let found = text.fixed().and_then(|fixed| regex.captures(fixed));
        for (number, name) in regex.capture_names().enumerate().skip(1) {
            let value = match &found {
                Some(found) => Some(found.get(number).map_or("", |group| group.as_str()).into()),
                None => (text.as_attribute() == Some(PATH))
                    .then(|| Text::from_iter([Piece::Group(pattern.clone(), number)])),
            };
            self.variables.extend(name.map(|name| (name.to_lowercase(), value.clone())));
            self.variables.insert(number.to_string(), value);
        }
    }

    pub fn forget_groups(&mut self) {
        self.variables.retain(|name, _| name.parse::<usize>().is_err());
    }

    fn holds(&mut self, attribute: &str, expected: Expected) -> Result<bool, String> {
        self.can_read(attribute)?;
        Ok(self.way.holds(Test::new(attribute, expected)))
    }

    pub fn can_read(&self, attribute: &str) -> Result<(), String> {
        match attribute.strip_prefix("header:").map(|name| name.replace('_', "-")) {
            Some(name) if FORWARDING.contains(&&*name) && self.site.listeners.trusted_proxies.is_empty() => {
                Err(format!("only a proxy in `set_real_ip_from` may send {name}"))
            }
            Some(name) if HOP_BY_HOP.contains(&&*name) => Err(format!("{name} is not passed on to routes")),
            _ => Ok(()),
        }
    }

    /// The template of a header or a body.
    pub fn template(&mut self, text: &Text) -> Result<String, String> {
        let mut template = String::new();
        for piece in text.pieces() {
            match piece {
                Piece::Fixed(fixed) if Template::body("", fixed).placeholders().next().is_some() => {
                    return Err("its text would be read as a template".into());
                }
                Piece::Fixed(fixed) => template += fixed,
                // Tidegate drops a header that lacks any part, and nginx one that lacks all.
                Piece::Attribute(name) if text.pieces().len() > 1 && !self.has(name)? => {}
                Piece::Attribute(name) => {
                    self.can_read(name)?;
                    template += &format!("{{{name}}}");
                }
                Piece::Group(..) => return Err("a group can stand only in a path or a redirect".into()),
            }
        }
        Ok(template)
    }
}

const UNTESTABLE: &str = "a route cannot test text that is put together from the request";

/// nginx tests a parameter or a cookie as it was sent, and a route decodes it first.
fn encodes_nothing(attribute: &str, seeks_encoding: bool) -> Result<(), String> {
    let is_decoded = attribute.starts_with("query:") || attribute.starts_with("cookie:");
    if is_decoded && seeks_encoding { Err("a route sees that value decoded".into()) } else { Ok(()) }
}
