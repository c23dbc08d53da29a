//! Answers that nginx gave by itself: `return`, and the redirects of `rewrite`.

use serde_yaml::Value;

use super::action::Action;
use super::condition::PATH;
use super::directive::Directive;
use super::request::{Request, Target};
use super::scope::Scope;
use super::text::{Piece, Text};
use super::variables::{expand, expand_url};
use crate::import::yaml;

pub fn returned(directive: &Directive, scope: &Scope<'_>, request: &mut Request) -> Result<Action, String> {
    // `return URL` is short for `return 302 URL`.
    let (code, written) =
        directive.arg(0).parse().map_or((302, directive.arg(0)), |code| (code, directive.arg(1)));
    match code {
        444 => {
            request.site.notes.add(directive, "answers 403 in place of closing the connection");
            Ok(Action::status(403))
        }
        _ if written.is_empty() || code == 204 => respond(Action::default(), code, None, Value::Null),
        301..=303 | 307 | 308 => redirect(code, expand_url(written, false, request)?, request),
        _ => {
            let body = expand(written, request).and_then(|text| request.template(&text))?;
            let content_type = scope.get("default_type").map_or("text/plain", |kind| kind.arg(0));
            respond(Action::default(), code, Some(("content-type", content_type)), body.into())
        }
    }
}

pub fn redirect(code: u16, mut url: Target, request: &mut Request) -> Result<Action, String> {
    let is_of_path =
        |piece: &Piece| matches!(piece, Piece::Group(..)) || *piece == Piece::Attribute(PATH.into());
    let pieces = [url.path.pieces(), url.query.pieces()].concat();
    // `$request_uri` has the query already.
    url.keeps_query &= !pieces.contains(&Piece::Attribute("target".into()));
    let (action, location) = if url.keeps_query || pieces.iter().any(is_of_path) {
        let (scheme, rest) =
            match url.path.split_once("://").filter(|_| !url.path.beginning().starts_with('/')) {
                Some((scheme, rest)) => (scheme.then("://"), rest),
                None => (Text::default(), url.path),
            };
        let (start, end) = rest
            .split_once("/")
            .map_or((rest.clone(), Text::default()), |(start, end)| (start, Text::from("/").then(end)));
        let (host, groups) =
            start.pieces().split_at(start.pieces().iter().take_while(|piece| !is_of_path(piece)).count());
        let path = Text::from_iter(groups.to_vec()).then(end);
        url.path = if path == Text::default() { "/".into() } else { path };
        let origin = scheme.then(Text::from_iter(host.to_vec()));
        (Action::rewriting(&url)?, request.template(&origin)? + "{rewritten}")
    } else {
        let mark = if url.query == Text::default() { "" } else { "?" };
        (Action::default(), request.template(&url.path.then(mark).then(url.query))?)
    };
    respond(action, code, Some(("location", &location)), Value::Null)
}

fn respond(action: Action, code: u16, header: Option<(&str, &str)>, body: Value) -> Result<Action, String> {
    let headers = yaml::map(header.map(|(name, value)| (name, value.into())));
    let respond = yaml::map([("status", code.into()), ("headers", headers), ("body", body)]);
    yaml::verify([("routes", yaml::map([("respond", respond.clone())]))])?;
    Ok(action.with("respond", respond))
}
