//! Gathers what a route's templates need from a request, so that only that is read.

use std::iter::successors;

use http::header::CONTENT_TYPE;

use crate::config::model::{Attribute, Limit, Placeholder, Respond, Route, Target, Template, Upstream};

/// Fails if a value can never be there, or if `response_headers` could pass a body off as a type that it
/// was not escaped for.
pub fn of(route: &Route, limits: &[Limit], upstreams: &[Upstream]) -> Result<Vec<Placeholder>, &'static str> {
    let responses = Vec::from_iter(responses(route, limits, upstreams));
    let edits = &route.response_headers;
    if responses.iter().any(|respond| matches!(respond.body, Template::Pieces(_)))
        && edits
            .dropped()
            .chain(edits.add.iter().chain(&edits.add_on_success).map(|(name, _)| name))
            .any(|name| name == CONTENT_TYPE)
    {
        return Err(
            "cannot edit Content-Type, by which a body's template is escaped; set it in `respond.headers`",
        );
    }

    let edited = [&route.request_headers, edits]
        .into_iter()
        .flat_map(|edits| [&edits.set, &edits.add, &edits.add_on_success]);
    let headers = edited.chain(responses.iter().map(|respond| &respond.headers)).flatten();
    let in_bodies = responses.iter().flat_map(|respond| respond.body.placeholders());
    let mut found = Vec::new();
    let values = headers.map(|(_, value)| value).chain(route.rewrite_location.iter().map(|(_, to)| to));
    for placeholder in values.flat_map(Template::placeholders).chain(in_bodies) {
        if matches!(placeholder, Placeholder::Attribute(Attribute::Entry(_) | Attribute::Entries)) {
            return Err("a template cannot hold an entry, which only Envoy's descriptors have");
        }
        if !found.contains(placeholder) {
            found.push(placeholder.clone());
        }
    }
    Ok(found)
}

/// The route's own `respond`, its limits', and those that their upstreams fall back on.
fn responses<'a>(
    route: &'a Route,
    limits: &'a [Limit],
    upstreams: &'a [Upstream],
) -> impl Iterator<Item = &'a Respond> {
    let fallback = |target: &&'a Target| match target {
        Target::Upstream(index) => upstreams[*index].circuit_breaker.as_ref()?.fallback.as_ref(),
        Target::Respond(_) | Target::Asker | Target::Quota(_) => None,
    };
    let on_limit = route.limits.iter().filter_map(|used| limits[used.limit].on_limit.as_ref());
    let targets = on_limit.chain([&route.target]).flat_map(move |target| successors(Some(target), fallback));
    targets.filter_map(|target| if let Target::Respond(respond) = target { Some(respond) } else { None })
}
